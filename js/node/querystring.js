// `node:querystring`.

import { Buffer } from './buffer.js';
import { createNodeError } from './internal/errors.js';

const DEFAULT_MAX_KEYS = 1000;

/** @param {unknown} value */
function escape(value) {
  const text = String(value);
  if (!text.isWellFormed()) throw createNodeError(URIError, 'ERR_INVALID_URI', 'URI malformed');
  return encodeURIComponent(text);
}

/**
 * Leaves a malformed escape as it is.
 * @param {string} text
 * @param {boolean} [decodeSpaces]
 */
function unescapeBuffer(text, decodeSpaces) {
  const spaced = decodeSpaces ? text.replaceAll('+', ' ') : text;
  const bytes = spaced.replace(/%([\da-f]{2})/gi, (_, digits) =>
    String.fromCharCode(Number.parseInt(digits, 16)),
  );
  return Buffer.from(bytes, 'latin1');
}

/** @param {string} text @param {boolean} [decodeSpaces] @returns {string} */
function unescape(text, decodeSpaces) {
  try {
    return decodeURIComponent(text);
  } catch {
    return unescapeBuffer(text, decodeSpaces).toString();
  }
}

/** @param {unknown} value */
function stringifyPrimitive(value) {
  return ['string', 'bigint', 'boolean'].includes(typeof value) || Number.isFinite(value)
    ? String(value)
    : '';
}

/**
 * @param {unknown} object @param {string} [separator] @param {string} [equals]
 * @param {{ encodeURIComponent?: (text: string) => string }} [options]
 */
function stringify(object, separator, equals, options) {
  if (typeof object !== 'object' || object === null) return '';
  const encode = options?.encodeURIComponent ?? querystring.escape;
  const pairs = Object.entries(object).flatMap(([key, value]) =>
    Array.from(
      Array.isArray(value) ? value : [value],
      (item) => encode(key) + (equals || '=') + encode(stringifyPrimitive(item)),
    ),
  );
  return pairs.join(separator || '&');
}

/** @param {(text: string) => string} decode @param {string} text */
function decodeField(decode, text) {
  if (decode === unescape) {
    const spaced = text.replaceAll('+', ' ');
    return /%[\da-f]{2}/i.test(spaced) ? unescape(spaced) : spaced;
  }
  try {
    return text && decode(text.replaceAll('+', '%20'));
  } catch {
    return decodeField(unescape, text);
  }
}

/**
 * @param {unknown} query @param {string} [separator] @param {string} [equals]
 * @param {{ maxKeys?: number, decodeURIComponent?: (text: string) => string }} [options]
 */
function parse(query, separator, equals, options) {
  /** @type {Record<string, string | string[]>} */
  const result = Object.create(null);
  if (typeof query !== 'string') return result;
  const decode = options?.decodeURIComponent ?? querystring.unescape;
  const maxKeys = options?.maxKeys ?? DEFAULT_MAX_KEYS;
  const sign = String(equals || '=');
  for (const pair of query.split(
    String(separator || '&'),
    maxKeys > 0 && maxKeys < Infinity ? maxKeys : undefined,
  )) {
    if (pair === '') continue;
    const [name, ...rest] = pair.split(sign);
    const key = decodeField(decode, name);
    const value = decodeField(decode, rest.join(sign));
    const previous = result[key];
    if (Array.isArray(previous)) previous.push(value);
    else result[key] = previous === undefined ? value : [previous, value];
  }
  return result;
}

/** A program may replace `escape` and `unescape` here to change what `stringify` and `parse` do. */
const querystring = { unescapeBuffer, unescape, escape, stringify, encode: stringify, parse, decode: parse };

export default querystring;
