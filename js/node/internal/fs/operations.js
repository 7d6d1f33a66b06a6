// The operations that `node:fs` and `node:fs/promises` both have.

import { load } from '../../../core/lazy.js';
import { appendFile, copyFile, open, readFile, truncate, writeFile } from './contents.js';
import * as entries from './entries.js';

/** @import { Operation } from './forms.js' */

/** @param {string} file @param {string} name @returns {Operation} */
const createLazyOperation =
  (file, name) =>
  (...args) =>
    load(`node/internal/fs/${file}.js`)[name](...args);

const { access, chmod, chown, lchmod, lchown, link, lstat, lutimes, mkdir, mkdtemp, readdir } = entries;
const { readlink, realpath, rename, rm, rmdir, stat, statfs, symlink, unlink, utimes } = entries;

/** @type {Record<string, Operation>} */
export const operations = {
  access,
  appendFile,
  chmod,
  chown,
  copyFile,
  cp: createLazyOperation('copy', 'cp'),
  glob: createLazyOperation('glob', 'glob'),
  lchmod,
  lchown,
  link,
  lstat,
  lutimes,
  mkdir,
  mkdtemp,
  open,
  opendir: createLazyOperation('dir', 'opendir'),
  readFile,
  readdir,
  readlink,
  realpath,
  rename,
  rm,
  rmdir,
  stat,
  statfs,
  symlink,
  truncate,
  unlink,
  utimes,
  writeFile,
};

/**
 * Returns a disposable that removes the temporary directory `path`.
 * @param {string} path
 * @param {symbol} dispose
 * @param {(path: string, options: object) => unknown} removeTree
 */
export function createDisposableDirectory(path, dispose, removeTree) {
  const absolute = load('node/path.js').default.resolve(path);
  const remove = () => removeTree(absolute, { recursive: true, force: true });
  return { path, remove, [dispose]: remove };
}
