// `node:buffer`: the `Buffer` constructors and static functions. There is no pool: every buffer has its own
// zeroed memory, even from `allocUnsafe`.

import { core } from 'ext:core/mod.js';
import { load } from '../core/lazy.js';
import {
  Bytes,
  viewAsBytes,
  compareBytes,
  MAX_LENGTH,
  settings,
  validateBytes,
} from './internal/buffer/bytes.js';
import { findEncoding, getEncoding } from './internal/buffer/encodings.js';
import { createOutOfBoundsError } from './internal/buffer/numbers.js';
import { createArgTypeError, createNodeError } from './internal/errors.js';
import { defineLazyExports } from './internal/lazy-exports.js';
import { validateArray, validateInteger, validateNumber } from './internal/validate.js';

/** V8's limit on 64-bit platforms. */
const MAX_STRING_LENGTH = 2 ** 29 - 24;

/** @param {number} size @param {unknown} [fill] @param {string} [encoding] */
function alloc(size, fill, encoding) {
  validateNumber(size, 'size', 0, MAX_LENGTH);
  const bytes = new Bytes(size);
  return fill === undefined || fill === 0 || size === 0 ? bytes : bytes.fill(fill, 0, bytes.length, encoding);
}

/** @param {ArrayBuffer} buffer @param {any} offset @param {any} length */
function createView(buffer, offset, length) {
  const start = Number(offset) || 0;
  const availableLength = buffer.byteLength - start;
  if (availableLength < 0) throw createOutOfBoundsError('offset');
  if (length > availableLength) throw createOutOfBoundsError('length');
  return new Bytes(buffer, start, length === undefined ? undefined : Math.max(Number(length) || 0, 0));
}

/** @param {any} value @param {any} [encodingOrOffset] @param {number} [length] @returns {Bytes} */
function from(value, encodingOrOffset, length) {
  if (typeof value === 'string') {
    const encoding = getEncoding((typeof encodingOrOffset === 'string' && encodingOrOffset) || undefined);
    const bytes = encoding.encode(value);
    return new Bytes(bytes.buffer, bytes.byteOffset, bytes.length);
  }
  if (typeof value === 'object' && value !== null) {
    if (core.isAnyArrayBuffer(value)) return createView(value, encodingOrOffset, length);
    const inner = value.valueOf?.() ?? value;
    if (inner !== value && (typeof inner === 'string' || typeof inner === 'object')) {
      return from(inner, encodingOrOffset, length);
    }
    if (value.length !== undefined || core.isAnyArrayBuffer(value.buffer)) {
      const bytes = new Bytes(typeof value.length === 'number' && value.length > 0 ? value.length : 0);
      if (bytes.length > 0) bytes.set(value);
      return bytes;
    }
    if (value.type === 'Buffer' && Array.isArray(value.data)) return new Bytes(value.data);
    const text = value[Symbol.toPrimitive]?.('string');
    if (typeof text === 'string') return from(text, encodingOrOffset);
  }
  throw createArgTypeError(
    'first argument',
    ['string', 'Buffer', 'ArrayBuffer', 'Array', 'Array-like Object'],
    value,
  );
}

/** @param {any} view @param {number} [offset] @param {number} [length] */
function copyBytesFrom(view, offset = 0, length = undefined) {
  if (!core.isTypedArray(view)) throw createArgTypeError('view', ['TypedArray'], view);
  validateInteger(offset, 'offset', 0);
  if (length !== undefined) validateInteger(length, 'length', 0);
  return new Bytes(viewAsBytes(view.subarray(offset, offset + (length ?? view.length))));
}

/** @param {Uint8Array[]} list @param {number} [length] */
function concat(list, length) {
  validateArray(list, 'list');
  if (list.length === 0) return new Bytes(0);
  if (length !== undefined) validateInteger(length, 'length', 0, MAX_LENGTH);
  for (const [index, part] of list.entries()) validateBytes(part, `list[${index}]`);
  const joined = new Bytes(length ?? list.reduce((total, part) => total + part.length, 0));
  let offset = 0;
  for (const part of list) offset += Bytes.prototype.copy.call(part, joined, offset);
  return joined;
}

