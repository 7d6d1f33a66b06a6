// Entry module handling that all formats share.

import { isRecord } from './host.js';

/** The URL of the plugin's entry module, or the empty string if it has none. */
export const entry = { url: '' };

/**
 * Returns the `default` or `plugin` export of `namespace` that has a function named `method`.
 * @param {any} namespace
 * @param {string} method
 */
export function findExport(namespace, method) {
  // Transpiled CommonJS nests its exports under `default`.
  const candidates = [namespace, namespace.default].flatMap((exports) => [exports?.default, exports?.plugin]);
  return candidates.find((candidate) => isRecord(candidate) && typeof candidate[method] === 'function');
}

/**
 * Returns the plugin's cleanup function. The engine removes the plugin's registrations after it has run.
 * @param {any} returned The return value of the plugin's activation.
 * @returns {() => unknown}
 */
export function toCleanupFunction(returned) {
  return typeof returned === 'function' ? returned : () => returned?.dispose?.();
}
