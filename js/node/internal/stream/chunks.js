// Chunk conversion, and high-water marks.

import buffer from '../../buffer.js';
import { createArgTypeError, createArgValueError, createUnknownEncodingError } from '../errors.js';
import { validateInteger } from '../validate.js';

/** @type {any} */
export const Buffer = buffer.Buffer;

const defaultMarks = { objects: 16, bytes: 64 * 1024 };

/** @param {boolean} objectMode */
export function getDefaultHighWaterMark(objectMode) {
  return defaultMarks[objectMode ? 'objects' : 'bytes'];
}

/** @param {boolean} objectMode @param {number} value */
export function setDefaultHighWaterMark(objectMode, value) {
  validateInteger(value, 'value', 0);
  defaultMarks[objectMode ? 'objects' : 'bytes'] = value;
}

/** Returns a `Buffer` that shares the memory of `view`. @param {unknown} view */
export function asBuffer(view) {
  if (view instanceof Buffer) return view;
  if (ArrayBuffer.isView(view)) return Buffer.from(view.buffer, view.byteOffset, view.byteLength);
  throw createArgTypeError('chunk', ['string', 'Buffer', 'TypedArray', 'DataView'], view);
}

/** @param {any} encoding @returns {string} */
export function checkEncoding(encoding) {
  if (!Buffer.isEncoding(encoding)) throw createUnknownEncodingError(encoding);
  return encoding;
}

/**
 * @param {any} options @param {string} name The name of the option that holds the high-water mark. @param
 *   {boolean} objectMode
 * @returns {number}
 */
export function getHighWaterMark(options, name, objectMode) {
  const mark = options[name] ?? getDefaultHighWaterMark(objectMode);
  if (!Number.isInteger(mark) || mark < 0) throw createArgValueError(`options.${name}`, mark);
  return mark;
}
