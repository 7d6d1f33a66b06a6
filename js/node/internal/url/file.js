// Conversion between file paths and `file:` URLs.

import { load } from '../../../core/lazy.js';
import { posix, win32 } from '../../path.js';
import { createArgTypeError, createArgValueError, createNodeError } from '../errors.js';
import { validateString } from '../validate.js';

/** @typedef {{ windows?: boolean }} Options */

const isWindows = process.platform === 'win32';

/**
 * Uses duck typing, so that it accepts a polyfill's URL and rejects a legacy `Url`.
 * @param {any} value
 * @returns {value is URL}
 */
function isURL(value) {
  return Boolean(value?.href && value.protocol) && value.auth === undefined && value.path === undefined;
}

/** @param {unknown} input */
function toFileURL(input) {
  const url = typeof input === 'string' ? parseURL(input) : input;
  if (!isURL(url)) throw createArgTypeError('path', ['string', 'URL'], input);
  if (url.protocol !== 'file:')
    throw createNodeError(TypeError, 'ERR_INVALID_URL_SCHEME', 'The URL must be of scheme file');
  return url;
}

/** @param {string} input */
export function createInvalidUrlError(input) {
  return createNodeError(TypeError, 'ERR_INVALID_URL', 'Invalid URL', { input });
}

/** @param {string} input */
function parseURL(input) {
  const url = URL.parse(input);
  if (url === null) throw createInvalidUrlError(input);
  return url;
}

/** @param {URL} url @param {string} reason */
function createInvalidPathError(url, reason) {
  return createNodeError(TypeError, 'ERR_INVALID_FILE_URL_PATH', `File URL path ${reason}`, { input: url });
}

/** @param {URL} url @param {boolean} windows @param {(text: string) => string} decode */
function extractPath(url, windows, decode) {
  if (!windows) {
    if (url.hostname === '') return decode(url.pathname);
    throw createNodeError(
      TypeError,
      'ERR_INVALID_FILE_URL_HOST',
      `File URL host must be "localhost" or empty on ${process.platform}`,
    );
  }
  const path = decode(url.pathname.replaceAll('/', '\\'));
  if (url.hostname !== '') return `\\\\${url.hostname}${path}`;
  if (!/^\\[a-z]:/i.test(path)) throw createInvalidPathError(url, 'must be absolute');
  return path.slice(1);
}

/** @param {unknown} input @param {Options} [options] */
export function fileURLToPath(input, options) {
  const url = toFileURL(input);
  const windows = options?.windows ?? isWindows;
  if ((windows ? /%2f|%5c/i : /%2f/i).test(url.pathname)) {
    throw createInvalidPathError(url, `must not include encoded ${windows ? '\\ or /' : '/'} characters`);
  }
  return extractPath(url, windows, decodeURIComponent);
}

/**
 * For a path that is not valid UTF-8.
 * @param {unknown} input
 * @param {Options} [options]
 */
export function fileURLToPathBuffer(input, options) {
  const { unescapeBuffer } = load('node/querystring.js').default;
  return unescapeBuffer(extractPath(toFileURL(input), options?.windows ?? isWindows, (text) => text));
}

/** @param {string} path @param {Options} [options] */
export function pathToFileURL(path, options) {
  validateString(path, 'path');
  const windows = options?.windows ?? isWindows;
  const flavor = windows ? win32 : posix;
  const isShare = windows && path.startsWith('\\\\');
  let resolved = isShare
    ? path.replace(/^\\\\\?\\(UNC\\)?/, (_, share) => (share ? '\\\\' : ''))
    : flavor.resolve(path);
  if ((path.endsWith('/') || path.endsWith(flavor.sep)) && !resolved.endsWith(flavor.sep)) resolved += '/';
  if (windows) resolved = resolved.replaceAll('\\', '/');
  if (resolved.startsWith('//') && !/^\/\/[^/]+\//.test(resolved))
    throw createArgValueError('path', path, 'must name a server and a share');
  const escaped = encodeURI(resolved.toWellFormed()).replace(
    /[#?~]/g,
    (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`,
  );
  return parseURL(escaped.startsWith('//') ? `file:${escaped}` : `file:///${escaped.replace(/^\//, '')}`);
}
