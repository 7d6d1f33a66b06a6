// `util.format`, which `console` uses too. Logging plain text does not load the inspector.

import { core } from 'ext:core/mod.js';
import { load } from '../../core/lazy.js';
import { validateObject } from './validate.js';

/** @param {unknown} value @param {object} options @returns {string} */
function inspect(value, options) {
  return load('node/internal/inspect.js').inspect(value, options);
}

/** @param {number | bigint} value @param {{ numericSeparator?: boolean }} options */
function formatNumber(value, { numericSeparator }) {
  return load('node/internal/inspect/primitives.js').formatNumber(value, numericSeparator);
}

/**
 * Returns whether `value` has a user-defined `toString` or `Symbol.toPrimitive`.
 * @param {any} value
 * @returns {boolean}
 */
function hasOwnStringForm(value) {
  const proxy = core.getProxyDetails(value);
  if (proxy) return proxy[0] !== null && hasOwnStringForm(proxy[0]);
  const methods = ['toString', Symbol.toPrimitive].filter((key) => typeof value[key] === 'function');
  for (let holder = value; holder !== null; holder = Object.getPrototypeOf(holder)) {
    if (methods.some((key) => Object.hasOwn(holder, key))) {
      return !load('node/internal/inspect/identity.js').isBuiltInPrototype(holder);
    }
  }
  return false;
}

/** @typedef {(value: any, options: object) => string} Conversion */

/** @param {(value: any) => number} parse @returns {Conversion} */
function createNumericConversion(parse, keepsBigInt = true) {
  return (value, options) => {
    if (typeof value === 'symbol') return 'NaN';
    return formatNumber(keepsBigInt && typeof value === 'bigint' ? value : parse(value), options);
  };
}

/**
 * The conversion for each `%` specifier.
 * @type {Record<string, Conversion>}
 */
const CONVERSIONS = {
  s(value, options) {
    if (typeof value === 'number' || typeof value === 'bigint') return formatNumber(value, options);
    if (typeof value !== 'object' || value === null || hasOwnStringForm(value)) return String(value);
    return inspect(value, { ...options, depth: 0, colors: false, compact: 3 });
  },
  d: createNumericConversion(Number),
  i: createNumericConversion(Number.parseInt),
  f: createNumericConversion(Number.parseFloat, false),
  j(value) {
    try {
      return `${JSON.stringify(value)}`;
    } catch (error) {
      if (error instanceof TypeError && error.message.startsWith('Converting circular')) return '[Circular]';
      throw error;
    }
  },
  o: (value, options) => inspect(value, { ...options, showHidden: true, showProxy: true, depth: 4 }),
  O: inspect,
  c: () => '',
};

/** @param {object} options The options of `inspect`. @param {...unknown} values */
export function formatWithOptions(options, ...values) {
  validateObject(options, 'inspectOptions');
  if (typeof values[0] === 'string' && values.length > 1) {
    let next = 1;
    const filled = values[0].replace(/%([%sdifjoOc])/g, (placeholder, specifier) => {
      if (specifier === '%') return '%';
      return next < values.length ? CONVERSIONS[specifier](values[next++], options) : placeholder;
    });
    values.splice(0, next, filled);
  }
  return values.map((value) => (typeof value === 'string' ? value : inspect(value, options))).join(' ');
}

/** @param {...unknown} values */
export function format(...values) {
  return formatWithOptions({}, ...values);
}
