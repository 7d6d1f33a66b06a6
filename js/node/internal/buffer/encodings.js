// Node's character encodings.

import { core } from 'ext:core/mod.js';
import { op_encoding_decode_utf8, op_encoding_encode_into } from 'ext:core/ops';
import { parseBase64 } from '../../../shared/base64.js';
import { createUnknownEncodingError } from '../errors.js';

/**
 * @typedef {object} Encoding
 * @property {string} name The canonical name.
 * @property {(text: string) => Uint8Array<ArrayBuffer>} encode
 * @property {(bytes: Uint8Array) => string} decode
 * @property {(text: string) => number} byteLength
 */

/** The maximum number of code units to pass as the arguments of one call. */
const UNITS_PER_CALL = 4096;

/** Receives the counts of code units read and bytes written. */
const utf8Progress = new Uint32Array(2);

/**
 * @param {string} text
 * @param {Uint8ArrayConstructor | Uint16ArrayConstructor} Units
 */
function encodeCodeUnits(text, Units) {
  const units = new Units(text.length);
  for (let i = 0; i < text.length; i++) units[i] = text.charCodeAt(i);
  return new Uint8Array(units.buffer);
}

/**
 * Keeps lone surrogates, which a `TextDecoder` would replace.
 * @param {Uint8Array} bytes
 */
function decodeUtf16(bytes) {
  const units = new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >>> 1);
  let text = '';
  for (let i = 0; i < units.length; i += UNITS_PER_CALL) {
    text += Reflect.apply(String.fromCharCode, null, units.subarray(i, i + UNITS_PER_CALL));
  }
  return text;
}

/**
 * Node stops at the first pair that is not hexadecimal.
 * @param {string} text
 */
function parseHex(text) {
  const invalidIndex = text.search(/[^\da-f]/i);
  return Uint8Array.fromHex(text.slice(0, (invalidIndex === -1 ? text.length : invalidIndex) & ~1));
}

/** @type {Encoding} */
const utf8 = {
  name: 'utf8',
  encode: core.encode,
  decode: (bytes) => op_encoding_decode_utf8(bytes, /* keep a byte-order mark */ true),
  byteLength: core.byteLength,
};

/** @type {Encoding} */
const utf16le = {
  name: 'utf16le',
  encode: (text) => encodeCodeUnits(text, Uint16Array),
  decode: decodeUtf16,
  byteLength: (text) => text.length * 2,
};

/** @type {Encoding} */
const latin1 = {
  name: 'latin1',
  encode: (text) => encodeCodeUnits(text, Uint8Array),
  decode: core.encodeBinaryString,
  byteLength: (text) => text.length,
};

/** @type {Encoding} */
const ascii = {
  ...latin1,
  name: 'ascii',
  decode: (bytes) => latin1.decode(bytes.map((byte) => byte & 0x7f)),
};

/** @type {Encoding} */
const base64 = {
  name: 'base64',
  encode: parseBase64,
  decode: (bytes) => bytes.toBase64(),
  byteLength: (text) =>
    Math.floor(((text.length - (text.endsWith('==') ? 2 : Number(text.endsWith('=')))) * 3) / 4),
};

/** @type {Encoding} */
const base64url = {
  ...base64,
  name: 'base64url',
  decode: (bytes) => bytes.toBase64({ alphabet: 'base64url', omitPadding: true }),
};

/** @type {Encoding} */
const hex = {
  name: 'hex',
  encode: parseHex,
  decode: (bytes) => bytes.toHex(),
  byteLength: (text) => text.length >>> 1,
};

const ALIASES = { 'utf-8': utf8, 'utf-16le': utf16le, ucs2: utf16le, 'ucs-2': utf16le, binary: latin1 };
const ENCODINGS_BY_NAME = new Map(
  Object.entries({ utf8, utf16le, latin1, ascii, base64, base64url, hex, ...ALIASES }),
);

/**
 * Returns the encoding with the case-insensitive name or alias `name`. The default is UTF-8.
 * @param {unknown} [name]
 */
export function findEncoding(name) {
  return name === undefined ? utf8 : ENCODINGS_BY_NAME.get(String(name).toLowerCase());
}

/**
 * Like `findEncoding`, but an unknown name throws.
 * @param {unknown} [name]
 */
export function getEncoding(name) {
  const encoding = findEncoding(name);
  if (encoding === undefined) throw createUnknownEncodingError(name);
  return encoding;
}

/**
 * Writes as many complete characters of `text` as fit in `target`, and returns the byte count.
 * @param {Encoding} encoding @param {string} text @param {Uint8Array} target
 */
export function encodeInto(encoding, text, target) {
  if (encoding === utf8) {
    op_encoding_encode_into(text, target, utf8Progress);
    return utf8Progress[1];
  }
  const capacity = encoding === utf16le ? target.length - (target.length % 2) : target.length;
  const bytes = encoding.encode(text).subarray(0, capacity);
  target.set(bytes);
  return bytes.length;
}
