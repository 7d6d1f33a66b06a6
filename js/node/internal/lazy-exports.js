// Exports of a `node:` module that are loaded at first use.

import { defineLazily } from '../../core/lazy.js';

/**
 * Defines each of `names` as a lazy property of `module`, which calls `source` at the first read.
 * @template {object} T
 * @param {T} module
 * @param {string[]} names
 * @param {() => any} [source] Defaults to the global object, whose Web classes are lazy too.
 */
export function defineLazyExports(module, names, source = () => globalThis) {
  for (const name of names) defineLazily(module, name, () => source()[name], true);
  return module;
}

/**
 * Returns a proxy that loads a class at first use. A lazy property is not enough, because an `import` reads
 * every export.
 * @param {() => any} source
 */
export function createLazyClass(source) {
  // A bound function is constructible, but has no own `prototype` that would violate a proxy invariant.
  return new Proxy(Object.bind(null), {
    get: (_, name) => source()[name],
    set: (_, name, value) => Reflect.set(source(), name, value),
    getPrototypeOf: () => Object.getPrototypeOf(source()),
    apply: (_, self, args) => Reflect.apply(source(), self, args),
    construct: (_, args, target) => Reflect.construct(source(), args, target),
  });
}
