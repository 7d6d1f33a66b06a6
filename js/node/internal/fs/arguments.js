// Validates the arguments that file operations share, and converts them to the form that Rust expects.

import { load } from '../../../core/lazy.js';
import { createArgTypeError, createArgValueError } from '../errors.js';
import { validateAbortSignal, validateBoolean, validateInteger } from '../validate.js';
import { constants } from './constants.js';

const { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_SYNC } = constants;

/** The key of a `FileHandle`'s descriptor. */
export const DESCRIPTOR = /** @type {any} */ (Symbol('descriptor'));

/** The promises that a `FileHandle` waits for before it closes its descriptor. */
export const PENDING_WORK = /** @type {any} */ (Symbol('pending work'));

/**
 * Precedes each non-ASCII byte of a path that is not UTF-8. The byte follows as the character with that code.
 * `ops/src/fs/path_encoding.rs` implements the Rust side.
 */
const ESCAPE = '\0';

/**
 * Validates `value`, and returns the path in the encoding that Rust expects.
 * @param {any} value
 * @param {string} [name]
 * @returns {string}
 */
export function toPath(value, name = 'path') {
  let path = value;
  if (value instanceof Uint8Array) path = Buffer.from(value).toString();
  else if (value?.href && value.protocol) path = load('node/internal/url/file.js').fileURLToPath(value);
  if (typeof path !== 'string') throw createArgTypeError(name, ['string', 'Buffer', 'URL'], value);
  if (path.includes('\0')) {
    throw createArgValueError(name, value, 'must be a string, Uint8Array, or URL without null bytes');
  }
  if (!(value instanceof Uint8Array) || !path.includes('\ufffd')) return path;
  const latin1 = Buffer.from(value).toString('latin1');
  return latin1.replace(/[\x80-\xff]/g, (/** @type {string} */ byte) => ESCAPE + byte);
}

/**
 * The inverse of `toPath`: a Buffer if `path` has escapes.
 * @param {string} path
 * @returns {string | Uint8Array}
 */
export function toArgument(path) {
  if (!path.includes(ESCAPE)) return path;
  const [start, ...escaped] = path.split(ESCAPE);
  const rest = escaped.flatMap((part) => [Buffer.from(part[0], 'latin1'), Buffer.from(part.slice(1))]);
  return Buffer.concat([Buffer.from(start), ...rest]);
}

/** @param {unknown} value */
export function toFd(value) {
  validateInteger(value, 'fd', 0, 2 ** 31 - 1);
  return value;
}

/**
 * Returns the descriptor if `file` is a descriptor or a `FileHandle`.
 * @param {any} file
 * @returns {number | undefined}
 */
export function getDescriptor(file) {
  const fd = file?.[DESCRIPTOR] ?? file;
  return typeof fd === 'number' ? fd : undefined;
}

/** @param {any} value @param {number} [fallback] */
export function toMode(value, fallback) {
  if (typeof value === 'string' && !/^[0-7]+$/.test(value)) {
    throw createArgValueError('mode', value, 'must be a 32-bit unsigned integer or an octal string');
  }
  const mode = typeof value === 'string' ? parseInt(value, 8) : (value ?? fallback);
  validateInteger(mode, 'mode', 0, 2 ** 32 - 1);
  return mode;
}

/** @param {unknown} text A flag string, such as `wx+`. */
function parseFlags(text) {
  if (typeof text !== 'string' || !/^(?:(?:r|rs|sr|w|wx|xw|a|ax|xa|as|sa)\+?)$/.test(text))
    throw createArgValueError('flags', text);
  /** @type {Record<string, number>} */
  const flagsByCharacter = { w: O_CREAT | O_TRUNC, a: O_CREAT | O_APPEND, x: O_EXCL, s: O_SYNC };
  const direction = text.includes('+') ? O_RDWR : text.includes('r') ? O_RDONLY : O_WRONLY;
  return [...text].reduce((flags, character) => flags | (flagsByCharacter[character] ?? 0), direction);
}

/** Converts `value` to Rust's `OpenFlags`. @param {unknown} value */
export function toFlags(value) {
  const flags = typeof value === 'number' ? value : parseFlags(value);
  validateInteger(flags, 'flags', -(2 ** 31), 2 ** 31 - 1);
  const hasFlag = (/** @type {number} */ bits) => (flags & bits) !== 0;
  return {
    writeOnly: hasFlag(O_WRONLY),
    write: hasFlag(O_WRONLY | O_RDWR),
    append: hasFlag(O_APPEND),
    create: hasFlag(O_CREAT),
    exclusive: hasFlag(O_EXCL),
    truncate: hasFlag(O_TRUNC),
    sync: hasFlag(O_SYNC),
    noFollow: hasFlag(constants.O_NOFOLLOW),
    directory: hasFlag(constants.O_DIRECTORY),
  };
}

/** Converts `time` to seconds since the epoch. @param {any} time @param {string} [name] @returns {number} */
export function toTime(time, name = 'time') {
  if (typeof time === 'string' && !Number.isNaN(Number(time))) return Number(time);
  if (Number.isFinite(time)) return time < 0 ? Date.now() / 1000 : time;
  if (time instanceof Date) return time.getTime() / 1000;
  throw createArgTypeError(name, ['Date', 'Time in seconds'], time);
}

/** Validates the `flush` option. @param {any} value @returns {boolean} */
export function toFlush(value) {
  validateBoolean(value ?? false, 'options.flush');
  return value ?? false;
}

/** @param {unknown} encoding */
export const isUtf8 = (encoding) => encoding === 'utf8' || encoding === 'utf-8';

/**
 * Validates an options object. A string is shorthand for `{ encoding }`.
 * @param {any} value
 * @returns {Record<string, any>}
 */
export function toOptions(value) {
  const options = typeof value === 'string' ? { encoding: value } : (value ?? {});
  if (typeof options !== 'object') throw createArgTypeError('options', ['string', 'Object'], value);
  const { encoding, signal } = options;
  if (encoding && !isUtf8(encoding) && encoding !== 'buffer' && !Buffer.isEncoding(encoding)) {
    throw createArgValueError('encoding', encoding, 'is invalid encoding');
  }
  validateAbortSignal(signal, 'options.signal');
  return options;
}

/**
 * Converts a name or a path from Rust to `encoding`.
 * @param {string} text @param {string} [encoding] @returns {any}
 */
export function encodePath(text, encoding) {
  const path = toArgument(text);
  if (!encoding || isUtf8(encoding)) return path.toString();
  return encoding === 'buffer' ? Buffer.from(path) : Buffer.from(path).toString(encoding);
}

/** @param {unknown} data @param {string} [encoding] @param {string} [name] @returns {Uint8Array} */
export function toBytes(data, encoding, name = 'data') {
  if (typeof data === 'string') return Buffer.from(data, encoding || 'utf8');
  if (!ArrayBuffer.isView(data))
    throw createArgTypeError(name, ['string', 'Buffer', 'TypedArray', 'DataView'], data);
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  // An op does not accept a view of a shared or resizable buffer.
  return data.buffer instanceof ArrayBuffer && !data.buffer.resizable ? bytes : bytes.slice();
}

/**
 * Joins `directory` and `name` without normalizing, so that Rust resolves each `..`.
 * @param {string} directory
 * @param {string} name
 */
export function joinPath(directory, name) {
  const separator = process.platform === 'win32' ? '\\' : '/';
  return directory === '' || directory.endsWith(separator) ? directory + name : directory + separator + name;
}
