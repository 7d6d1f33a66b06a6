// `glob`. It lists only the directories that a pattern can match.

import paths from '../../path.js';
import { expandBraces, matchesGlob, createNameMatcher } from '../path/glob.js';
import { validateString } from '../validate.js';
import { encodePath, toPath } from './arguments.js';
import { NO_THROW_IF_MISSING, listDirectory, lstat, stat } from './entries.js';
import { ignoreErrorCodes } from './forms.js';
import { Dirent } from './stats.js';

/** @import { Steps } from './forms.js' */
/** @typedef {string | ((name: string) => boolean)} Part A literal name, `**`, or a predicate on names. */

const UNLISTABLE_ERROR_CODES = ['ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP'];

class GlobSearch {
  /** @type {Map<string, unknown>} */
  found = new Map();

  /** @param {Record<string, any>} options */
  constructor({ cwd = '.', exclude, withFileTypes }) {
    this.cwd = paths.resolve(encodePath(toPath(cwd, 'options.cwd')));
    this.exclude = exclude;
    this.withFileTypes = withFileTypes;
  }

  /** @param {string} path @param {Dirent} entry */
  excludes(path, entry) {
    if (typeof this.exclude === 'function') return this.exclude(this.withFileTypes ? entry : path);
    const slashed = path.replaceAll(paths.sep, '/');
    return this.exclude?.some((/** @type {string} */ pattern) => matchesGlob(slashed, pattern));
  }

  /**
   * Finds the matches of `parts`, starting at `path`.
   * @param {string} path @param {Part[]} parts @param {any} [entry] The entry at `path`, if known.
   * @returns {Steps<void>}
   */
  *visit(path, parts, entry) {
    const absolute = paths.resolve(this.cwd, path);
    const [part, ...rest] = parts;
    if (part === undefined) {
      const mode = entry ? 0 : (yield* lstat(absolute, NO_THROW_IF_MISSING))?.mode;
      if (mode === undefined) return;
      entry ??= new Dirent(paths.basename(absolute), mode, paths.dirname(absolute));
      if (!this.excludes(path, entry)) this.found.set(path, this.withFileTypes ? entry : path);
    } else if (part === '') {
      if ((yield* stat(absolute, NO_THROW_IF_MISSING))?.isDirectory()) yield* this.visit(path, rest, entry);
    } else if (typeof part === 'string' && part !== '**') {
      yield* this.visit(paths.join(path, part), rest);
    } else {
      if (part === '**') yield* this.visit(path, rest, entry);
      for (const child of (yield* ignoreErrorCodes(listDirectory(absolute), ...UNLISTABLE_ERROR_CODES)) ??
        []) {
        child.name = encodePath(child.name);
        const next = paths.join(path, child.name);
        if (!(part === '**' ? child.name[0] !== '.' : part(child.name)) || this.excludes(next, child))
          continue;
        if (part === '**' && child.isDirectory()) yield* this.visit(next, parts, child);
        else if (part !== '**' || rest.length === 0) yield* this.visit(next, rest, child);
      }
    }
  }

  /** @param {string[]} patterns @returns {Steps<unknown[]>} */
  *run(patterns) {
    for (const pattern of patterns.flatMap((braced) => expandBraces(braced))) {
      const { root } = paths.parse(pattern);
      const names = pattern.slice(root.length).split(/\/+/);
      const parts = names
        .filter((name, i) => name !== '**' || names[i - 1] !== '**')
        .map((name) => (name !== '**' && /[*?[(]/.test(name) ? createNameMatcher(name) : name));
      if (pattern !== '') yield* this.visit(root || '.', parts);
    }
    return [...this.found.values()];
  }
}

/** @param {string | string[]} pattern @param {Record<string, any>} [options] */
export function glob(pattern, options = {}) {
  const patterns = [pattern].flat();
  for (const each of patterns) validateString(each, 'patterns');
  return new GlobSearch(options).run(patterns);
}
