// Argument checks that throw what Node throws. `name` is the argument's name, or a dotted path for an option.

import { createArgTypeError, createArgValueError, createOutOfRangeError } from './errors.js';

/** @param {unknown} value @returns {value is object} */
export const isObject = (value) => typeof value === 'object' && value !== null;

/** @param {unknown} value @param {string} name @returns {asserts value is string} */
export function validateString(value, name) {
  if (typeof value !== 'string') throw createArgTypeError(name, 'string', value);
}

/** @param {unknown} value @param {string} name @returns {asserts value is boolean} */
export function validateBoolean(value, name) {
  if (typeof value !== 'boolean') throw createArgTypeError(name, 'boolean', value);
}

/** @param {unknown} value @param {string} name @returns {asserts value is Function} */
export function validateFunction(value, name) {
  if (typeof value !== 'function') throw createArgTypeError(name, 'Function', value);
}

/**
 * Also rejects `null`, arrays and functions.
 * @param {unknown} value
 * @param {string} name
 */
export function validateObject(value, name) {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw createArgTypeError(name, 'Object', value);
}

/** @param {unknown} value @param {string} name @returns {asserts value is any[]} */
export function validateArray(value, name) {
  if (!Array.isArray(value)) throw createArgTypeError(name, 'Array', value);
}

/**
 * `NaN` is valid only if there is no `min` or `max`.
 * @param {unknown} value @param {string} name @param {number} [min] @param {number} [max]
 * @returns {asserts value is number}
 */
export function validateNumber(value, name, min, max) {
  if (typeof value !== 'number') throw createArgTypeError(name, 'number', value);
  if ((min === undefined || value >= min) && (max === undefined || value <= max)) return;
  const bounds = [min !== undefined && `>= ${min}`, max !== undefined && `<= ${max}`];
  throw createOutOfRangeError(name, bounds.filter(Boolean).join(' && '), value);
}

/**
 * @param {unknown} value @param {string} name @param {number} [min] @param {number} [max]
 * @returns {asserts value is number}
 */
export function validateInteger(value, name, min = Number.MIN_SAFE_INTEGER, max = Number.MAX_SAFE_INTEGER) {
  if (typeof value === 'number' && !Number.isInteger(value))
    throw createOutOfRangeError(name, 'an integer', value);
  validateNumber(value, name, min, max);
}

/** @param {unknown} value @param {string} name @param {readonly unknown[]} choices */
export function validateOneOf(value, name, choices) {
  if (choices.includes(value)) return;
  const shown = choices.map((choice) => (typeof choice === 'string' ? `'${choice}'` : String(choice)));
  throw createArgValueError(name, value, `must be one of: ${shown.join(', ')}`);
}

/**
 * Accepts a `Buffer`, typed array or `DataView`.
 * @param {unknown} value
 * @param {string} name
 * @returns {asserts value is ArrayBufferView}
 */
export function validateBufferView(value, name) {
  if (!ArrayBuffer.isView(value)) throw createArgTypeError(name, ['Buffer', 'TypedArray', 'DataView'], value);
}

/**
 * Accepts `undefined`, and signals from polyfills.
 * @param {unknown} signal
 * @param {string} name
 */
export function validateAbortSignal(signal, name) {
  if (signal === undefined || (typeof signal === 'object' && signal !== null && 'aborted' in signal)) return;
  throw createArgTypeError(name, 'AbortSignal', signal);
}
