// `node:url`: the WHATWG classes, Node's helpers for them, and the legacy API.

import { load } from '../core/lazy.js';
import { createArgTypeError } from './internal/errors.js';
import { defineLazyExports } from './internal/lazy-exports.js';
import { domainToASCII, domainToUnicode } from './internal/url/domain.js';
import { fileURLToPath, fileURLToPathBuffer, pathToFileURL } from './internal/url/file.js';
import { validateObject } from './internal/validate.js';

const loadLegacyApi = () => load('node/internal/url/legacy.js');

/** @param {URL} original */
function formatURL(original, { auth = true, fragment = true, search = true, unicode = false }) {
  const url = new URL(original);
  if (!auth) Object.assign(url, { username: '', password: '' });
  if (!fragment) url.hash = '';
  if (!search) url.search = '';
  if (!unicode || !url.hostname) return url.href;
  const { href, hostname, protocol, username, password } = url;
  const start = username || password ? href.indexOf('@') + 1 : `${protocol}//`.length;
  return href.slice(0, start) + domainToUnicode(hostname) + href.slice(start + hostname.length);
}

/** @param {unknown} url @param {object} [options] @returns {string} */
function format(url, options) {
  if (typeof url === 'string') return loadLegacyApi().parse(url).format();
  if (typeof url !== 'object' || url === null)
    throw createArgTypeError('urlObject', ['Object', 'string'], url);
  if (!(url instanceof URL)) return loadLegacyApi().formatParts(url);
  if (options) validateObject(options, 'options');
  return formatURL(url, options || {});
}

/** @param {URL} url */
function urlToHttpOptions(url) {
  validateObject(url, 'url');
  const { protocol, hostname, port, hash, search, pathname, href, username, password } = url;
  return {
    __proto__: null,
    ...Object.fromEntries(Object.entries(url)),
    protocol,
    hostname: hostname?.replace(/^\[(.*)\]$/, '$1'),
    hash,
    search,
    pathname,
    path: `${pathname || ''}${search || ''}`,
    href,
    ...(port !== '' && { port: Number(port) }),
    ...((username || password) && {
      auth: `${decodeURIComponent(username)}:${decodeURIComponent(password)}`,
    }),
  };
}

const url = {
  domainToASCII,
  domainToUnicode,
  fileURLToPath,
  fileURLToPathBuffer,
  format,
  pathToFileURL,
  urlToHttpOptions,
};

defineLazyExports(url, ['URL', 'URLSearchParams']);
defineLazyExports(url, ['Url', 'parse', 'resolve', 'resolveObject'], loadLegacyApi);

export default url;
