// The state of a `Writable`: one `_write` at a time, a queue of the other writes, and `_final` after the
// last.

import { nextTick } from '../../../core/timers.js';
import { Queue } from '../../../shared/queue.js';
import { Buffer, asBuffer, checkEncoding } from './chunks.js';
import {
  createAlreadyFinishedError,
  createDestroyedError,
  createMultipleCallbackError,
  createNullValueError,
  createWriteAfterEndError,
} from './errors.js';
import { Side, failStream, recordError, runHook } from './side.js';

/** @typedef {import('./side.js').Callback} Callback */
/** @typedef {{ chunk: any, encoding: string | undefined, callback: Callback }} Write */

/** The default callback. */
const noop = () => {};

export class WritableState extends Side {
  corked = 0;
  /** A `_write` call has not called back yet. */
  writing = false;
  needDrain = false;
  /** `end` was called. */
  ending = false;
  ended = false;
  finalCalled = false;
  prefinished = false;
  finished = false;
  /** How many callbacks must run before 'finish'. */
  pendingcb = 0;
  /** False if a duplex or its user has disabled this side. @type {boolean | undefined} */
  writable;
  /** @type {Queue<Write>} */
  #queue = new Queue();
  #isFlushing = false;
  /** The callback and size of the write in progress. @type {Callback} */
  #callback = noop;
  #size = 0;
  /**
   * Consecutive synchronous writes with the same callback are reported in one tick.
   * @type {{ callback: Callback, count: number } | undefined}
   */
  #batch;
  /** @type {Callback[]} */
  #endCallbacks = [];
  #stream;

  /** @param {any} options @param {any} stream */
  constructor(options, stream) {
    super(options ?? {}, stream, 'writable');
    this.decodeStrings = options?.decodeStrings !== false;
    this.#stream = stream;
  }

  getBuffer() {
    return this.#queue.toArray();
  }

  get buffered() {
    return this.getBuffer();
  }

  get bufferedRequestCount() {
    return this.#queue.length;
  }

  /** Called when `_construct` has completed. */
  start() {
    this.#flush();
    this.#finishIfDone(false);
  }

  /** @override */
  reset() {
    super.reset();
    this.finalCalled = this.prefinished = false;
    this.ending = this.ended = this.finished = this.writable === false;
  }

  beforeDestroy() {
    if (!this.destroyed && this.#queue.length + this.#endCallbacks.length > 0)
      nextTick(() => this.#cancelQueued());
  }

  /**
   * @param {any} value @param {string | undefined} encoding @param {Callback} [callback]
   * @returns {boolean | Error} Whether the buffer is below the high-water mark, or the error that rejected
   *   the write.
   */
  write(value, encoding, callback = noop) {
    const write = this.#toWrite(value, encoding, callback);
    if (this.ending || this.destroyed) {
      const error = this.ending ? createWriteAfterEndError() : createDestroyedError('write');
      nextTick(callback, error);
      failStream(this.#stream, error, { defer: true });
      return error;
    }

    const size = this.#getSize(write);
    this.pendingcb++;
    this.length += size;
    if (this.writing || this.corked || this.errored || !this.constructed) this.#queue.push(write);
    else this.#dispatch(write, size);

    const hasCapacity = this.length < this.highWaterMark || this.length === 0;
    this.needDrain ||= !hasCapacity;
    return hasCapacity && !this.errored && !this.destroyed;
  }

  uncork() {
    if (this.corked === 0) return;
    this.corked--;
    this.#flush();
  }

  /** @param {any} lastChunk @param {string | undefined} encoding @param {Callback} [callback] */
  end(lastChunk, encoding, callback) {
    const result = lastChunk !== null && lastChunk !== undefined && this.write(lastChunk, encoding);
    if (this.corked > 0) {
      this.corked = 1;
      this.#stream.uncork();
    }

    let error = result instanceof Error ? result : undefined;
    if (!error && !this.errored && !this.ending && !this.destroyed) {
      this.ending = true;
      this.#finishIfDone(true);
      this.ended = true;
    } else if (this.finished) {
      error ??= createAlreadyFinishedError();
    } else if (this.destroyed) {
      error ??= createDestroyedError('end');
    }

    if (!callback) return;
    if (error || this.errored) nextTick(callback, error ?? this.errored);
    else this.#endCallbacks.push(callback);
  }

  /** @param {any} chunk @param {string | undefined} encoding @param {Callback} callback @returns {Write} */
  #toWrite(chunk, encoding, callback) {
    if (chunk === null) throw createNullValueError();
    if (this.objectMode) return { chunk, encoding, callback };
    const inputEncoding = !encoding || encoding === 'buffer' ? this.defaultEncoding : checkEncoding(encoding);
    if (typeof chunk !== 'string') return { chunk: asBuffer(chunk), encoding: 'buffer', callback };
    return this.decodeStrings
      ? { chunk: Buffer.from(chunk, inputEncoding), encoding: 'buffer', callback }
      : { chunk, encoding: inputEncoding, callback };
  }

  /** @param {Write} write @returns {number} */
  #getSize({ chunk }) {
    return this.objectMode ? 1 : chunk.length;
  }

  /**
   * @param {Write} write
   * @param {number} size
   * @param {Write[]} [parts] The writes to pass to `_writev` instead.
   */
  #dispatch({ chunk, encoding, callback }, size, parts) {
    this.#callback = callback;
    this.#size = size;
    this.writing = this.sync = true;
    if (parts) this.#stream._writev(parts, this.onwrite);
    else this.#stream._write(chunk, encoding, this.onwrite);
    this.sync = false;
  }

