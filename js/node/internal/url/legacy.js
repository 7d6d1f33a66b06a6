// The legacy URL API: `Url` objects, with a parser that accepts relative and malformed input.

import querystring from '../../querystring.js';
import { createArgValueError } from '../errors.js';
import { validateString } from '../validate.js';
import { domainToASCII } from './domain.js';
import { createInvalidUrlError } from './file.js';

/** @typedef {Record<string, any>} Parts */

const FIELDS = [
  'protocol',
  'slashes',
  'auth',
  'host',
  'port',
  'hostname',
  'hash',
  'search',
  'query',
  'pathname',
  'path',
  'href',
];

/** The schemes that always have `//` and a host. */
const SLASHED_SCHEMES = /^(?:https?|ftp|gopher|file|wss?):$/;
const MAX_HOSTNAME_LENGTH = 255;

/** @param {string} character */
function percentEncode(character) {
  return `%${Uint8Array.of(character.charCodeAt(0)).toHex().toUpperCase()}`;
}

/**
 * Splits `text` before the first match of `pattern`.
 * @param {string} text
 * @param {RegExp} pattern
 */
function splitBefore(text, pattern) {
  const index = text.search(pattern);
  return index === -1 ? [text, ''] : [text.slice(0, index), text.slice(index)];
}

/**
 * Trims blanks and control characters, and turns backslashes before the query into slashes.
 * @param {string} input
 */
