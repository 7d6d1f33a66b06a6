// The class of every `Buffer` instance. The `Buffer` function is only a factory for it.

import { isUint8Array } from '../../util/types.js';
import {
  createArgTypeError,
  createArgValueError,
  createNodeError,
  createOutOfRangeError,
} from '../errors.js';
import { getNonIndexKeys } from '../keys.js';
import { validateInteger, validateString } from '../validate.js';
import { encodeInto, getEncoding } from './encodings.js';
import { numberMethods } from './numbers.js';

export const MAX_LENGTH = Number.MAX_SAFE_INTEGER;

/** Exported by `node:buffer`, where a program may change it. */
export const settings = { INSPECT_MAX_BYTES: 50 };

/** The length from which comparing by words is faster, despite the cost of creating views. */
const WORD_COMPARISON_THRESHOLD = 256;

const { fill, indexOf, lastIndexOf, set } = Uint8Array.prototype;

/** @param {unknown} value @param {string} name @returns {asserts value is Uint8Array} */
export function validateBytes(value, name) {
  if (!isUint8Array(value)) throw createArgTypeError(name, ['Buffer', 'Uint8Array'], value);
}

/**
 * Returns a byte view of `view`, without copying.
 * @param {ArrayBufferView} view
 */
export function viewAsBytes(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/**
 * Returns a view from `start` to `end`, both clamped to the bounds of `bytes`.
 * @param {Uint8Array} bytes @param {number} start @param {number} end
 */
function viewRange(bytes, start, end) {
  const from = Math.min(Math.max(start, 0), bytes.length);
  const to = Math.min(Math.max(end, from), bytes.length);
  return to - from === bytes.length
    ? bytes
    : new Uint8Array(bytes.buffer, bytes.byteOffset + from, to - from);
}

/** @param {any} value */
function toInteger(value) {
  return Math.trunc(value) || 0;
}

/**
 * Returns the length of the common prefix of `a` and `b`, up to `length` and rounded down to a multiple of 8.
 * @param {Uint8Array} a @param {Uint8Array} b @param {number} length
 */
function countEqualWordBytes(a, b, length) {
  const left = new DataView(a.buffer, a.byteOffset, length);
  const right = new DataView(b.buffer, b.byteOffset, length);
  let offset = 0;
  while (
    offset + 8 <= length &&
    left.getInt32(offset) === right.getInt32(offset) &&
    left.getInt32(offset + 4) === right.getInt32(offset + 4)
  ) {
    offset += 8;
  }
  return offset;
}

/** @param {Uint8Array} a @param {Uint8Array} b */
export function compareBytes(a, b) {
  const commonLength = Math.min(a.length, b.length);
  for (
    let i = commonLength < WORD_COMPARISON_THRESHOLD ? 0 : countEqualWordBytes(a, b, commonLength);
    i < commonLength;
    i++
  ) {
    if (a[i] !== b[i]) return a[i] < b[i] ? -1 : 1;
  }
  return Math.sign(a.length - b.length);
}

/** @param {Uint8Array} bytes @param {number} byte @param {number} start @param {1 | -1} step */
function findByte(bytes, byte, start, step) {
  return (step === 1 ? indexOf : lastIndexOf).call(bytes, byte, start);
}

/**
 * Knuth-Morris-Pratt, so that repetitive input takes linear time too.
 * @param {Uint8Array} haystack @param {Uint8Array} needle
 * @param {number} start The first position at which `needle` may begin.
 * @param {1 | -1} step
 * @param {number} alignment The position must be a multiple of this.
 */
function findSequence(haystack, needle, start, step, alignment) {
  const last = needle.length - 1;
  const pattern = step === 1 ? needle : new Uint8Array(needle).reverse();
  const fallback = Array.of(0);
  /** @param {number} matched @param {number} byte */
  const advance = (matched, byte) => {
    while (matched > 0 && pattern[matched] !== byte) matched = fallback[matched - 1];
    return pattern[matched] === byte ? matched + 1 : 0;
  };
  for (let i = 1; i <= last; i++) fallback[i] = advance(fallback[i - 1], pattern[i]);

  let matched = 0;
  for (
    let i = step === 1 ? start : Math.min(start + last, haystack.length - 1);
    i >= 0 && i < haystack.length;
    i += step
  ) {
    if (matched === 0 && (i = findByte(haystack, pattern[0], i, step)) === -1) break;
    matched = advance(matched, haystack[i]);
    const position = step === 1 ? i - last : i;
    if (matched > last && position % alignment === 0) return position;
  }
  return -1;
}

/**
 * @param {Uint8Array} bytes
 * @param {unknown} value
 * @param {any} offset
 * @param {unknown} encoding
 * @param {1 | -1} step
 */
function findValue(bytes, value, offset, encoding, step) {
  if (typeof offset === 'string') [offset, encoding] = [undefined, offset];
  let start = Math.trunc(offset);
  if (Number.isNaN(start)) start = step === 1 ? 0 : bytes.length;
  if (start < 0) start += bytes.length;
  const clamped = Math.min(Math.max(start, 0), bytes.length);

  let needle;
  if (typeof value === 'number') needle = Uint8Array.of(value);
  else if (typeof value === 'string') needle = getEncoding(encoding).encode(value);
  else if (isUint8Array(value)) needle = value;
  else throw createArgTypeError('value', ['number', 'string', 'Buffer', 'Uint8Array'], value);

  if (needle.length === 0) return clamped;
  if (start < 0 && step === -1) return -1;
  if (needle.length === 1) return findByte(bytes, needle[0], clamped, step);
  const alignment = getEncoding(encoding).name === 'utf16le' ? 2 : 1;
  return findSequence(bytes, needle, clamped - (clamped % alignment), step, alignment);
}

/** @template {Uint8Array} T @param {T} bytes @param {number} size */
function swapByteOrder(bytes, size) {
  if (bytes.length % size !== 0) {
    throw createNodeError(
      RangeError,
      'ERR_INVALID_BUFFER_SIZE',
      `Buffer size must be a multiple of ${size * 8}-bits`,
    );
  }
  for (let unit = 0; unit < bytes.length; unit += size) {
    for (let i = unit, j = unit + size - 1; i < j; i++, j--) [bytes[i], bytes[j]] = [bytes[j], bytes[i]];
  }
  return bytes;
}

/**
 * Fills `target` with repeats of `pattern`, doubling the filled part each time.
 * @param {Uint8Array} target
 * @param {Uint8Array} pattern
 */
function repeatInto(target, pattern) {
  target.set(viewRange(pattern, 0, target.length));
  for (let filled = pattern.length; filled < target.length; filled *= 2) target.copyWithin(filled, 0, filled);
}

/** @extends {Uint8Array<ArrayBuffer>} */
export class Bytes extends Uint8Array {
  /** @param {unknown} [encoding] @param {number} [start] @param {number} [end] */
  toString(encoding, start = 0, end = this.length) {
    const bytes = viewRange(this, toInteger(start), toInteger(end));
    return bytes.length === 0 ? '' : getEncoding(encoding).decode(bytes);
  }

  toJSON() {
    return { type: 'Buffer', data: Array.from(this) };
  }

  /**
   * The encoding may be passed instead of `offset` or `length`.
   * @param {unknown} text
   * @param {any} [offset]
   * @param {any} [length]
   * @param {unknown} [encoding]
   */
  write(text, offset = 0, length = undefined, encoding = undefined) {
    if (typeof offset === 'string' && length === undefined) [offset, encoding] = [0, offset];
    else if (typeof length === 'string') [length, encoding] = [undefined, length];
    validateInteger(offset, 'offset', 0, this.length);
    if (length !== undefined) validateInteger(length, 'length', 0, this.length);
    validateString(text, 'string');
    return encodeInto(
      getEncoding(encoding || undefined),
      text,
      viewRange(this, offset, offset + (length ?? this.length)),
    );
  }

  /**
   * The encoding may be passed instead of `offset` or `end`.
   * @param {any} value
   * @param {any} [offset]
   * @param {any} [end]
   * @param {unknown} [encoding]
   */
  fill(value, offset = 0, end = this.length, encoding = undefined) {
    let pattern = ArrayBuffer.isView(value) ? viewAsBytes(value) : undefined;
    if (typeof value === 'string') {
      if (typeof offset === 'string') [offset, end, encoding] = [0, this.length, offset];
      else if (typeof end === 'string') [end, encoding] = [this.length, end];
      validateString(encoding ?? '', 'encoding');
      pattern = getEncoding(encoding || undefined).encode(value);
    }
    validateInteger(offset, 'offset', 0, MAX_LENGTH);
    validateInteger(end, 'end', 0, this.length);
    if (offset >= end) return this;
    if (pattern === undefined || value === '') fill.call(this, value, offset, end);
    else if (pattern.length === 0) throw createArgValueError('value', value);
    else repeatInto(viewRange(this, offset, end), pattern);
    return this;
  }

  /** @param {ArrayBufferView} target */
  copy(target, targetStart = 0, sourceStart = 0, sourceEnd = this.length) {
    if (!ArrayBuffer.isView(target)) throw createArgTypeError('target', ['Buffer', 'Uint8Array'], target);
    const offset = toInteger(targetStart);
    const start = toInteger(sourceStart);
    const end = toInteger(sourceEnd);
    if (offset < 0) throw createOutOfRangeError('targetStart', '>= 0', offset);
    if (start < 0 || start > this.length)
      throw createOutOfRangeError('sourceStart', `>= 0 && <= ${this.length}`, start);
    if (end < 0) throw createOutOfRangeError('sourceEnd', '>= 0', end);
    const source = viewRange(this, start, Math.min(end, start + target.byteLength - offset));
    if (source.length > 0) set.call(isUint8Array(target) ? target : viewAsBytes(target), source, offset);
    return source.length;
  }

  /** @param {unknown} other */
  equals(other) {
    validateBytes(other, 'otherBuffer');
    return this.length === other.length && compareBytes(this, other) === 0;
  }

  /** @param {Uint8Array} target */
  compare(target, targetStart = 0, targetEnd = target?.length, sourceStart = 0, sourceEnd = this.length) {
    validateBytes(target, 'target');
    validateInteger(targetStart, 'targetStart', 0, MAX_LENGTH);
    validateInteger(targetEnd, 'targetEnd', 0, target.length);
    validateInteger(sourceStart, 'sourceStart', 0, MAX_LENGTH);
    validateInteger(sourceEnd, 'sourceEnd', 0, this.length);
    return compareBytes(viewRange(this, sourceStart, sourceEnd), viewRange(target, targetStart, targetEnd));
  }

  /** @param {unknown} value @param {unknown} [offset] @param {unknown} [encoding] */
  indexOf(value, offset, encoding) {
    return findValue(this, value, offset, encoding, 1);
  }

  /** @param {unknown} value @param {unknown} [offset] @param {unknown} [encoding] */
  lastIndexOf(value, offset, encoding) {
    return findValue(this, value, offset, encoding, -1);
  }

  /** @param {unknown} value @param {unknown} [offset] @param {unknown} [encoding] */
  includes(value, offset, encoding) {
    return findValue(this, value, offset, encoding, 1) !== -1;
  }

  /**
   * Shares memory, unlike a typed array's `slice`.
   * @param {number} [start]
   * @param {number} [end]
   */
  slice(start, end) {
    return this.subarray(start, end);
  }

  swap16() {
    return swapByteOrder(this, 2);
  }

  swap32() {
    return swapByteOrder(this, 4);
  }

  swap64() {
    return swapByteOrder(this, 8);
  }

  /** @param {number} [_depth] @param {object} [options] @param {Function} [inspect] */
  inspect(_depth, options, inspect) {
    const shown = viewRange(this, 0, settings.INSPECT_MAX_BYTES);
    const rest = this.length - shown.length;
    const digits = shown.toHex().replace(/..(?!$)/g, '$& ');
    const parts = [rest > 0 ? `${digits} ... ${rest} more byte${rest > 1 ? 's' : ''}` : digits];
    for (const key of inspect ? getNonIndexKeys(this) : []) {
      parts.push(
        `${String(key)}: ${inspect?.(Reflect.get(this, key), { ...options, breakLength: Infinity })}`,
      );
    }
    return `<${this.constructor.name} ${parts.filter(Boolean).join(', ')}>`;
  }
}

const prototype = /** @type {any} */ (Bytes.prototype);

// Packages copy these methods with `for...in`, which skips a class's methods.
for (const name of Object.getOwnPropertyNames(prototype)) {
  Object.defineProperty(prototype, name, { enumerable: name !== 'constructor' });
}

Object.assign(prototype, numberMethods, {
  toLocaleString: prototype.toString,
  [Symbol.for('nodejs.util.inspect.custom')]: prototype.inspect,
});

// Undocumented, but serializers and HTTP clients call them for speed.
for (const name of ['ascii', 'base64', 'base64url', 'latin1', 'hex', 'ucs2', 'utf8']) {
  const encoding = getEncoding(name);
  prototype[`${name}Slice`] = /** @this {Uint8Array} */ function (start = 0, end = this.length) {
    return encoding.decode(viewRange(this, start, end));
  };
  prototype[`${name}Write`] = /** @this {Uint8Array} @param {string} text */ function (
    text,
    offset = 0,
    length = Infinity,
  ) {
    return encodeInto(encoding, text, viewRange(this, offset, offset + length));
  };
}
