// The operations on directory entries, directories and attributes.

import { createArgValueError, createNodeError } from '../errors.js';
import { validateBoolean, validateInteger, validateObject, validateOneOf } from '../validate.js';
import { joinPath, encodePath, toArgument, toFd, toMode, toOptions, toPath, toTime } from './arguments.js';
import { sendRequest } from './forms.js';
import { Dirent, toStatFs, toStats } from './stats.js';

/** @import { Operation, Steps } from './forms.js' */

/**
 * Returns three variants of `operation`: by path, by path without following a link, and by descriptor.
 * @param {(target: object, ...args: any[]) => Steps} operation
 * @returns {Operation[]}
 */
const createTargetVariants = (operation) => [
  (path, ...args) => operation({ path: toPath(path) }, ...args),
  (path, ...args) => operation({ link: toPath(path) }, ...args),
  (fd, ...args) => operation({ fd: toFd(fd) }, ...args),
];

export const [stat, lstat, fstat] = createTargetVariants((target, options) =>
  sendRequest(options?.throwIfNoEntry === false ? { statIfThere: target } : { stat: target }, (numbers) =>
    numbers ? toStats(numbers, options?.bigint) : undefined,
  ),
);

export const [chmod, lchmod, fchmod] = createTargetVariants((target, mode) =>
  sendRequest({ chmod: [target, toMode(mode)] }),
);

/** @param {unknown} id @param {string} name */
function toId(id, name) {
  validateInteger(id, name, -1, 2 ** 32 - 1);
  return (id | 0) === -1 ? null : id;
}

export const [chown, lchown, fchown] = createTargetVariants((target, uid, gid) =>
  sendRequest({ chown: [target, toId(uid, 'uid'), toId(gid, 'gid')] }),
);

export const [utimes, lutimes, futimes] = createTargetVariants((target, atime, mtime) =>
  sendRequest({ utimes: [target, toTime(atime, 'atime'), toTime(mtime, 'mtime')] }),
);

/**
 * Creates an error that `rm` or `cp` raises itself, without a system call.
 * @param {string} syscall
 * @param {string} code
 * @param {string} message
 * @param {string} path
 */
export const createOperationError = (syscall, code, message, path) =>
  createNodeError(Error, code, `${message}: ${encodePath(path)}`, {
    name: 'SystemError',
    syscall,
    path: encodePath(path),
  });

export const NO_THROW_IF_MISSING = { throwIfNoEntry: false };

/** @param {unknown} path @returns {Steps<boolean>} */
export function* exists(path) {
  try {
    return (yield { statIfThere: { path: toPath(path) } }) !== null;
  } catch {
    return false;
  }
}

/** @type {Operation} */
export const statfs = (path, options) =>
  sendRequest({ statfs: toPath(path) }, (result) => toStatFs(result, options?.bigint));

/** @type {Operation} */
export function access(path, mode) {
  validateInteger((mode ??= 0), 'mode', 0, 7);
  return sendRequest({ access: [toPath(path), mode] });
}

/** @param {object} request @param {unknown} options */
function requestPath(request, options) {
  const { encoding } = toOptions(options);
  return sendRequest(request, (path) => encodePath(path, encoding));
}

/** @type {Operation} */
export const realpath = (path, options) => requestPath({ realpath: toPath(path) || '.' }, options);
/** @type {Operation} */
export const readlink = (path, options) => requestPath({ readlink: toPath(path) }, options);
/** @type {Operation} */
export const unlink = (path) => sendRequest({ unlink: toPath(path) });
/** @type {Operation} */
export const rename = (from, to) => sendRequest({ rename: [toPath(from, 'oldPath'), toPath(to, 'newPath')] });
/** @type {Operation} */
export const link = (from, to) =>
  sendRequest({ link: [toPath(from, 'existingPath'), toPath(to, 'newPath')] });
/** @type {Operation} */
export function symlink(target, path, type) {
  validateOneOf(type, 'type', ['dir', 'file', 'junction', null, undefined]);
  return sendRequest({ symlink: [toPath(target, 'target'), toPath(path)] });
}

/**
 * Returns the entries of `directory`, with their names in Rust's path encoding.
 * @param {string} directory
 * @returns {Steps<any[]>}
 */
export function* listDirectory(directory) {
  /** @type {[string[], number[]]} */
  const [names, modes] = yield { readdir: directory };
  const parentPath = encodePath(directory);
  return names.map((name, i) => new Dirent(name, modes[i], parentPath));
}

