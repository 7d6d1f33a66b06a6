// The random functions of `node:crypto`.

import { core } from 'ext:core/mod.js';
import { setImmediate } from '../../../core/timers.js';
import { fillRandom, generateUuid } from '../../../shared/crypto/entropy.js';
import { Buffer } from '../../buffer.js';
import { toBytes } from '../binary.js';
import { createArgTypeError, createOutOfRangeError } from '../errors.js';
import { validateFunction, validateNumber } from '../validate.js';

const MAX_SIZE = 2 ** 31 - 1;
const INT_RANGE = 2 ** 48;

/**
 * Returns `value`, or passes it to the callback if there is one.
 * @param {unknown} value
 * @param {unknown} callback
 */
export function returnOrCallBack(value, callback) {
  if (callback === undefined) return value;
  validateFunction(callback, 'callback');
  return void setImmediate(/** @type {Function} */ (callback), null, value);
}

/** @param {number} size @param {Function} [callback] */
export function randomBytes(size, callback) {
  validateNumber(size, 'size', 0, MAX_SIZE);
  return returnOrCallBack(fillRandom(Buffer.alloc(size)), callback);
}

/** @param {any} buffer @param {number} [offset] @param {number} [size] Counts elements, as `offset` does. */
export function randomFillSync(buffer, offset = 0, size = undefined) {
  if (!ArrayBuffer.isView(buffer) && !core.isAnyArrayBuffer(buffer)) {
    throw createArgTypeError('buf', ['ArrayBuffer', 'ArrayBufferView'], buffer);
  }
  const bytes = toBytes(buffer, 'buf');
  const width = buffer.BYTES_PER_ELEMENT ?? 1;
  validateNumber(offset, 'offset', 0, bytes.length / width);
  if (size !== undefined) validateNumber(size, 'size', 0, bytes.length / width - offset);
  fillRandom(bytes.subarray(offset * width, size === undefined ? undefined : (offset + size) * width));
  return buffer;
}

/** @param {unknown} buffer @param {any[]} rest An optional offset and size, and then a callback. */
export function randomFill(buffer, ...rest) {
  const callback = rest.pop();
  validateFunction(callback, 'callback');
  returnOrCallBack(randomFillSync(buffer, rest[0], rest[1]), callback);
}

/** @param {any[]} args An optional minimum, a maximum, and an optional callback. */
export function randomInt(...args) {
  const [min, max, callback] = args[1] === undefined || typeof args[1] === 'function' ? [0, ...args] : args;
  if (!Number.isSafeInteger(min)) throw createArgTypeError('min', 'a safe integer', min);
  if (!Number.isSafeInteger(max)) throw createArgTypeError('max', 'a safe integer', max);
  if (max <= min) throw createOutOfRangeError('max', `greater than the value of "min" (${min})`, max);
  const range = max - min;
  if (range >= INT_RANGE) throw createOutOfRangeError('max - min', `<= ${INT_RANGE - 1}`, range);
  // Rejection sampling: values from the last, partial multiple of `range` would bias the result.
  const limit = INT_RANGE - (INT_RANGE % range);
  for (;;) {
    const sample = fillRandom(Buffer.alloc(6)).readUIntBE(0, 6);
    if (sample < limit) return returnOrCallBack(min + (sample % range), callback);
  }
}

export const randomUUID = () => generateUuid(4);

export const randomUUIDv7 = () => generateUuid(7, Date.now().toString(16).padStart(12, '0'));
