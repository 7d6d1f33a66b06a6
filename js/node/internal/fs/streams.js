// `ReadStream` and `WriteStream`. They call the methods of `node:fs`, which packages may replace.

import fs from '../../fs.js';
import Stream from '../../stream.js';
import { makeCallable } from '../callable.js';
import { createOutOfRangeError } from '../errors.js';
import { validateFunction, validateInteger } from '../validate.js';
import { PENDING_WORK, getDescriptor, toFd, toFlush, toOptions, toPath } from './arguments.js';
import { openStreams } from './pending.js';

/** @typedef {(error?: unknown, ...results: any[]) => void} Callback */

/** @type {any} */
const { Readable, Writable, finished } = Stream;

/** A stream's own state, under a symbol as its class may have no private members. */
const FILE = /** @type {any} */ (Symbol('file'));

/**
 * Validates the arguments of a stream. Call it before the construction, which opens the file.
 * @param {unknown} path @param {unknown} settings @param {object} defaults @param {string} method
 */
function parseOptions(path, settings, defaults, method) {
  /** @type {Record<string, any>} */
  const options = { ...defaults };
  const providedOptions = toOptions(settings);
  // Packages pass options that inherit from their caller's.
  for (const name in providedOptions)
    if (providedOptions[name] !== undefined) options[name] = providedOptions[name];
  options.autoDestroy = options.autoClose ?? true;
  options.fd ??= undefined;
  options.fs ||= fs;
  options.flush = method === 'write' && toFlush(options.flush);
  if (options.fd === undefined) {
    validateFunction(options.fs.open, 'options.fs.open');
    options.path = path instanceof Uint8Array ? (toPath(path), path) : toPath(path);
  } else {
    toFd(getDescriptor(options.fd) ?? options.fd);
  }
  validateFunction(options.fs[method], `options.fs.${method}`);
  if (options.autoDestroy) validateFunction(options.fs.close, 'options.fs.close');
  if (options.flush) validateFunction(options.fs.fsync, 'options.fs.fsync');
  if (options.start !== undefined) validateInteger(options.start, 'start', 0);
  return options;
}

/** @param {any} stream @param {Record<string, any>} options */
function attachFile(stream, { path, fd, flags, mode = 0o666, start, flush, fs: fileSystem }) {
  const handle = typeof fd === 'object' ? fd : undefined;
  stream[FILE] = { fileSystem, handle, flush, isBusy: false, whenIdle: undefined, releaseHandle: undefined };
  stream.fd = fd === undefined ? null : getDescriptor(fd);
  if (fd === undefined) Object.assign(stream, { path, flags, mode });
  stream.start = stream.pos = start;
  if (!handle) return;
  // Closing the handle ends the stream, and waits until the stream has written its buffered data.
  const { promise, resolve } = Promise.withResolvers();
  handle[PENDING_WORK].add(promise);
  stream[FILE].releaseHandle = () => resolve(handle[PENDING_WORK].delete(promise));
  handle.once('close', () => stream.close());
}

/** Records that `stream` no longer uses its file. @param {any} stream */
function releaseFile(stream) {
  stream[FILE].releaseHandle?.();
  openStreams.delete(stream);
}

/**
 * Calls `method` on the descriptor, which stays open until the call completes.
 * @param {any} stream @param {string} method @param {unknown[]} args @param {Callback} callback
 */
function callFileMethod(stream, method, args, callback) {
  const file = stream[FILE];
  file.isBusy = true;
  file.fileSystem[method](stream.fd, ...args, (/** @type {unknown} */ error, /** @type {number} */ count) => {
    const { whenIdle } = file;
    Object.assign(file, { isBusy: false, whenIdle: undefined });
    if (error) releaseFile(stream);
    if (!error && stream.pos !== undefined) stream.pos += count;
    callback(error, count);
    whenIdle?.();
  });
}

