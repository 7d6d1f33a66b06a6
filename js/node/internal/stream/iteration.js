// Conversion between readable streams and iterators.

import { nextTick } from '../../../core/timers.js';
import { createArgTypeError } from '../errors.js';
import { Buffer } from './chunks.js';
import { createNullValueError } from './errors.js';
import { destroyAny, finished } from './finished.js';
import { isIterable } from './status.js';

/** A condition variable: one task waits until another notifies it. */
export class Notifier {
  #wake = () => {};

  /** @returns {Promise<void>} */
  wait() {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  notify = () => this.#wake();
}

/** @param {any} stream @param {boolean} destroyOnReturn @returns {AsyncGenerator<any, void>} */
export async function* iterateChunks(stream, destroyOnReturn) {
  const notifier = new Notifier();
  /** @type {{ error: unknown } | undefined} */
  let outcome;
  stream.on('readable', notifier.notify);
  const stopWatching = finished(stream, { writable: false }, (error) => {
    outcome = { error };
    notifier.notify();
  });

  try {
    for (;;) {
      const chunk = stream.destroyed ? null : stream.read();
      if (chunk !== null) yield chunk;
      else if (!outcome) await notifier.wait();
      else if (outcome.error) throw outcome.error;
      else return;
    }
  } finally {
    // A duplex that has been read to the end may still be writing.
    const isHalfOpen = outcome && !outcome.error && stream.writableFinished === false;
    const mayDestroy = !outcome || (stream._readableState?.autoDestroy && !isHalfOpen);
    if (mayDestroy && (destroyOnReturn || outcome?.error)) {
      destroyAny(stream, null);
    } else {
      stream.removeListener('readable', notifier.notify);
      stopWatching();
    }
  }
}

/**
 * @template Stream
 * @param {new (options: object) => Stream} Class @param {any} source @param {object} [options]
 * @returns {Stream}
 */
export function fromIterable(Class, source, options) {
  if (typeof source === 'string' || source instanceof Buffer) return fromIterable(Class, [source], options);
  if (!isIterable(source)) throw createArgTypeError('iterable', ['Iterable'], source);
  const isAsync = Boolean(source[Symbol.asyncIterator]);
  const iterator = isAsync ? source[Symbol.asyncIterator]() : source[Symbol.iterator]();
  /** @type {any} */
  const stream = new Class({ objectMode: true, highWaterMark: 1, ...options });
  let isPulling = false;

  async function pull() {
    isPulling = true;
    try {
      for (let hasCapacity = true; hasCapacity;) {
        const step = isAsync ? await iterator.next() : iterator.next();
        const value = !step.done && typeof step.value?.then === 'function' ? await step.value : step.value;
        if (!step.done && value === null) throw createNullValueError();
        hasCapacity = stream.push(step.done ? null : value);
      }
    } catch (error) {
      stream.destroy(error);
    }
    isPulling = false;
  }

  /** Throws `error` into a generator, so that its `finally` blocks run. @param {unknown} error */
  async function close(error) {
    if (error && iterator.throw && (await iterator.throw(error)).done) return;
    await iterator.return?.();
  }

  stream._read = () => isPulling || pull();
  stream._destroy = (/** @type {unknown} */ error, /** @type {(error: unknown) => void} */ callback) => {
    close(error).then(
      () => nextTick(callback, error),
      (thrown) => nextTick(callback, thrown || error),
    );
  };
  return stream;
}
