// WebIDL bindings for the fetch classes.

import { markUncloneable } from '../cloning.js';

/** An HTTP token: a method, or a header's name. */
export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/**
 * Gives a class its `Symbol.toStringTag`, enumerable members, and a representation for `console.log` and
 * `util.inspect`. Its instances cannot be cloned.
 * @param {Function} Class
 * @param {(instance: any) => object} getInspectedFields
 */
export function defineInterface({ name, prototype }, getInspectedFields) {
  for (const key of Object.getOwnPropertyNames(prototype)) {
    if (key !== 'constructor') Object.defineProperty(prototype, key, { enumerable: true });
  }
  markUncloneable(prototype);
  Object.defineProperty(prototype, Symbol.toStringTag, { value: name, configurable: true });
  /** @type {(this: object, depth: number, options: object, inspect: Function) => string} */
  prototype[Symbol.for('nodejs.util.inspect.custom')] = function (depth, options, inspect) {
    return `${name} ${inspect(getInspectedFields(this), { ...options, depth })}`;
  };
}

/**
 * Adds the methods of a WebIDL pair iterable. The iterators reflect changes made during iteration.
 * @param {Function} Class
 * @param {(instance: any) => [string, unknown][]} getPairs
 */
export function defineIterable({ prototype }, getPairs) {
  /** @param {(pair: [string, unknown]) => unknown} selectValue */
  const createIterator = (selectValue) =>
    /** @this {object} */
    function* () {
      for (let index = 0; index < getPairs(this).length; index++) yield selectValue(getPairs(this)[index]);
    };
  const entries = createIterator(([name, value]) => [name, value]);
  Object.assign(prototype, {
    entries,
    [Symbol.iterator]: entries,
    keys: createIterator(([name]) => name),
    values: createIterator(([, value]) => value),
    /** @type {(this: any, callback: Function, thisArg?: unknown) => void} */
    forEach(callback, thisArg) {
      if (typeof callback !== 'function') throw new TypeError('forEach needs a function');
      for (const [name, value] of this) callback.call(thisArg, value, name, this);
    },
  });
}

/**
 * Returns the interface name of `value`. Unlike `instanceof`, this loads no class and recognizes polyfills.
 * @param {any} value
 */
export const getToStringTag = (value) => value?.[Symbol.toStringTag];

/**
 * @param {unknown} value
 * @returns {value is Blob}
 */
export const isBlob = (value) => getToStringTag(value) === 'Blob' || getToStringTag(value) === 'File';

/**
 * @param {unknown} init
 * @returns {Record<string, any>}
 */
export function toDictionary(init) {
  if (init === undefined || init === null) return {};
  if (typeof init === 'object' || typeof init === 'function') return init;
  throw new TypeError('the options must be an object');
}

/**
 * @param {string} method
 * @param {number} actualCount
 * @param {number} requiredCount
 */
export function requireArguments(method, actualCount, requiredCount) {
  if (actualCount < requiredCount)
    throw new TypeError(`${method} needs ${requiredCount} arguments, but got ${actualCount}`);
}
