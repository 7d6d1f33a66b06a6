// The public API of `Writable`.

import { load } from '../../../core/lazy.js';
import { makeCallable } from '../callable.js';
import { checkEncoding } from './chunks.js';
import { Destroyable, completeConstruction } from './destroyable.js';
import { createCannotPipeError, createNotImplementedError } from './errors.js';
import { installHooks, failStream } from './side.js';
import { WritableState } from './writable-side.js';

/** @typedef {import('./side.js').Callback} Callback */

/** @param {any} stream @param {any} options */
export function createWritableSide(stream, options) {
  installHooks(stream, options, ['write', 'writev', 'final', 'destroy', 'construct']);
  return new WritableState(options, stream);
}

/** @param {any} value @returns {Callback | undefined} */
const asCallback = (value) => (typeof value === 'function' ? value : undefined);

export const Writable = makeCallable(
  class Writable extends Destroyable {
    static WritableState = WritableState;

    /** @param {any} [options] */
    constructor(options) {
      super(options);
      this._writableState = createWritableSide(this, options);
      completeConstruction(this, options);
    }

    /**
     * A duplex counts as a Writable, though it descends from Readable. @override
     * @param {any} value
     * @returns {boolean}
     */
    static [Symbol.hasInstance](value) {
      if (Object.prototype.isPrototypeOf.call(this.prototype, value)) return true;
      return this.prototype === Writable.prototype && value?._writableState instanceof WritableState;
    }

    /** @param {any} stream @param {object} [options] @returns {Writable} */
    static fromWeb(stream, options) {
      return load('node/internal/stream/web.js').writableFromWeb(stream, options);
    }

    /** @param {any} stream @returns {WritableStream} */
    static toWeb(stream) {
      return load('node/internal/stream/web.js').writableToWeb(stream);
    }

    /** @this {any} @param {any} chunk @param {string} encoding @param {Callback} callback @returns {void} */
    _write(chunk, encoding, callback) {
      if (!this._writev) throw createNotImplementedError('_write()');
      this._writev([{ chunk, encoding }], callback);
    }

    /** @param {any} chunk @param {any} [encoding] @param {any} [callback] @returns {boolean} */
    write(chunk, encoding, callback) {
      const shiftedCallback = asCallback(encoding);
      return (
        this._writableState.write(
          chunk,
          shiftedCallback ? undefined : encoding,
          shiftedCallback ?? asCallback(callback),
        ) === true
      );
    }

    /** @param {any} [chunk] @param {any} [encoding] @param {any} [callback] */
    end(chunk, encoding, callback) {
      if (asCallback(chunk)) this._writableState.end(null, undefined, chunk);
      else if (asCallback(encoding)) this._writableState.end(chunk, undefined, encoding);
      else this._writableState.end(chunk, encoding, asCallback(callback));
      return this;
    }

    cork() {
      this._writableState.corked++;
    }

    uncork() {
      this._writableState.uncork();
    }

    /** @param {string} encoding */
    setDefaultEncoding(encoding) {
      this._writableState.defaultEncoding = checkEncoding(encoding).toLowerCase();
      return this;
    }

    /** @override */
    pipe() {
      failStream(this, createCannotPipeError());
    }

    get writable() {
      const side = this._writableState;
      return (
        Boolean(side) &&
        side.writable !== false &&
        !side.destroyed &&
        !side.errored &&
        !side.ending &&
        !side.ended
      );
    }

    set writable(value) {
      if (this._writableState) this._writableState.writable = Boolean(value);
    }

    get writableAborted() {
      const side = this._writableState;
      return side.writable !== false && Boolean(side.destroyed || side.errored) && !side.finished;
    }

    get writableNeedDrain() {
      const side = this._writableState;
      return Boolean(side) && side.needDrain && !side.destroyed && !side.ending;
    }

    get writableBuffer() {
      return this._writableState?.getBuffer();
    }

    get writableCorked() {
      return this._writableState?.corked ?? 0;
    }

    get writableEnded() {
      return this._writableState?.ending ?? false;
    }

    get writableFinished() {
      return this._writableState?.finished ?? false;
    }

    get writableHighWaterMark() {
      return this._writableState?.highWaterMark;
    }

    get writableLength() {
      return this._writableState?.length;
    }

    get writableObjectMode() {
      return this._writableState?.objectMode ?? false;
    }
  },
);
