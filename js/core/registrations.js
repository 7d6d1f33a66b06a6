// A plugin's contributions. The engine validates and stores each description; the functions stay in the
// isolate.

import { exposeCallback, releaseCallback } from './calls.js';
import { host, toJson } from './host.js';

/**
 * @typedef {(handler: import('./calls.js').Handler) => number} Expose
 * @typedef {{dispose(): Promise<void>}} Registration
 */

/**
 * Registers a contribution. Throws the engine's error if it is rejected.
 * @param {string} kind
 * @param {(expose: Expose) => object} describe
 * @returns {Registration}
 */
export function registerContribution(kind, describe) {
  /** @type {number[]} */
  const callbacks = [];
  let id = 0;
  try {
    const description = describe((handler) => (callbacks[callbacks.length] = exposeCallback(handler)));
    id = host.register(toJson({ [kind]: description }) ?? '');
  } catch (thrown) {
    callbacks.forEach(releaseCallback);
    throw thrown;
  }
  return {
    async dispose() {
      host.unregister(id);
      callbacks.splice(0).forEach(releaseCallback);
    },
  };
}