/** @param {string} root @param {Record<string, any>} options @returns {Steps<any[]>} */
function* listTree(root, { encoding, recursive, withFileTypes }) {
  const [result, directories] = [/** @type {any[]} */ ([]), ['']];
  for (const directory of directories) {
    for (const entry of yield* listDirectory(directory ? joinPath(root, directory) : root)) {
      const path = joinPath(directory, entry.name);
      if (recursive && entry.isDirectory()) directories.push(path);
      entry.name = encodePath(withFileTypes ? entry.name : path, encoding);
      result.push(withFileTypes ? entry : entry.name);
    }
  }
  return result;
}

/** @type {Operation} */
export const readdir = (path, options) => listTree(toPath(path), toOptions(options));

/**
 * Creates `path` and its missing ancestors, and returns the first directory that it created.
 * @param {string} path @param {number} mode @returns {Steps<string | undefined>}
 */
function* createDirectories(path, mode, hasParent = false) {
  try {
    yield { mkdir: [path, mode] };
    return encodePath(path);
  } catch (error) {
    const { code } = /** @type {any} */ (error);
    if (code === 'EEXIST' && (yield* stat(toArgument(path))).isDirectory()) return undefined;
    const parent = path.replace(/[^\\/]+[\\/]*$/, '').replace(/(?<=.)[\\/]+$/, '');
    if (code !== 'ENOENT' || hasParent || parent === '' || parent === path) throw error;
    const first = yield* createDirectories(parent, mode);
    const last = yield* createDirectories(path, mode, true);
    return first ?? last;
  }
}

/** @type {Operation} */
export function mkdir(path, options) {
  const { recursive = false, mode } = typeof options === 'object' ? (options ?? {}) : { mode: options };
  validateBoolean(recursive, 'options.recursive');
  if (recursive) return createDirectories(toPath(path), toMode(mode, 0o777));
  return sendRequest({ mkdir: [toPath(path), toMode(mode, 0o777)] });
}

/** @param {string} prefix @param {string} [encoding] @returns {Steps} */
function* createUniqueDirectory(prefix, encoding) {
  for (;;) {
    // The name need not be unpredictable, because an existing directory is never reused.
    const path = prefix + Math.random().toString(36).slice(2, 8).padEnd(6, '0');
    try {
      yield { mkdir: [path, 0o700] };
      return encodePath(path, encoding);
    } catch (error) {
      if (/** @type {any} */ (error).code !== 'EEXIST') throw error;
    }
  }
}

/** @type {Operation} */
export const mkdtemp = (prefix, options) =>
  createUniqueDirectory(toPath(prefix, 'prefix'), toOptions(options).encoding);

/** @param {string} path @param {boolean} isDirectory @returns {Steps<void>} */
function* removeTree(path, isDirectory) {
  try {
    for (const entry of isDirectory ? yield* listDirectory(path) : []) {
      yield* removeTree(joinPath(path, entry.name), entry.isDirectory());
    }
    yield isDirectory ? { rmdir: path } : { unlink: path };
  } catch (error) {
    if (/** @type {any} */ (error).code !== 'ENOENT') throw error;
  }
}

/** @param {string} path @param {Record<string, any>} options @returns {Steps<void>} */
function* removePath(path, { force, recursive }) {
  const result = yield* lstat(toArgument(path), { throwIfNoEntry: !force });
  if (result?.isDirectory()) {
    if (!recursive)
      throw createOperationError(
        'rm',
        'ERR_FS_EISDIR',
        'Removing a directory takes the recursive option',
        path,
      );
    yield { checkTree: path };
  }
  yield* removeTree(path, result?.isDirectory());
}

/** @type {Operation} */
export function rm(path, options = {}) {
  const target = toPath(path);
  validateObject(options, 'options');
  const settings = { force: false, recursive: false, retryDelay: 100, maxRetries: 0, ...options };
  validateBoolean(settings.force, 'options.force');
  validateBoolean(settings.recursive, 'options.recursive');
  validateInteger(settings.retryDelay, 'options.retryDelay', 0, 2 ** 31 - 1);
  validateInteger(settings.maxRetries, 'options.maxRetries', 0, 2 ** 32 - 1);
  return removePath(target, settings);
}

/** @type {Operation} */
export function rmdir(path, options = {}) {
  const target = toPath(path);
  if (options?.recursive !== undefined) {
    throw createArgValueError('options.recursive', options.recursive, 'is no longer supported');
  }
  validateObject(options, 'options');
  return sendRequest({ rmdir: target });
}
