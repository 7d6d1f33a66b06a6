// Streams with both sides: Duplex, Transform and PassThrough.

import { load } from '../../../core/lazy.js';
import { nextTick } from '../../../core/timers.js';
import { makeCallable } from '../callable.js';
import { completeConstruction } from './destroyable.js';
import { createNotImplementedError } from './errors.js';
import { Readable } from './readable.js';
import { installHooks, duplexMarker } from './side.js';
import { Writable, createWritableSide } from './writable.js';

/** @typedef {import('./side.js').Callback} Callback */
/** @typedef {(error?: any, output?: any) => void} TransformCallback */

/** The callback of a write that is deferred until the reader requests more data. */
const deferredWrite = Symbol('heldWrite');

export const Duplex = makeCallable(
  class Duplex extends Readable {
    /** @param {any} [options] */
    constructor(options) {
      super(options);
      this._writableState = createWritableSide(this, options);
      this.allowHalfOpen = options?.allowHalfOpen !== false;
      if (options?.readable === false)
        Object.assign(this._readableState, { readable: false, ended: true, endEmitted: true });
      if (options?.writable === false)
        Object.assign(this._writableState, { writable: false, ending: true, ended: true, finished: true });
      completeConstruction(this, options);
    }

    /** @override @param {any} source @returns {any} */
    static from(source) {
      return load('node/internal/stream/compose.js').toDuplex(source, 'body');
    }

    /** @override @param {any} pair @param {object} [options] @returns {any} */
    static fromWeb(pair, options) {
      return load('node/internal/stream/web.js').duplexFromWeb(pair, options);
    }

    /** @override @param {any} duplex @param {object} [options] @returns {any} */
    static toWeb(duplex, options) {
      return load('node/internal/stream/web.js').duplexToWeb(duplex, options);
    }
  },
);

// A class has only one superclass, so the members of `Writable` are copied.
for (const [name, member] of Object.entries(Object.getOwnPropertyDescriptors(Writable.prototype))) {
  if (!(name in Duplex.prototype)) Object.defineProperty(Duplex.prototype, name, member);
}
Object.defineProperty(Duplex.prototype, duplexMarker, { value: true });

/** @param {any} stream */
function releaseWrite(stream) {
  const callback = stream[deferredWrite];
  stream[deferredWrite] = undefined;
  callback?.();
}

/**
 * Pushes the output of `_flush`, and then ends the readable side.
 * @param {any} stream
 * @param {Callback} callback
 */
function flushTransform(stream, callback) {
  /** @type {TransformCallback} */
  const done = (error, output) => {
    if (!error) {
      if (output !== null && output !== undefined) stream.push(output);
      stream.push(null);
    }
    callback(error);
  };
  if (typeof stream._flush === 'function' && !stream.destroyed) stream._flush(done);
  else done();
}

/** Flushes a stream whose subclass has overridden the `_final` that flushes. @this {any} */
function flushAfterOwnFinal() {
  if (this._final !== Transform.prototype._final)
    flushTransform(this, (error) => error && this.destroy(error));
}

export const Transform = makeCallable(
  class Transform extends Duplex {
    /** @param {any} [options] */
    constructor(options) {
      // If the readable side is unbuffered, the writable side defaults to unbuffered too.
      const isUnbuffered = (options?.highWaterMark ?? options?.readableHighWaterMark) === 0;
      super(isUnbuffered ? { writableHighWaterMark: 0, ...options } : options);
      installHooks(this, options, ['transform', 'flush']);
      this._readableState.sync = false;
      this.on('prefinish', flushAfterOwnFinal);
    }

    /** @param {any} _chunk @param {string} _encoding @param {TransformCallback} _callback @returns {void} */
    _transform(_chunk, _encoding, _callback) {
      throw createNotImplementedError('_transform()');
    }

    /** @this {any} @param {any} chunk @param {string} encoding @param {Callback} callback */
    _write(chunk, encoding, callback) {
      const output = this._readableState;
      const previousLength = output.length;
      this._transform(chunk, encoding, (/** @type {unknown} */ error, /** @type {unknown} */ result) => {
        if (error) {
          callback(error);
          return;
        }
        if (result !== null && result !== undefined) this.push(result);
        if (output.ended) nextTick(callback);
        else if (
          this._writableState.ended ||
          output.length === previousLength ||
          output.length < output.highWaterMark
        )
          callback();
        else this[deferredWrite] = callback;
      });
    }

    /** @override */
    _read() {
      releaseWrite(this);
    }

    /** @param {Callback} callback */
    _final(callback) {
      flushTransform(this, callback);
    }
  },
);

export const PassThrough = makeCallable(
  class PassThrough extends Transform {
    /** @override @param {any} chunk @param {string} _encoding @param {TransformCallback} callback */
    _transform(chunk, _encoding, callback) {
      callback(null, chunk);
    }
  },
);

/** Two streams, each of which reads what is written to the other. @param {object} [options] */
export function duplexPair(options) {
  /** @type {any[]} */
  const pair = [0, 1].map(
    (index) =>
      new Duplex({
        ...options,
        read: () => releaseWrite(pair[1 - index]),
        write(/** @type {any} */ chunk, /** @type {string} */ _encoding, /** @type {Callback} */ callback) {
          if (chunk?.length === 0) {
            nextTick(callback);
            return;
          }
          pair[index][deferredWrite] = callback;
          pair[1 - index].push(chunk);
        },
        final(/** @type {Callback} */ callback) {
          pair[1 - index].once('end', callback).push(null);
        },
        destroy(/** @type {unknown} */ error, /** @type {Callback} */ callback) {
          nextTick(() => (error ? pair[1 - index].destroy() : pair[1 - index].push(null)));
          callback(error);
        },
      }),
  );
  return pair;
}
