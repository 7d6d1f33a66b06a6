// The parts of `node:util` that wrap a function in another.

import { createNodeError } from '../errors.js';
import { validateFunction, validateString } from '../validate.js';

const custom = Symbol.for('nodejs.util.promisify.custom');

/** @param {any} original */
export function promisify(original) {
  validateFunction(original, 'original');
  const customPromisified = Reflect.get(original, custom);
  if (customPromisified) validateFunction(customPromisified, 'util.promisify.custom');
  const promisified = customPromisified || createPromisified(original);
  return Object.defineProperty(promisified, custom, { value: promisified, configurable: true });
}

promisify.custom = custom;

/** @param {Function} original */
function createPromisified(original) {
  /** @this {unknown} @param {...unknown} args */
  function promisified(...args) {
    return new Promise((resolve, reject) => {
      original.call(this, ...args, (/** @type {unknown} */ error, /** @type {unknown} */ value) =>
        error ? reject(error) : resolve(value),
      );
    });
  }
  Object.setPrototypeOf(promisified, Object.getPrototypeOf(original));
  return Object.defineProperties(promisified, Object.getOwnPropertyDescriptors(original));
}

/** @param {unknown} original */
export function callbackify(original) {
  validateFunction(original, 'original');
  /** @this {unknown} @param {...unknown} args */
  function callbackified(...args) {
    const callback = args.pop();
    validateFunction(callback, 'last argument');
    const createFalsyRejectionError = (/** @type {unknown} */ reason) =>
      createNodeError(Error, 'ERR_FALSY_VALUE_REJECTION', 'Promise was rejected with falsy value', {
        reason,
      });
    // On a later tick, so that an exception in the callback is not treated as a rejection.
    Reflect.apply(/** @type {Function} */ (original), this, args).then(
      (/** @type {unknown} */ value) => process.nextTick(callback.bind(this), null, value),
      (/** @type {unknown} */ reason) =>
        process.nextTick(callback.bind(this), reason || createFalsyRejectionError(reason)),
    );
  }
  return Object.defineProperties(callbackified, {
    ...Object.getOwnPropertyDescriptors(original),
    length: { value: original.length + 1, configurable: true },
    name: { value: `${original.name}Callbackified`, configurable: true },
  });
}

/**
 * Each code warns once, even if several functions use it.
 * @type {Set<string>}
 */
const warnedCodes = new Set();

/** @param {Function} original @param {string} message @param {string} [code] */
export function deprecate(original, message, code, { modifyPrototype = true } = {}) {
  if (code !== undefined) validateString(code, 'code');
  let warned = false;
  /** @this {unknown} @param {...unknown} args @returns {unknown} */
  function deprecated(...args) {
    if (!warned && !process.noDeprecation && !(code && warnedCodes.has(code))) {
      warned = true;
      if (code) warnedCodes.add(code);
      process.emitWarning(message, 'DeprecationWarning', code);
    }
    return new.target ? Reflect.construct(original, args, new.target) : original.apply(this, args);
  }
  if (!modifyPrototype) return deprecated;
  Object.setPrototypeOf(deprecated, original);
  if (original.prototype) deprecated.prototype = original.prototype;
  return Object.defineProperty(deprecated, 'length', { value: original.length });
}