function normalizeInput(input) {
  const isBlank = (/** @type {string} */ character) =>
    character <= ' ' || character === '\xa0' || character === '\ufeff';
  let start = 0;
  let end = input.length;
  while (start < end && isBlank(input[start])) start++;
  while (start < end && isBlank(input[end - 1])) end--;
  const [head, tail] = splitBefore(input.slice(start, end), /[?#]/);
  return head.replaceAll('\\', '/') + tail;
}

/**
 * Sets the credentials, host and port from the start of `text`, and returns the rest.
 * @param {Parts} url
 * @param {string} text
 * @param {string} input
 */
function takeAuthority(url, text, input) {
  const [raw, path] = splitBefore(text, /[/?#]/);
  const authority = raw.replace(/[\t\n\r]/g, '');
  const index = authority.lastIndexOf('@');
  if (index !== -1) url.auth = decodeURIComponent(authority.slice(0, index));

  const [host, invalidSuffix] = splitBefore(authority.slice(index + 1), /[ "%';<>\\^`{|}]/);
  const [name, port] = splitBefore(host, /:\d*$/);
  const isIPv6 = name.startsWith('[') && name.endsWith(']');
  if (!isIPv6 && name.includes(':')) throw createArgValueError('url', input, 'has an invalid port');
  const lower = name.length > MAX_HOSTNAME_LENGTH ? '' : name.toLowerCase();
  const hostname = /\P{ASCII}/u.test(lower) ? domainToASCII(lower) : lower;
  if ((lower && !hostname) || hostname.includes('\0') || (!isIPv6 && /[[\]]/.test(hostname)))
    throw createInvalidUrlError(input);

  url.port = port.slice(1) || null;
  url.host = url.port ? `${hostname}:${url.port}` : hostname;
  url.hostname = isIPv6 ? hostname.slice(1, -1) : hostname;
  const rest = invalidSuffix + path;
  return isIPv6 && rest[0] !== '/' ? `/${rest}` : rest;
}

/**
 * Sets `path` and `href` from the other fields of `url`.
 * @template {Parts} T
 * @param {T} url
 */
function setDerivedFields(url) {
  const path = url.pathname || url.search ? (url.pathname ?? '') + (url.search ?? '') : null;
  return Object.assign(url, { path, href: formatParts(url) });
}

/** @param {Parts} parts */
export function formatParts({
  protocol,
  slashes,
  auth,
  host,
  hostname,
  port,
  pathname,
  search,
  query,
  hash,
}) {
  const scheme = protocol && !protocol.endsWith(':') ? `${protocol}:` : protocol || '';
  const bracketed = hostname?.includes(':') && !hostname.startsWith('[') ? `[${hostname}]` : hostname;
  let authority = host || (hostname ? bracketed + (port ? `:${port}` : '') : '');
  if (authority && auth) authority = `${encodeURIComponent(auth).replaceAll('%3A', ':')}@${authority}`;

  let path = (pathname || '').replace(/[#?]/g, percentEncode);
  if (slashes || (authority && SLASHED_SCHEMES.test(scheme))) {
    authority = `//${authority}`;
    if (path && path[0] !== '/') path = `/${path}`;
  } else if (scheme === 'file:') authority = '//';

  const ensurePrefix = (/** @type {string} */ prefix, /** @type {string} */ text) =>
    !text || text[0] === prefix ? text : prefix + text;
  const queryText = ensurePrefix('?', search || querystring.stringify(query)).replaceAll('#', '%23');
  return scheme + authority + path + queryText + ensurePrefix('#', hash || '');
}

/**
 * RFC 3986's removal of dot segments, except that a relative path keeps the `..` it cannot apply.
 * @param {string} path
 */
function removeDotSegments(path) {
  const isAbsolute = path[0] === '/';
  const names = path.split('/').slice(Number(isAbsolute));
  const segments = [];
  for (const name of names) {
    if (name === '..' && segments.length > 0 && segments.at(-1) !== '..') segments.pop();
    else if (name !== '.' && !(name === '..' && isAbsolute)) segments.push(name);
  }
  if (/^\.\.?$/.test(String(names.at(-1)))) segments.push('');
  return (isAbsolute ? '/' : '') + segments.join('/');
}

/**
 * RFC 3986's resolution of a reference.
 * @param {Parts} base
 * @param {Parts} reference
 * @returns {Parts}
 */
function resolveParts(base, reference) {
  const { protocol, host, pathname, search, query, hash } = reference;
  if (protocol && protocol !== base.protocol) return reference;
  if (reference.slashes && !protocol) {
    return {
      ...reference,
      protocol: base.protocol,
      pathname: pathname ?? (host && SLASHED_SCHEMES.test(base.protocol) ? '/' : null),
    };
  }
  if (host) {
    const auth = reference.auth ?? (host === base.host ? base.auth : null);
    return {
      ...reference,
      auth,
      slashes: base.slashes || reference.slashes,
      pathname: pathname && removeDotSegments(pathname),
    };
  }
  if (!pathname) return search === null ? { ...base, hash } : { ...base, search, query, hash };
  const basePath = base.pathname ?? (base.host ? '/' : '');
  const directory = pathname[0] === '/' ? '' : basePath.slice(0, basePath.lastIndexOf('/') + 1);
  return { ...base, pathname: removeDotSegments(directory + pathname) || null, search, query, hash };
}

export class Url {
  constructor() {
    for (const field of FIELDS) Reflect.set(this, field, null);
  }

  /**
   * @this {Parts}
   * @param {string} input
   * @param {boolean} [parseQuery]
   * @param {boolean} [slashesDenoteHost]
   */
  parse(input, parseQuery, slashesDenoteHost) {
    validateString(input, 'url');
    let rest = normalizeInput(input);
    const isPlainPath = !slashesDenoteHost && /^\/\/?(?!\/)[^\s#@]*$/.test(rest);
    const protocol = /^[a-z\d.+-]+:/i.exec(rest)?.[0].toLowerCase() ?? '';
    this.protocol = protocol || null;
    rest = rest.slice(protocol.length);

    if (!isPlainPath && protocol !== 'javascript:') {
      if (rest.startsWith('//') && (protocol || slashesDenoteHost || /^\/\/[^@/]+@[^@/]/.test(rest))) {
        this.slashes = true;
        rest = takeAuthority(this, rest.slice(2), input);
      } else if (protocol && !SLASHED_SCHEMES.test(protocol)) rest = takeAuthority(this, rest, input);
      rest = rest.replace(/[\t\n\r "'<>\\^`{|}]/g, percentEncode);
    }

    const [beforeHash, hash] = splitBefore(rest, /#/);
    const [pathname, search] = splitBefore(beforeHash, /\?/);
    this.hash = hash || null;
    this.search = search || null;
    if (parseQuery) this.query = querystring.parse(search.slice(1));
    else this.query = search ? search.slice(1) : null;
    this.pathname = pathname || (this.hostname && SLASHED_SCHEMES.test(protocol) ? '/' : null);
    return setDerivedFields(this);
  }

  format() {
    return formatParts(this);
  }

  /** @param {string | Url} reference */
  resolve(reference) {
    return this.resolveObject(reference).format();
  }

  /** @param {string | Url} reference */
  resolveObject(reference) {
    return setDerivedFields(Object.assign(new Url(), resolveParts(this, parse(reference, false, true))));
  }
}

/**
 * @param {string | Url} input
 * @param {boolean} [parseQuery]
 * @param {boolean} [slashesDenoteHost]
 * @returns {Url}
 */
export function parse(input, parseQuery, slashesDenoteHost) {
  if (input instanceof Url) return input;
  const url = new Url();
  url.parse(input, parseQuery, slashesDenoteHost);
  return url;
}

/** @param {string | Url} base @param {string | Url} reference */
export function resolve(base, reference) {
  return parse(base, false, true).resolve(reference);
}

/** @param {string | Url} base @param {string | Url} reference */
export function resolveObject(base, reference) {
  return base ? parse(base, false, true).resolveObject(reference) : reference;
}
