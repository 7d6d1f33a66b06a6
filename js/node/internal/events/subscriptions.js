import { onAbort } from '../abort.js';
import { createArgTypeError } from '../errors.js';

/** Listeners on emitters, event targets and signals that are all removed together. */
export class Subscriptions {
  /** @type {(() => void)[]} */
  #removers = [];

  /** @param {any} source @param {string | symbol} name @param {(...args: any[]) => void} listener */
  on(source, name, listener) {
    if (typeof source?.on === 'function') {
      source.on(name, listener);
      this.#removers.push(() => source.removeListener(name, listener));
    } else if (typeof source?.addEventListener === 'function') {
      source.addEventListener(name, listener);
      this.#removers.push(() => source.removeEventListener(name, listener));
    } else {
      throw createArgTypeError('emitter', 'EventEmitter', source);
    }
  }

  /**
   * Adds `listener` before the other `error` listeners, so that it can detect whether there are any.
   * @param {any} emitter
   * @param {(error: any) => void} listener
   */
  onError(emitter, listener) {
    (emitter.prependListener ?? emitter.on).call(emitter, 'error', listener);
    this.#removers.push(() => emitter.removeListener('error', listener));
  }

  /** @param {AbortSignal | undefined} signal @param {(error: Error) => void} listener */
  onAbort(signal, listener) {
    this.#removers.push(onAbort(signal, listener));
  }

  clear() {
    for (const remove of this.#removers.splice(0)) remove();
  }
}
