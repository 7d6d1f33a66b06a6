// The comparisons behind `assert.deepEqual`, `deepStrictEqual` and `partialDeepStrictEqual`.

import { core } from 'ext:core/mod.js';
import { getTypedArrayName } from '../util/types.js';
import { isEnumerable, getNonIndexKeys, getOwnKeys } from './keys.js';
import { isObject } from './validate.js';

/** @typedef {'loose' | 'strict' | 'partial'} Mode */
/** @typedef {(comparison: Comparison, actual: any, expected: any) => boolean} Comparer */

/** @param {unknown} value */
const getTag = (value) => Object.prototype.toString.call(value);

/** @param {ArrayBuffer | ArrayBufferView} value */
function viewAsBytes(value) {
  return ArrayBuffer.isView(value)
    ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
    : new Uint8Array(value);
}

/** @param {(value: any) => unknown} read @returns {Comparer} */
function compareBy(read) {
  return (_comparison, actual, expected) => Object.is(read(actual), read(expected));
}

/** @type {Comparer} */
function areListsEqual(comparison, actual, expected) {
  if (comparison.mode === 'partial') {
    let next = 0;
    // `every` skips the holes of `expected`.
    return expected.every((/** @type {unknown} */ item) => {
      while (next < actual.length) if (comparison.equal(actual[next++], item)) return true;
      return false;
    });
  }
  if (actual.length !== expected.length) return false;
  if (core.isTypedArray(actual)) {
    const same = comparison.mode === 'loose' ? isLooselyEqual : Object.is;
    for (let i = 0; i < actual.length; i++) if (!same(actual[i], expected[i])) return false;
    return true;
  }
  let unmatched = expected.reduce((/** @type {number} */ count) => count + 1, 0);
  const sameItem = (/** @type {unknown} */ item, /** @type {number} */ i) =>
    unmatched-- > 0 && Object.hasOwn(expected, i) && comparison.equal(item, expected[i]);
  return actual.every(sameItem) && unmatched === 0;
}

/**
 * Matches the entries of two maps, or of two sets, whose entries are `[value, value]`.
 * @type {Comparer}
 */
function areCollectionsEqual(comparison, actual, expected) {
  if (comparison.mode === 'partial' ? actual.size < expected.size : actual.size !== expected.size)
    return false;
  const isMap = core.isMap(actual);
  const unmatchedEntries = new Map(actual.entries());
  /** @param {unknown} candidate @param {unknown} key @param {unknown} value */
  const consumeMatch = (candidate, key, value) =>
    comparison.equal(candidate, key) &&
    (!isMap || comparison.equal(unmatchedEntries.get(candidate), value)) &&
    unmatchedEntries.delete(candidate);
  const remainingEntries = [...expected.entries()].filter(
    ([key, value]) => !(unmatchedEntries.has(key) && consumeMatch(key, key, value)),
  );
  return remainingEntries.every(([key, value]) =>
    unmatchedEntries.keys().some((candidate) => consumeMatch(candidate, key, value)),
  );
}

/** @type {Comparer} */
function areErrorsEqual(comparison, actual, expected) {
  const isIgnored = (/** @type {string} */ key) =>
    comparison.mode === 'partial' && (expected[key] === undefined || expected[key] === '');
  if (!isIgnored('cause') && Object.hasOwn(actual, 'cause') !== Object.hasOwn(expected, 'cause'))
    return false;
  return ['message', 'name', 'cause', 'errors'].every(
    (key) => isIgnored(key) || comparison.equal(actual[key], expected[key]),
  );
}

/**
 * The type test and the comparison of internal state for each kind of object.
 * @type {[(value: any) => boolean, Comparer][]}
 */