/** @param {any} value @param {string} [encoding] @returns {number} */
function byteLength(value, encoding) {
  if (typeof value === 'string') return (findEncoding(encoding) ?? getEncoding()).byteLength(value);
  if (ArrayBuffer.isView(value) || core.isAnyArrayBuffer(value)) return value.byteLength;
  throw createArgTypeError('string', ['string', 'Buffer', 'ArrayBuffer'], value);
}

/** @param {unknown} a @param {unknown} b */
function compare(a, b) {
  validateBytes(a, 'buf1');
  validateBytes(b, 'buf2');
  return compareBytes(a, b);
}

/**
 * The deprecated constructor, which old packages call with or without `new`.
 * @type {any}
 */
export const Buffer = function Buffer(
  /** @type {any} */ value,
  /** @type {any} */ encodingOrOffset,
  /** @type {any} */ length,
) {
  if (typeof value !== 'number') return from(value, encodingOrOffset, length);
  if (typeof encodingOrOffset === 'string') throw createArgTypeError('string', 'string', value);
  return alloc(value);
};

Buffer.prototype = Bytes.prototype;
Buffer.prototype.constructor = Buffer;
Object.setPrototypeOf(Buffer, Uint8Array);
Object.defineProperty(Buffer, Symbol.species, { value: Bytes, configurable: true });
Object.assign(Buffer, {
  poolSize: 65536,
  from,
  copyBytesFrom,
  of: (/** @type {number[]} */ ...items) => new Bytes(items),
  alloc,
  allocUnsafe: (/** @type {number} */ size) => alloc(size),
  allocUnsafeSlow: (/** @type {number} */ size) => alloc(size),
  isBuffer: (/** @type {unknown} */ value) => value instanceof Buffer,
  isEncoding: (/** @type {unknown} */ name) => typeof name === 'string' && findEncoding(name) !== undefined,
  compare,
  concat,
  byteLength,
});

/** @param {any} input */
function toInputBytes(input) {
  if (core.isTypedArray(input)) return viewAsBytes(input);
  if (core.isAnyArrayBuffer(input)) return new Uint8Array(input);
  throw createArgTypeError('input', ['ArrayBuffer', 'Buffer', 'TypedArray'], input);
}

/**
 * Only valid UTF-8 survives a round trip.
 * @param {unknown} input
 */
function isUtf8(input) {
  const bytes = toInputBytes(input);
  const utf8 = getEncoding();
  return compareBytes(bytes, utf8.encode(utf8.decode(bytes))) === 0;
}

/** @param {unknown} input */
function isAscii(input) {
  return toInputBytes(input).every((byte) => byte < 0x80);
}

/**
 * The text encodings, each with a pattern for the characters that it cannot represent.
 * @type {Record<string, RegExp | null>}
 */
const UNREPRESENTABLE_PATTERNS = {
  utf8: null,
  utf16le: null,
  latin1: /[\u0100-\u{10ffff}]/gu,
  ascii: /\P{ASCII}/gu,
};

/** @param {unknown} source @param {string} fromName @param {string} toName */
function transcode(source, fromName, toName) {
  validateBytes(source, 'source');
  const [input, output] = [fromName, toName].map((name) => {
    const encoding = findEncoding(name);
    if (encoding && encoding.name in UNREPRESENTABLE_PATTERNS) return encoding;
    const code = 'U_ILLEGAL_ARGUMENT_ERROR';
    throw createNodeError(Error, code, `Unable to transcode Buffer [${code}]`, { errno: 1 });
  });
  const text = input.decode(source);
  const unrepresentable = UNREPRESENTABLE_PATTERNS[output.name];
  return from(unrepresentable ? text.replace(unrepresentable, '?') : text, output.name);
}

/** @param {unknown} url @returns {Blob | undefined} */
function resolveObjectURL(url) {
  return URL.canParse(`${url}`)
    ? (load('ext:deno_web/09_file.js').blobFromObjectUrl(`${url}`) ?? undefined)
    : undefined;
}

export default defineLazyExports(
  Object.assign(settings, {
    Buffer,
    transcode,
    isUtf8,
    isAscii,
    resolveObjectURL,
    kMaxLength: MAX_LENGTH,
    kStringMaxLength: MAX_STRING_LENGTH,
    constants: Object.freeze({ MAX_LENGTH, MAX_STRING_LENGTH }),
  }),
  ['atob', 'btoa', 'Blob', 'File'],
);
