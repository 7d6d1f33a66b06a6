// Converts string or binary arguments to bytes, and bytes to string or `Buffer` results.

import { core } from 'ext:core/mod.js';
import { Buffer } from '../buffer.js';
import { viewAsBytes } from './buffer/bytes.js';
import { findEncoding } from './buffer/encodings.js';
import { createArgTypeError } from './errors.js';

/**
 * @param {any} value @param {string} name @param {string} [encoding] The encoding of `value`, if that is a
 *   string.
 * @returns {Uint8Array}
 */
export function toBytes(value, name, encoding) {
  if (typeof value === 'string') return findEncoding(encoding)?.encode(value) ?? core.encode(value);
  if (ArrayBuffer.isView(value)) return viewAsBytes(value);
  if (core.isAnyArrayBuffer(value)) return new Uint8Array(value);
  throw createArgTypeError(name, ['string', 'ArrayBuffer', 'Buffer', 'TypedArray', 'DataView'], value);
}

/**
 * Returns a `Buffer` that shares the memory of `bytes`.
 * @param {Uint8Array} bytes
 * @returns {any}
 */
export function toBuffer(bytes) {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/**
 * Returns `bytes` as a string if `encoding` names an encoding, and otherwise as a `Buffer`.
 * @param {Uint8Array} bytes @param {unknown} encoding
 */
export function encodeOutput(bytes, encoding) {
  return (encoding ? findEncoding(encoding)?.decode(bytes) : undefined) ?? toBuffer(bytes);
}
