// `cp`: copies a file, a link or a tree.

import paths from '../../path.js';
import { createNodeError } from '../errors.js';
import { validateBoolean, validateFunction, validateInteger, validateObject } from '../validate.js';
import { encodePath, toArgument, toPath } from './arguments.js';
import { close, copyFile, open } from './contents.js';
import {
  NO_THROW_IF_MISSING,
  chmod,
  listDirectory,
  lstat,
  mkdir,
  createOperationError,
  stat,
  utimes,
} from './entries.js';
import { sendRequest, ignoreErrorCodes } from './forms.js';

/** @import { Steps } from './forms.js' */
/** @typedef {Record<string, any>} Options */

const BOOLEAN_DEFAULTS = {
  dereference: false,
  errorOnExist: false,
  force: true,
  preserveTimestamps: false,
  recursive: false,
  verbatimSymlinks: false,
};

/**
 * Returns the canonical form of `path`, which need not exist.
 * @param {string} path
 * @returns {Steps<string>}
 */
function* canonicalizePath(path) {
  const real = yield* ignoreErrorCodes(sendRequest({ realpath: path }, String), 'ENOENT');
  if (real || paths.dirname(path) === path) return real ?? path;
  return paths.join(yield* canonicalizePath(paths.dirname(path)), paths.basename(path));
}

/** @param {string} from @param {string} to @param {Options} options @returns {Steps<void>} */
function* copyEntry(from, to, options, isRoot = false) {
  const filterResult = options.filter ? options.filter(encodePath(from), encodePath(to)) : true;
  if (!(typeof filterResult?.then === 'function' ? yield Promise.resolve(filterResult) : filterResult))
    return;
  const sourcePath = toArgument(from);
  const destinationPath = toArgument(to);
  const getStats = options.dereference ? stat : lstat;
  const source = yield* getStats(sourcePath);
  const existing = yield* getStats(destinationPath, NO_THROW_IF_MISSING);
  if (existing?.ino === source.ino && existing.dev === source.dev) {
    throw createOperationError('cp', 'ERR_FS_CP_EINVAL', 'The source and the destination are the same', to);
  }
  if (existing && existing.isDirectory() !== source.isDirectory()) {
    throw source.isDirectory()
      ? createOperationError('cp', 'ERR_FS_CP_DIR_TO_NON_DIR', 'A directory cannot replace a file', to)
      : createOperationError('cp', 'ERR_FS_CP_NON_DIR_TO_DIR', 'A file cannot replace a directory', to);
  }
  if (isRoot) yield* prepareDestination(from, to, source.isDirectory(), options);

  if (source.isSymbolicLink()) {
    const target = yield { readlink: from };
    if (existing?.isSymbolicLink()) yield { unlink: to };
    yield { symlink: [options.verbatimSymlinks ? target : paths.resolve(paths.dirname(from), target), to] };
  } else if (existing && !options.force && options.errorOnExist) {
    throw createOperationError('cp', 'ERR_FS_CP_EEXIST', 'The destination already exists', to);
  } else if (source.isDirectory()) {
    if (!existing) yield* mkdir(destinationPath);
    for (const { name } of yield* listDirectory(from))
      yield* copyEntry(paths.join(from, name), paths.join(to, name), options);
    if (options.preserveTimestamps) yield* utimes(destinationPath, source.atime, source.mtime);
    if (!existing) yield* chmod(destinationPath, source.mode);
  } else if (!source.isFile()) {
    const kind = source.isFIFO() ? 'FIFO_PIPE' : source.isSocket() ? 'SOCKET' : 'UNKNOWN';
    throw createOperationError(
      'cp',
      `ERR_FS_CP_${kind}`,
      'Only files, directories and links can be copied',
      from,
    );
  } else if (!existing || options.force) {
    // A file is overwritten in place, so it survives a source that cannot be read or does not fit the quota.
    const isOverwritable = existing?.isFile() && existing.nlink === 1 && (existing.mode & 0o200) !== 0;
    if (existing && (!isOverwritable || options.dereference)) {
      yield* close(yield* open(sourcePath));
      yield { unlink: to };
    }
    yield* copyFile(sourcePath, destinationPath, existing ? 0 : options.mode);
    if (options.preserveTimestamps) yield* utimes(destinationPath, source.atime, source.mtime);
  }
}

/**
 * @param {string} from
 * @param {string} to
 * @param {boolean} isDirectory
 * @param {Options} options
 * @returns {Steps<void>}
 */
function* prepareDestination(from, to, isDirectory, { recursive }) {
  if (
    isDirectory &&
    (yield* canonicalizePath(paths.resolve(to))).startsWith((yield { realpath: from }) + paths.sep)
  ) {
    throw createOperationError('cp', 'ERR_FS_CP_EINVAL', 'A directory cannot be copied into itself', to);
  }
  if (isDirectory && !recursive)
    throw createOperationError('cp', 'ERR_FS_EISDIR', 'Copying a directory takes the recursive option', from);
  yield* mkdir(toArgument(paths.dirname(to)), { recursive: true });
}

/** @param {unknown} from @param {unknown} to @param {Options} [settings] */
export function cp(from, to, settings = {}) {
  validateObject(settings, 'options');
  /** @type {Options} */
  const options = { ...BOOLEAN_DEFAULTS, ...settings };
  for (const name of Object.keys(BOOLEAN_DEFAULTS)) validateBoolean(options[name], `options.${name}`);
  validateInteger(options.mode ?? 0, 'mode', 0, 7);
  if (options.dereference && options.verbatimSymlinks) {
    const message = 'Option "dereference" cannot be used in combination with option "verbatimSymlinks"';
    throw createNodeError(TypeError, 'ERR_INCOMPATIBLE_OPTION_PAIR', message);
  }
  if (options.filter !== undefined) validateFunction(options.filter, 'options.filter');
  return copyEntry(toPath(from, 'src'), toPath(to, 'dest'), options, true);
}