/** A mixin with the file handling of `ReadStream` and `WriteStream`. @param {any} Base @returns {any} */
const mixInFileHandling = (Base) =>
  class extends Base {
    get pending() {
      return this.fd === null;
    }

    /** @param {Callback} callback */
    _construct(callback) {
      if (this.fd !== null) return callback();
      if (this.open) {
        // graceful-fs opens the file itself, and reports success or failure as an event.
        const emit = /** @type {Function} */ (Base.prototype.emit);
        this.emit = (/** @type {string} */ name, /** @type {unknown[]} */ ...args) => {
          if (name === 'open' || name === 'error') {
            Reflect.deleteProperty(this, 'emit');
            callback(name === 'error' ? args[0] : undefined);
          }
          return name === 'error' || emit.call(this, name, ...args);
        };
        return this.open();
      }
      /** @type {Callback} */
      const onOpen = (error, fd) => {
        const stream = /** @type {any} */ (this);
        if (error) return callback(error);
        stream.fd = fd;
        callback();
        stream.emit('open', fd);
        stream.emit('ready');
      };
      return this[FILE].fileSystem.open(this.path, this.flags, this.mode, onOpen);
    }

    /** @param {unknown} error @param {Callback} callback */
    _destroy(error, callback) {
      const file = this[FILE];
      const fd = this.fd;
      if (file.isBusy) {
        file.whenIdle = () => this._destroy(error, callback);
        return;
      }
      /** @type {Callback} */
      const onClose = (failure) => callback(error ?? failure);
      Object.assign(this, { fd: null });
      releaseFile(this);
      if (fd === null) onClose();
      else if (file.handle) file.handle.close().then(onClose, onClose);
      else file.fileSystem.close(fd, onClose);
    }

    /** @param {Callback} [callback] */
    close(callback) {
      if (callback) finished(this, callback);
      this.destroy();
    }
  };

export const ReadStream = makeCallable(
  class ReadStream extends mixInFileHandling(Readable) {
    /** @param {unknown} path @param {unknown} [settings] */
    constructor(path, settings) {
      const options = parseOptions(path, settings, { flags: 'r', highWaterMark: 64 * 1024 }, 'read');
      options.end ??= Infinity;
      if (options.end !== Infinity) validateInteger(options.end, 'end', 0);
      if (options.start > options.end)
        throw createOutOfRangeError('start', `<= "end" (here: ${options.end})`, options.start);
      super(options);
      attachFile(this, options);
      this.end = options.end;
      this.bytesRead = 0;
    }

    /** @param {number} size */
    _read(size) {
      const length = Math.min(size, this.end + 1 - (this.pos ?? this.bytesRead));
      if (length <= 0) return void this.push(null);
      const buffer = Buffer.alloc(length);
      callFileMethod(this, 'read', [buffer, 0, length, this.pos], (error, count) => {
        if (error) return void this.destroy(error);
        this.bytesRead += count;
        // A short chunk is copied, so as not to keep the whole buffer alive.
        const chunk = count === length ? buffer : Buffer.from(buffer.subarray(0, count));
        if (!this.destroyed) this.push(count > 0 ? chunk : null);
      });
    }
  },
);

export const WriteStream = makeCallable(
  class WriteStream extends mixInFileHandling(Writable) {
    /** @param {unknown} path @param {unknown} [settings] */
    constructor(path, settings) {
      const options = parseOptions(path, settings, { flags: 'w' }, 'write');
      super({ ...options, decodeStrings: true });
      attachFile(this, options);
      if (options.encoding) this.setDefaultEncoding(options.encoding);
      this[FILE].autoClose = options.autoDestroy;
      this.bytesWritten = 0;
      openStreams.add(this);
    }

    /** @param {Uint8Array} bytes @param {unknown} encoding @param {Callback} callback */
    _write(bytes, encoding, callback) {
      callFileMethod(this, 'write', [bytes, 0, bytes.length, this.pos], (error, count) => {
        if (error) return callback(error);
        this.bytesWritten += count;
        if (count === bytes.length || this.destroyed) callback();
        else this._write(bytes.subarray(count), encoding, callback);
      });
    }

    /** @param {{chunk: Uint8Array}[]} writes @param {Callback} callback */
    _writev(writes, callback) {
      this._write(Buffer.concat(writes.map(({ chunk }) => chunk)), 'buffer', callback);
    }

    /** @param {Callback} callback */
    _final(callback) {
      /** @type {Callback} */
      const finish = (error) => {
        releaseFile(this);
        callback(error);
      };
      if (this[FILE].flush) this[FILE].fileSystem.fsync(this.fd, finish);
      else finish();
    }

    /** @param {Callback} [callback] */
    close(callback) {
      if (callback && this.closed) process.nextTick(callback);
      else if (callback) this.once('close', callback);
      if (!this[FILE].autoClose) this.once('finish', () => this.destroy());
      this.end();
    }

    destroySoon() {
      this.end();
    }
  },
);
