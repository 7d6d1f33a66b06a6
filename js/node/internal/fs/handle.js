// `FileHandle`: the operations on a descriptor, as methods that return promises.

import { load } from '../../../core/lazy.js';
import EventEmitter from '../../events.js';
import { DESCRIPTOR, PENDING_WORK } from './arguments.js';
import * as contents from './contents.js';
import { fchmod, fchown, fstat, futimes } from './entries.js';
import { runAsync } from './forms.js';

/** @import { Operation } from './forms.js' */

const CLOSED = -1;

/** Closes the descriptor of a garbage-collected handle, which would otherwise leak. */
const unclosedHandleRegistry = new FinalizationRegistry((fd) => runAsync(contents.close(fd)).catch(() => {}));

export class FileHandle extends /** @type {any} */ (EventEmitter) {
  /** @type {Promise<void> | undefined} */
  #closing;

  /** @param {number} fd */
  constructor(fd) {
    super();
    this[DESCRIPTOR] = fd;
    this[PENDING_WORK] = new Set();
    unclosedHandleRegistry.register(this, fd, this);
  }

  get fd() {
    return this[DESCRIPTOR];
  }

  /** @param {(fd: number) => Promise<any>} action @param {string} syscall */
  async #withDescriptor(action, syscall) {
    if (this.fd === CLOSED) throw Object.assign(new Error('file closed'), { code: 'EBADF', syscall });
    const running = action(this.fd);
    this[PENDING_WORK].add(running);
    return running.finally(() => this[PENDING_WORK].delete(running));
  }

  /** @param {Operation} operation @param {unknown[]} args */
  #run(operation, args) {
    return this.#withDescriptor((fd) => runAsync(operation(fd, ...args)), operation.name);
  }

  static {
    const { fsync, ftruncate, readFile } = contents;
    const methods = {
      chmod: fchmod,
      chown: fchown,
      datasync: fsync,
      readFile,
      stat: fstat,
      sync: fsync,
      truncate: ftruncate,
      utimes: futimes,
    };
    for (const [name, operation] of Object.entries(methods)) {
      /** @this {FileHandle} @param {unknown[]} args */
      this.prototype[name] = function (...args) {
        return this.#run(operation, args);
      };
    }
  }

  /** @param {unknown[]} rawArgs */
  async read(...rawArgs) {
    const args = contents.normalizeReadArguments(rawArgs);
    return { bytesRead: await this.#run(contents.read, args), buffer: args[0] };
  }

  /** @param {unknown[]} args */
  async readv(...args) {
    return { bytesRead: await this.#run(contents.readv, args), buffers: args[0] };
  }

  /** @param {unknown[]} args */
  async write(...args) {
    return { bytesWritten: await this.#run(contents.write, args), buffer: args[0] };
  }

  /** @param {unknown[]} args */
  async writev(...args) {
    return { bytesWritten: await this.#run(contents.writev, args), buffers: args[0] };
  }

  /** @param {unknown} data @param {unknown} [options] */
  writeFile(data, options) {
    return this.#withDescriptor(
      (fd) => load('node/fs/promises.js').default.writeFile(fd, data, options),
      'write',
    );
  }

  /** @param {unknown} data @param {unknown} [options] */
  appendFile(data, options) {
    return this.writeFile(data, options);
  }

  /** @param {object} [options] */
  createReadStream(options) {
    return load('node/fs.js').default.createReadStream(null, { ...options, fd: this });
  }

  /** @param {object} [options] */
  createWriteStream(options) {
    return load('node/fs.js').default.createWriteStream(null, { ...options, fd: this });
  }

  /** @param {object} [options] */
  readLines(options) {
    const input = this.createReadStream(options);
    return load('node/readline.js').default.createInterface({ input, crlfDelay: Infinity });
  }

  readableWebStream({ autoClose = false } = {}) {
    return load('node/stream.js').default.Readable.toWeb(this.createReadStream({ autoClose }));
  }

  /** Waits for the pending operations and streams first, because the descriptor will be reused. */
  close() {
    if (this.#closing) return this.#closing;
    const { fd } = this;
    this[DESCRIPTOR] = CLOSED;
    unclosedHandleRegistry.unregister(this);
    this.#closing = Promise.allSettled(this[PENDING_WORK]).then(() => runAsync(contents.close(fd)));
    this.emit('close');
    return this.#closing;
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }
}
