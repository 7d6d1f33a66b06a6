// `node:util`. Many packages use only `inherits` or `promisify`, so the larger parts load at first use.

import { load } from '../core/lazy.js';
import { stripVTControlCharacters } from './internal/ansi.js';
import { createArgTypeError } from './internal/errors.js';
import { format, formatWithOptions } from './internal/format.js';
import { defineLazyExports } from './internal/lazy-exports.js';
import { callbackify, deprecate, promisify } from './internal/util/functions.js';
import { validateAbortSignal, validateInteger, validateString } from './internal/validate.js';
import types from './util/types.js';

/** @param {Function} child @param {Function} parent */
function inherits(child, parent) {
  if (child === undefined || child === null) throw createArgTypeError('ctor', 'Function', child);
  if (parent === undefined || parent === null) throw createArgTypeError('superCtor', 'Function', parent);
  if (parent.prototype === undefined) throw createArgTypeError('superCtor.prototype', 'Object', undefined);
  Object.defineProperty(child, 'super_', { value: parent, writable: true, configurable: true });
  Object.setPrototypeOf(child.prototype, parent.prototype);
}

/**
 * A logger that writes only if `NODE_DEBUG` lists `section`.
 * @param {string} section
 * @param {(log: Function) => void} [onFirstUse]
 */
function debuglog(section, onFirstUse) {
  const patterns = String(process.env.NODE_DEBUG ?? '')
    .split(',')
    .filter(Boolean);
  const enabled = patterns.some((pattern) =>
    new RegExp(`^${RegExp.escape(pattern).replaceAll('\\*', '.*')}$`, 'i').test(section),
  );
  const write = (/** @type {unknown[]} */ ...values) => {
    if (enabled) process.stderr.write(`${section.toUpperCase()} ${process.pid}: ${format(...values)}\n`);
  };
  let notify = onFirstUse;
  const log = (/** @type {unknown[]} */ ...values) => {
    notify?.(Object.assign(write, { enabled }));
    notify = undefined;
    write(...values);
  };
  return Object.assign(log, { enabled });
}

/** @param {unknown} a @param {unknown} b @param {boolean} [skipPrototype] @returns {boolean} */
function isDeepStrictEqual(a, b, skipPrototype) {
  return load('node/internal/deep-equal.js').deepEqual('strict', a, b, skipPrototype);
}

/** @param {string | string[]} actual @param {string | string[]} expected */
function diff(actual, expected) {
  if (actual === expected) return [];
  for (const [name, value] of Object.entries({ actual, expected })) {
    if (!Array.isArray(value)) validateString(value, name);
    else for (const [index, item] of value.entries()) validateString(item, `${name}[${index}]`);
  }
  return load('node/internal/diff.js').diff(actual, expected);
}

/** @param {AbortSignal} signal @param {object} resource @returns {Promise<unknown>} */
async function aborted(signal, resource) {
  validateAbortSignal(signal ?? null, 'signal');
  if (Object(resource) !== resource) throw createArgTypeError('resource', 'Object', resource);
  return signal.aborted
    ? undefined
    : new Promise((resolve) => signal.addEventListener('abort', resolve, { once: true }));
}

/** @param {number | object} [count] The number of frames, or options, which are ignored. */
function getCallSites(count) {
  const frameCount = typeof count === 'object' ? 10 : (count ?? 10);
  validateInteger(frameCount, 'frameCount', 1, 200);
  const { prepareStackTrace, stackTraceLimit } = Error;
  /** @param {any} site */
  const describeCallSite = (site) => ({
    __proto__: null,
    functionName: site.getFunctionName() ?? '',
    scriptName: site.getFileName() ?? '',
    lineNumber: site.getLineNumber(),
    columnNumber: site.getColumnNumber(),
    column: site.getColumnNumber(),
  });
  try {
    Error.stackTraceLimit = frameCount;
    Error.prepareStackTrace = (/** @type {unknown} */ _, /** @type {unknown[]} */ sites) =>
      sites.map(describeCallSite);
    const holder = { stack: [] };
    Error.captureStackTrace(holder, getCallSites);
    return holder.stack;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

/** @param {Promise<unknown>} promise */
function markPromiseAsHandled(promise) {
  if (!types.isPromise(promise)) throw createArgTypeError('promise', 'Promise', promise);
  promise.catch(() => {});
}

const util = {
  aborted,
  callbackify,
  debug: debuglog,
  debuglog,
  deprecate,
  diff,
  format,
  formatWithOptions,
  getCallSites,
  inherits,
  isArray: Array.isArray,
  isDeepStrictEqual,
  markPromiseAsHandled,
  promisify,
  stripVTControlCharacters,
  toUSVString: (/** @type {unknown} */ text) => `${text}`.toWellFormed(),
  types,
  _extend: (/** @type {object} */ target, /** @type {unknown} */ source) =>
    Object.assign(target, typeof source === 'object' ? source : null),
};

defineLazyExports(util, ['TextDecoder', 'TextEncoder']);
defineLazyExports(util, ['inspect'], () => load('node/internal/inspect.js'));
defineLazyExports(util, ['MIMEParams', 'MIMEType'], () => load('node/internal/util/mime.js'));
defineLazyExports(util, ['parseArgs'], () => load('node/internal/util/parse-args.js'));
defineLazyExports(util, ['parseEnv'], () => load('node/internal/util/parse-env.js'));
defineLazyExports(util, ['getSystemErrorMap', 'getSystemErrorMessage', 'getSystemErrorName'], () =>
  load('node/internal/process/system.js'),
);
defineLazyExports(util, ['styleText'], () => load('node/internal/util/style-text.js'));

export default util;
