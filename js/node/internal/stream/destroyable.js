import { AbortError } from '../errors.js';
import { captureRejectionSymbol } from '../events/emitter.js';
import { Stream } from './base.js';
import { addAbortSignal, finished } from './finished.js';
import { destroy, scheduleConstruct, getSides } from './side.js';

/** The base class of `Readable` and `Writable`. */
export class Destroyable extends Stream {
  /** @param {any} [error] @param {import('./side.js').Callback} [callback] */
  destroy(error, callback) {
    for (const side of getSides(this)) side.beforeDestroy?.();
    destroy(this, error, callback);
    return this;
  }

  /** @param {any} error @param {import('./side.js').Callback} callback */
  _destroy(error, callback) {
    callback(error);
  }

  _undestroy() {
    for (const side of getSides(this)) side.reset();
  }

  get destroyed() {
    const sides = getSides(this);
    return sides.length > 0 && sides.every((side) => side.destroyed);
  }

  /** Packages that predate `destroy` set this flag themselves. */
  set destroyed(value) {
    for (const side of getSides(this)) side.destroyed = value;
  }

  /** @returns {boolean} */
  get closed() {
    return getSides(this)[0]?.closed ?? false;
  }

  get errored() {
    return getSides(this)[0]?.errored ?? null;
  }

  /** @param {unknown} error */
  [captureRejectionSymbol](error) {
    this.destroy(error);
  }

  /** @this {any} @returns {Promise<void>} */
  [Symbol.asyncDispose]() {
    const reason = this.destroyed || (this.readableEnded ?? this.writableFinished) ? null : new AbortError();
    if (!this.destroyed) this.destroy(reason);
    return new Promise((resolve, reject) => {
      finished(this, (error) => (error && error !== reason ? reject(error) : resolve()));
    });
  }
}

/**
 * Completes the construction of `stream`. Call it once all of its sides exist.
 * @param {any} stream
 * @param {any} options
 */
export function completeConstruction(stream, options) {
  if (options?.signal) addAbortSignal(options.signal, stream);
  scheduleConstruct(stream);
}
