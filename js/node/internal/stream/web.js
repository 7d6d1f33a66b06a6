// Adapters between Node's streams and the Web's.

import { nextTick } from '../../../core/timers.js';
import { AbortError, createArgTypeError } from '../errors.js';
import { validateObject } from '../validate.js';
import { Buffer } from './chunks.js';
import { Duplex } from './duplex.js';
import { destroyAny, finished } from './finished.js';
import { Notifier } from './iteration.js';
import { Readable } from './readable.js';
import * as status from './status.js';
import { Writable } from './writable.js';

/** @typedef {import('./side.js').Callback} Callback */

/**
 * Calls back outside the promise chain, where an exception is not a rejection.
 * @param {Promise<unknown>} promise
 * @param {Callback} callback
 */
function callBack(promise, callback) {
  promise.then(
    () => nextTick(callback),
    (error) => nextTick(callback, error ?? new AbortError()),
  );
}

/**
 * @param {new (options: object) => any} Class
 * @param {{ readable?: ReadableStream, writable?: WritableStream }} ends @param {object} options
 */
function fromWeb(Class, { readable, writable }, options) {
  validateObject(options, 'options');
  const reader = readable?.getReader();
  const writer = writable?.getWriter();
  const reading = reader && {
    read() {
      reader.read().then(({ done, value }) => stream.push(done ? null : value), fail);
    },
  };
  const writing = writer && {
    write: (
      /** @type {unknown} */ chunk,
      /** @type {string} */ _encoding,
      /** @type {Callback} */ callback,
    ) => callBack(writer.write(chunk), callback),
    final: (/** @type {Callback} */ callback) => callBack(writer.close(), callback),
  };
  const stream = new Class({
    ...options,
    ...reading,
    ...writing,
    destroy(/** @type {unknown} */ error, /** @type {Callback} */ callback) {
      const closing = error ? writer?.abort(error) : writer?.close();
      callBack(Promise.allSettled([reader?.cancel(error), closing]), () => callback(error));
    },
  });
  /** @param {unknown} error */
  function fail(error) {
    stream.destroy(error ?? new AbortError());
  }
  for (const end of [reader, writer]) end?.closed.catch(fail);
  return stream;
}

/** @param {any} readable @param {object} [options] */
export function readableFromWeb(readable, options = {}) {
  if (!status.isWebReadable(readable)) throw createArgTypeError('readableStream', 'ReadableStream', readable);
  return fromWeb(Readable, { readable }, options);
}

/** @param {any} writable @param {object} [options] */
export function writableFromWeb(writable, options = {}) {
  if (!status.isWebWritable(writable)) throw createArgTypeError('writableStream', 'WritableStream', writable);
  return fromWeb(Writable, { writable }, options);
}

/** @param {any} pair @param {object} [options] */
export function duplexFromWeb(pair, options = {}) {
  validateObject(pair, 'pair');
  if (!status.isWebReadable(pair.readable))
    throw createArgTypeError('pair.readable', 'ReadableStream', pair.readable);
  if (!status.isWebWritable(pair.writable))
    throw createArgTypeError('pair.writable', 'WritableStream', pair.writable);
  return fromWeb(Duplex, pair, { allowHalfOpen: false, ...options });
}

/** @param {any} source A readable stream, a writable stream, or a pair. @param {object} [options] */
export function fromAnyWeb(source, options = {}) {
  if (status.isWebPair(source)) return fromWeb(Duplex, source, options);
  return status.isWebReadable(source) ? readableFromWeb(source, options) : writableFromWeb(source, options);
}

/** For a Web stream, a premature close is an `AbortError`. @param {any} error */
const toWebError = (error) =>
  error.code === 'ERR_STREAM_PREMATURE_CLOSE' ? new AbortError(undefined, { cause: error }) : error;

/** @param {boolean} objectMode @param {number} highWaterMark @returns {QueuingStrategy} */
const createQueuingStrategy = (objectMode, highWaterMark) => ({
  highWaterMark,
  size: (chunk) => (objectMode ? 1 : (chunk?.byteLength ?? chunk?.length ?? 1)),
});

/** @param {any} stream @param {{ strategy?: QueuingStrategy, type?: 'bytes' }} [options] */
export function readableToWeb(stream, { strategy, type } = {}) {
  if (typeof stream?._readableState !== 'object')
    throw createArgTypeError('streamReadable', 'stream.Readable', stream);
  const { readableObjectMode: objectMode, readableHighWaterMark: highWaterMark } = stream;
  let isCancelled = false;
  /** @type {any} */
  const source = {
    type,
    start(/** @type {any} */ controller) {
      finished(stream, { writable: false }, (error) => {
        if (isCancelled) return;
        if (error) {
          controller.error(toWebError(error));
        } else {
          controller.close();
          controller.byobRequest?.respond(0);
        }
      });
      stream.pause().on('data', (/** @type {any} */ chunk) => {
        if (isCancelled) return;
        // A copy, since the reader may detach its chunks, and a Buffer may share its memory with others.
        controller.enqueue(chunk instanceof Buffer && !objectMode ? new Uint8Array(chunk) : chunk);
        if (controller.desiredSize <= 0) stream.pause();
      });
    },
    pull() {
      stream.resume();
    },
    cancel(/** @type {unknown} */ reason) {
      isCancelled = true;
      destroyAny(stream, reason);
    },
  };
  return new ReadableStream(
    source,
    strategy ?? (type ? { highWaterMark } : createQueuingStrategy(objectMode, highWaterMark)),
  );
}

/** @param {any} stream */
export function writableToWeb(stream) {
  if (!status.hasWritableSide(stream)) throw createArgTypeError('streamWritable', 'stream.Writable', stream);
  const notifier = new Notifier();
  /** @type {{ error: unknown } | undefined} */
  let outcome;
  /** @param {() => boolean} isReady */
  async function waitUntil(isReady) {
    while (!outcome && !isReady()) await notifier.wait();
    if (outcome?.error) throw outcome.error;
  }

  /** @type {UnderlyingSink} */
  const sink = {
    start(controller) {
      stream.on('drain', notifier.notify);
      finished(stream, { readable: false }, (error) => {
        outcome = { error: error && toWebError(error) };
        notifier.notify();
        controller.error(outcome.error ?? new AbortError());
      });
    },
    write(chunk) {
      stream.write(
        chunk instanceof ArrayBuffer && !stream.writableObjectMode ? new Uint8Array(chunk) : chunk,
      );
      return waitUntil(() => !stream.writableNeedDrain);
    },
    close() {
      stream.end();
      return waitUntil(() => false);
    },
    abort: (reason) => destroyAny(stream, reason),
  };
  return new WritableStream(
    sink,
    createQueuingStrategy(stream.writableObjectMode, stream.writableHighWaterMark),
  );
}

/** @param {any} duplex @param {{ readableType?: 'bytes' }} [options] */
export function duplexToWeb(duplex, { readableType } = {}) {
  if (!duplex?._readableState || !duplex._writableState)
    throw createArgTypeError('duplex', 'stream.Duplex', duplex);
  return { readable: readableToWeb(duplex, { type: readableType }), writable: writableToWeb(duplex) };
}