  /** Dispatches queued writes until one completes asynchronously. */
  #flush() {
    const mayWrite = () => this.#queue.length > 0 && !this.writing && !this.destroyed && !this.errored;
    if (this.#isFlushing || this.corked || !this.constructed || !mayWrite()) return;
    this.#isFlushing = true;
    if (this.#queue.length > 1 && this.#stream._writev) {
      const parts = this.#queue.drain();
      const callbacks = parts.map((part) => part.callback).filter((callback) => callback !== noop);
      /** @type {Callback} */
      const callAll = (error) => {
        for (const callback of callbacks) callback(error);
      };
      this.pendingcb -= parts.length - 1;
      this.#dispatch({ ...parts[0], callback: callbacks.length > 0 ? callAll : noop }, this.length, parts);
    }
    while (mayWrite()) {
      const write = this.#queue.shift();
      this.#dispatch(write, this.#getSize(write));
    }
    this.#isFlushing = false;
  }

  /** The callback of `_write` and `_writev`. @type {Callback} */
  onwrite = (error) => {
    if (!this.writing) {
      failStream(this.#stream, createMultipleCallbackError());
      return;
    }
    const callback = this.#callback;
    const isSync = this.sync;
    this.writing = false;
    this.length -= this.#size;

    if (error) {
      recordError(this.#stream, error);
      if (isSync) nextTick(() => this.#reportFailure(callback, error));
      else this.#reportFailure(callback, error);
      return;
    }
    this.#flush();
    if (isSync) this.#reportSuccessLater(callback);
    else this.#reportSuccess(callback, 1);
  };

  /** @param {Callback} callback @param {unknown} error */
  #reportFailure(callback, error) {
    this.pendingcb--;
    callback(error);
    this.#cancelQueued();
    failStream(this.#stream, error);
  }

  /** @param {Callback} callback */
  #reportSuccessLater(callback) {
    if (this.#batch?.callback === callback) {
      this.#batch.count++;
    } else if (callback === noop && !this.destroyed && !(this.needDrain && this.length === 0)) {
      // This write has no callback, and no 'drain' is due.
      this.pendingcb--;
      this.#finishIfDone(true);
    } else {
      const batch = { callback, count: 1 };
      this.#batch = batch;
      nextTick(() => {
        this.#batch = undefined;
        this.#reportSuccess(callback, batch.count);
      });
    }
  }

  /** @param {Callback} callback @param {number} count */
  #reportSuccess(callback, count) {
    if (this.needDrain && this.length === 0 && !this.ending && !this.destroyed) {
      this.needDrain = false;
      this.#stream.emit('drain');
    }
    for (let remainingCount = count; remainingCount > 0; remainingCount--) {
      this.pendingcb--;
      callback(null);
    }
    if (this.destroyed) this.#cancelQueued();
    this.#finishIfDone(true);
  }

  /** Calls the callbacks of queued writes and of `end` with an error. */
  #cancelQueued() {
    if (this.writing) return;
    for (const write of this.#queue.drain()) {
      this.length -= this.#getSize(write);
      write.callback(this.errored ?? createDestroyedError('write'));
    }
    if (this.#endCallbacks.length > 0) this.#callEndCallbacks(this.errored ?? createDestroyedError('end'));
  }

  /** @param {unknown} error */
  #callEndCallbacks(error) {
    for (const callback of this.#endCallbacks.splice(0)) callback(error);
  }

  get #mayFinish() {
    const isIdle = this.constructed && !this.writing && this.length === 0 && this.#queue.length === 0;
    return (
      this.ending &&
      isIdle &&
      !this.finished &&
      !this.destroyed &&
      !this.errored &&
      !this.errorEmitted &&
      !this.closeEmitted
    );
  }

  /** @param {boolean} defer Whether 'finish' must wait for the next tick. */
  #finishIfDone(defer) {
    if (!this.#mayFinish) return;
    if (!this.prefinished && !this.finalCalled) this.#callFinal();
    if (this.pendingcb > 0) return;
    if (defer) this.#finishLater();
    else if (this.#mayFinish) this.#finish();
  }

  #finishLater() {
    this.pendingcb++;
    nextTick(() => {
      this.pendingcb--;
      if (this.#mayFinish) this.#finish();
    });
  }

  #callFinal() {
    const stream = this.#stream;
    if (typeof stream._final !== 'function') {
      this.#prefinish();
      return;
    }
    /** @type {Callback} */
    const done = (error) => {
      this.pendingcb--;
      if (error) {
        this.#callEndCallbacks(error);
        failStream(stream, error, { defer: this.sync });
      } else if (this.#mayFinish) {
        this.#prefinish();
        this.pendingcb++;
        nextTick(() => {
          this.pendingcb--;
          this.#finish();
        });
      }
    };
    this.finalCalled = this.sync = true;
    this.pendingcb++;
    runHook(
      (callback) => stream._final(callback),
      done,
      (error) => failStream(stream, error ?? createMultipleCallbackError()),
    );
    this.sync = false;
  }

  #prefinish() {
    this.prefinished = true;
    this.#stream.emit('prefinish');
  }

  #finish() {
    const other = this.#stream._readableState;
    this.finished = true;
    this.#callEndCallbacks(null);
    this.#stream.emit('finish');
    if (this.autoDestroy && (!other || (other.autoDestroy && (other.endEmitted || other.readable === false))))
      this.#stream.destroy();
  }
}
