// `Dir`, backed by a listing that is read when the directory is opened.

import { createNodeError } from '../errors.js';
import { encodePath, toOptions, toPath } from './arguments.js';
import { readdir } from './entries.js';
import { toCallbackForm, runAsync } from './forms.js';

/** @import { Steps } from './forms.js' */

/** @param {() => Steps} operation @param {unknown} callback */
const runAsyncOrCallBack = (operation, callback) =>
  callback === undefined ? runAsync(operation()) : toCallbackForm(operation)(callback);

/** Wraps `action` as steps that yield no request. @param {() => unknown} action @returns {Steps} */
function* toLocalSteps(action) {
  yield* [];
  return action();
}

export class Dir {
  #path;
  /** @type {Iterator<unknown> | undefined} */
  #entries;

  /** @param {string} path @param {unknown[]} entries */
  constructor(path, entries) {
    this.#path = path;
    this.#entries = entries.values();
  }

  get path() {
    return this.#path;
  }

  #open() {
    if (!this.#entries) throw createNodeError(Error, 'ERR_DIR_CLOSED', 'Directory handle was closed');
    return this.#entries;
  }

  readSync() {
    return this.#open().next().value ?? null;
  }

  closeSync() {
    this.#open();
    this.#entries = undefined;
  }

  /** @param {unknown} [callback] */
  read(callback) {
    return runAsyncOrCallBack(() => toLocalSteps(() => this.readSync()), callback);
  }

  /** @param {unknown} [callback] */
  close(callback) {
    return runAsyncOrCallBack(() => toLocalSteps(() => this.closeSync()), callback);
  }

  async *[Symbol.asyncIterator]() {
    try {
      for (let entry; (entry = this.readSync());) yield entry;
    } finally {
      this.#entries = undefined;
    }
  }

  [Symbol.dispose]() {
    this.#entries = undefined;
  }

  async [Symbol.asyncDispose]() {
    this.#entries = undefined;
  }
}

/** @param {string} path @param {Steps<unknown[]>} listing @returns {Steps<Dir>} */
function* toDir(path, listing) {
  return new Dir(path, yield* listing);
}

/** @param {unknown} path @param {unknown} options */
export const opendir = (path, options) =>
  toDir(encodePath(toPath(path)), readdir(path, { ...toOptions(options), withFileTypes: true }));