const KINDS = [
  [Array.isArray, areListsEqual],
  [
    core.isTypedArray,
    (comparison, a, b) => getTypedArrayName(a) === getTypedArrayName(b) && areListsEqual(comparison, a, b),
  ],
  [
    (value) => core.isAnyArrayBuffer(value) || core.isDataView(value),
    (comparison, a, b) => areListsEqual(comparison, viewAsBytes(a), viewAsBytes(b)),
  ],
  [core.isMap, areCollectionsEqual],
  [core.isSet, areCollectionsEqual],
  [core.isDate, compareBy((date) => Date.prototype.getTime.call(date))],
  [core.isRegExp, compareBy(({ source, flags, lastIndex }) => `${source}/${flags}/${lastIndex}`)],
  [(value) => core.isNativeError(value) || value instanceof Error, areErrorsEqual],
  [core.isBoxedPrimitive, compareBy((box) => box.valueOf())],
  [(value) => core.isWeakMap(value) || core.isWeakSet(value) || core.isPromise(value), () => false],
];

/** These Web classes keep their state under private symbols, so their string forms are compared instead. */
const COMPARED_AS_TEXT = ['[object URL]', '[object URLSearchParams]'];

class Comparison {
  /**
   * Maps each object under comparison to those it is being compared with. A repeated pair is a cycle.
   * @type {Map<object, Set<object>>}
   */
  #inProgress = new Map();

  /** @param {Mode} mode @param {boolean} skipPrototype */
  constructor(mode, skipPrototype) {
    this.mode = mode;
    this.checksPrototype = mode === 'strict' && !skipPrototype;
  }

  /** @param {unknown} actual @param {unknown} expected @returns {boolean} */
  equal(actual, expected) {
    if (Object.is(actual, expected)) return true;
    if (!isObject(actual) || !isObject(expected)) {
      return (
        this.mode === 'loose' && !isObject(actual) && !isObject(expected) && isLooselyEqual(actual, expected)
      );
    }
    const counterparts = this.#inProgress.get(actual) ?? new Set();
    if (counterparts.has(expected)) return true;
    this.#inProgress.set(actual, counterparts.add(expected));
    const result = this.#areObjectsEqual(actual, expected);
    counterparts.delete(expected);
    if (counterparts.size === 0) this.#inProgress.delete(actual);
    return result;
  }

  /** @param {any} actual @param {any} expected */
  #areObjectsEqual(actual, expected) {
    if (this.checksPrototype && !haveSameClass(actual, expected)) return false;
    const tag = getTag(actual);
    if (tag !== getTag(expected)) return false;
    if (COMPARED_AS_TEXT.includes(tag)) return String(actual) === String(expected);
    const [kind, expectedKind] = [actual, expected].map((value) => KINDS.find(([test]) => test(value)));
    if (kind !== expectedKind || (kind && !kind[1](this, actual, expected))) return false;

    const keys = this.#getKeys(expected);
    if (this.mode !== 'partial' && keys.length !== this.#getKeys(actual).length) return false;
    return keys.every((key) => isEnumerable(actual, key) && this.equal(actual[key], expected[key]));
  }

  /** @param {object} object */
  #getKeys(object) {
    const keys =
      Array.isArray(object) || core.isTypedArray(object) ? getNonIndexKeys(object) : getOwnKeys(object);
    return this.mode === 'loose' ? keys.filter((key) => typeof key === 'string') : keys;
  }
}

/** @param {object} a @param {object} b */
function haveSameClass(a, b) {
  if (Object.getPrototypeOf(a) === Object.getPrototypeOf(b)) return true;
  return a.constructor !== undefined && a.constructor === b.constructor && !Object.hasOwn(a, 'constructor');
}

/**
 * `==`, except that `NaN` equals itself.
 * @param {unknown} a
 * @param {unknown} b
 */
export function isLooselyEqual(a, b) {
  // oxlint-disable-next-line eqeqeq -- coercion is what the legacy assertions are defined by
  return a == b || Object.is(a, b);
}

/**
 * In the partial mode, `actual` may hold more than `expected`.
 * @param {Mode} mode
 * @param {unknown} actual
 * @param {unknown} expected
 */
export function deepEqual(mode, actual, expected, skipPrototype = false) {
  return new Comparison(mode, skipPrototype).equal(actual, expected);
}
