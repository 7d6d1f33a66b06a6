// The public API of `Readable`.

import { load } from '../../../core/lazy.js';
import { nextTick } from '../../../core/timers.js';
import { makeCallable } from '../callable.js';
import { aliasListenerMethods } from '../events/emitter.js';
import { validateObject } from '../validate.js';
import { Destroyable, completeConstruction } from './destroyable.js';
import { createNotImplementedError } from './errors.js';
import { addAbortSignal, destroyAny } from './finished.js';
import { iterateChunks, fromIterable } from './iteration.js';
import { pipe, unpipe } from './pipe.js';
import { ReadableState } from './readable-side.js';
import { installHooks, failStream, duplexMarker } from './side.js';

/** @typedef {import('../events/emitter.js').EventName} EventName */
/** @typedef {import('../events/emitter.js').Listener} Listener */

export const Readable = makeCallable(
  class Readable extends Destroyable {
    static ReadableState = ReadableState;

    /** @param {any} [options] */
    constructor(options) {
      super(options);
      installHooks(this, options, ['read', 'destroy', 'construct']);
      this._readableState = new ReadableState(options, this);
      if (!(duplexMarker in this)) completeConstruction(this, options);
    }

    /** @param {any} iterable @param {object} [options] @returns {Readable} */
    static from(iterable, options) {
      return fromIterable(Readable, iterable, options);
    }

    /** @param {any} stream @param {object} [options] @returns {Readable} */
    static fromWeb(stream, options) {
      return load('node/internal/stream/web.js').readableFromWeb(stream, options);
    }

    /** @param {any} stream @param {object} [options] @returns {ReadableStream} */
    static toWeb(stream, options) {
      return load('node/internal/stream/web.js').readableToWeb(stream, options);
    }

    /** @param {any} source @param {object} [options] @returns {Readable} */
    static wrap(source, options) {
      /** @param {unknown} error @param {import('./side.js').Callback} callback */
      const destroy = (error, callback) => {
        destroyAny(source, error);
        callback(error);
      };
      return new Readable({
        objectMode: source.readableObjectMode ?? source.objectMode ?? true,
        ...options,
        destroy,
      }).wrap(source);
    }

    /** @param {number} _size @returns {void} */
    _read(_size) {
      throw createNotImplementedError('_read()');
    }

    /** @param {any} chunk @param {string} [encoding] @returns {boolean} */
    push(chunk, encoding) {
      return this._readableState.append(chunk, encoding);
    }

    /** @param {any} chunk @param {string} [encoding] @returns {boolean} */
    unshift(chunk, encoding) {
      return this._readableState.prepend(chunk, encoding);
    }

    /** @param {any} [size] */
    read(size) {
      return this._readableState.read(size === undefined ? Number.NaN : Number.parseInt(size, 10));
    }

    /** @param {string} encoding */
    setEncoding(encoding) {
      this._readableState.decodeAs(encoding);
      return this;
    }

    pause() {
      if (!this._readableState.destroyed) this._readableState.pause();
      return this;
    }

    resume() {
      if (!this._readableState.destroyed) this._readableState.resume();
      return this;
    }

    isPaused() {
      return this._readableState.paused || this._readableState.flowing === false;
    }

    /** @override @param {any} destination @param {{ end?: boolean }} [options] */
    pipe(destination, options) {
      pipe(this, destination, options);
      return destination;
    }

    /** @param {any} [destination] */
    unpipe(destination) {
      unpipe(this, destination);
      return this;
    }

    /** @override @param {EventName} name @param {Listener} listener */
    on(name, listener) {
      super.on(name, listener);
      const side = this._readableState;
      if (name === 'readable') side.listenForReadable();
      if (name === 'data') {
        side.readableListening ||= this.listenerCount('readable') > 0;
        if (side.flowing !== false) this.resume();
      }
      return this;
    }

    /** @override @param {EventName} name @param {Listener} listener */
    removeListener(name, listener) {
      super.removeListener(name, listener);
      // Deferred, because a `once` listener is removed just before it runs, and may add the next one.
      if (name === 'readable') nextTick(() => this._readableState.updateReadableListening());
      return this;
    }

    /** @override @param {[name?: EventName]} args */
    removeAllListeners(...args) {
      super.removeAllListeners(...args);
      if ((args[0] ?? 'readable') === 'readable')
        nextTick(() => this._readableState.updateReadableListening());
      return this;
    }

    /** Reads from `source`, a legacy stream that only emits 'data'. @param {any} source */
    wrap(source) {
      let isPaused = false;
      source.on('data', (/** @type {unknown} */ chunk) => {
        if (this.push(chunk) || !source.pause) return;
        isPaused = true;
        source.pause();
      });
      source.on('end', () => this.push(null));
      source.on('error', (/** @type {unknown} */ error) => failStream(this, error));
      source.on('close', () => this.destroy());
      const _read = () => {
        if (!isPaused) return;
        isPaused = false;
        source.resume?.();
      };
      const extras = Object.keys(source).filter((key) => !(key in this) && typeof source[key] === 'function');
      Object.assign(this, Object.fromEntries(extras.map((key) => [key, source[key].bind(source)])), {
        _read,
      });
      return this;
    }

    /** @param {{ destroyOnReturn?: boolean }} [options] */
    iterator(options = {}) {
      validateObject(options, 'options');
      return iterateChunks(this, options.destroyOnReturn !== false);
    }

    [Symbol.asyncIterator]() {
      return iterateChunks(this, true);
    }

    /** @param {any} stream @param {{ signal?: AbortSignal }} [options] */
    compose(stream, options) {
      const composed = load('node/internal/stream/compose.js').compose(this, stream);
      return options?.signal ? addAbortSignal(options.signal, composed) : composed;
    }

    get readable() {
      const side = this._readableState;
      return (
        Boolean(side) && side.readable !== false && !side.destroyed && !side.errorEmitted && !side.endEmitted
      );
    }

    set readable(value) {
      if (this._readableState) this._readableState.readable = Boolean(value);
    }

    get readableAborted() {
      const side = this._readableState;
      return side.readable !== false && Boolean(side.destroyed || side.errored) && !side.endEmitted;
    }

    get readableFlowing() {
      return this._readableState.flowing;
    }

    set readableFlowing(value) {
      if (this._readableState) this._readableState.flowing = value;
    }

    get readableBuffer() {
      return this._readableState?.buffer.slice(this._readableState.bufferIndex);
    }

    get readableDidRead() {
      return this._readableState.dataEmitted;
    }

    get readableEncoding() {
      return this._readableState?.encoding ?? null;
    }

    get readableEnded() {
      return this._readableState?.endEmitted ?? false;
    }

    get readableHighWaterMark() {
      return this._readableState.highWaterMark;
    }

    get readableLength() {
      return this._readableState.length;
    }

    get readableObjectMode() {
      return this._readableState?.objectMode ?? false;
    }
  },
);

aliasListenerMethods(Readable.prototype);

for (const name of [
  'drop',
  'every',
  'filter',
  'find',
  'flatMap',
  'forEach',
  'map',
  'reduce',
  'some',
  'take',
  'toArray',
]) {
  /** @this {unknown} @param {unknown[]} args */
  const value = function (...args) {
    return load('node/internal/stream/operators.js')[name](this, ...args);
  };
  Object.defineProperty(Readable.prototype, name, { value, writable: true, configurable: true });
}
