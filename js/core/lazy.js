// Loads the engine's own modules at first use, so that a plugin loads only the APIs that it uses.

import { core } from 'ext:core/mod.js';
import { host } from './host.js';

const REJECTED = 2;

/** @type {Record<string, any>} */
const namespaces = { __proto__: null };

/**
 * Synchronously evaluates the ES module at `url`, which must have no top-level await, and returns its
 * namespace.
 * @param {string} url
 */
export function importSync(url) {
  // Destructured by index, because a plugin that replaced the array iterator could otherwise substitute the
  // namespace.
  const { 0: evaluated, 1: namespace } = host.evaluate(url, true);
  const [state, reason] = core.getPromiseDetails(evaluated);
  if (state !== REJECTED) return namespace;
  evaluated.catch(() => {});
  throw reason;
}

/**
 * Returns the namespace of an internal module, and evaluates the module at the first call.
 * @param {string} name A path below `js/`, or an `ext:` name.
 * @returns {any}
 */
export function load(name) {
  return (namespaces[name] ??= importSync(name.startsWith('ext:') ? name : `ext:isoplug/${name}`));
}

/**
 * Defines an accessor that replaces itself with a data property when it is first read or written.
 * @param {object} object
 * @param {string} name
 * @param {() => unknown} createValue
 * @param {boolean} [enumerable]
 */
export function defineLazily(object, name, createValue, enumerable = false) {
  /** @param {unknown} value */
  const set = (value) => {
    Reflect.defineProperty(object, name, { value, enumerable, writable: true, configurable: true });
    return value;
  };
  Object.defineProperty(object, name, { get: () => set(createValue()), set, enumerable, configurable: true });
}
