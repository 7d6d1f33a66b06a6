// Hashes and ciphers are streams, but are seldom used as such.

import { load } from '../../../core/lazy.js';

/** @type {any} */
let Transform;

/**
 * A base class that becomes a `Transform`, and loads the stream modules, at the first access to a stream
 * member.
 * @type {new (options?: object) => {}}
 */
export const LazyTransform = /** @type {any} */ (
  /** @this {object} @param {object} [options] */
  function LazyTransform(options) {
    pendingOptions.set(this, options);
  }
);

/**
 * @type {WeakMap<object, object | undefined>} The options of the instances that are not yet initialized as
 *   streams.
 */
const pendingOptions = new WeakMap();

const loadStreamPrototype = () => (Transform ??= load('node/stream.js').default.Transform).prototype;

LazyTransform.prototype = Object.create(
  new Proxy(
    {},
    {
      getPrototypeOf: loadStreamPrototype,
      has: (_, name) => name in loadStreamPrototype(),
      get(_, name, receiver) {
        const prototype = loadStreamPrototype();
        const options = pendingOptions.get(receiver);
        if (!pendingOptions.delete(receiver)) return Reflect.get(prototype, name, receiver);
        Transform.call(receiver, options);
        return receiver[name];
      },
    },
  ),
);
