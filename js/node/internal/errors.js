// Errors that carry Node's `code`s. Each function returns the error; the caller throws it.

import { load } from '../../core/lazy.js';
import { createNodeError } from '../../shared/node-error.js';

export { createNodeError };

/** The `expected` values that name a `typeof` result, not a class. */
const TYPE_NAMES = /^(?:string|number|boolean|bigint|symbol|[Ff]unction|[Oo]bject)$/;
const CLASS_NAME = /^[A-Z][A-Za-z0-9]*$/;

/** The error of an operation whose `AbortSignal` aborts. Pass the signal's reason as `cause`. */
export class AbortError extends Error {
  code = 'ABORT_ERR';
  name = 'AbortError';

  /** @param {string} [message] @param {ErrorOptions} [options] */
  constructor(message = 'The operation was aborted', options = undefined) {
    super(message, options);
  }
}

/**
 * @param {string} name An argument's name, or the dotted path of an option.
 * @param {string | string[]} expected `typeof` names, class names or phrases.
 * @param {unknown} actual
 */
export function createArgTypeError(name, expected, actual) {
  const subject = name.endsWith(' argument') ? name : `"${name}" ${getArgumentRole(name)}`;
  const message = `The ${subject} must be ${describeExpected([expected].flat())}. Received ${describeValue(actual)}`;
  return createNodeError(TypeError, 'ERR_INVALID_ARG_TYPE', message);
}

/** @param {string} name @param {unknown} actual @param {string} [reason] */
export function createArgValueError(name, actual, reason = 'is invalid') {
  const shown = truncateText(inspect(actual), 128, 128);
  return createNodeError(
    TypeError,
    'ERR_INVALID_ARG_VALUE',
    `The ${getArgumentRole(name)} '${name}' ${reason}. Received ${shown}`,
  );
}

/**
 * @param {string} name
 * @param {string} range A description such as `>= 0 && <= 9`.
 * @param {unknown} actual
 */
export function createOutOfRangeError(name, range, actual) {
  const isHuge =
    (typeof actual === 'bigint' || Number.isInteger(actual)) && Math.abs(Number(actual)) > 2 ** 32;
  const shown = inspect(actual, { numericSeparator: isHuge });
  const message = `The value of "${name}" is out of range. It must be ${range}. Received ${shown}`;
  return createNodeError(RangeError, 'ERR_OUT_OF_RANGE', message);
}

/** @param {...string} names */
export function createMissingArgsError(...names) {
  const quoted = names.map((name) => `"${name}"`);
  const noun = names.length > 1 ? 'arguments' : 'argument';
  return createNodeError(
    TypeError,
    'ERR_MISSING_ARGS',
    `The ${formatList(quoted, 'and')} ${noun} must be specified`,
  );
}

/**
 * @param {string} expected
 * @param {string} name The name of the function that returned `actual`.
 * @param {unknown} actual
 */
export function createReturnValueError(expected, name, actual) {
  const message = `Expected ${expected} to be returned from the "${name}" function but got ${describeValue(actual)}.`;
  return createNodeError(TypeError, 'ERR_INVALID_RETURN_VALUE', message);
}

/** @param {unknown} encoding */
export function createUnknownEncodingError(encoding) {
  const shown = typeof encoding === 'string' ? encoding : inspect(encoding);
  return createNodeError(TypeError, 'ERR_UNKNOWN_ENCODING', `Unknown encoding: ${shown}`);
}

/**
 * Loads the inspector lazily, because it is large and most programs create no error that needs it.
 * @param {unknown} value @param {object} [options]
 * @returns {string}
 */
function inspect(value, options) {
  return load('node/internal/inspect.js').inspect(value, options);
}

/** @param {string} name */
function getArgumentRole(name) {
  return name.includes('.') ? 'property' : 'argument';
}

/** @param {string} text @param {number} limit @param {number} truncatedLength */
function truncateText(text, limit, truncatedLength) {
  return text.length > limit ? `${text.slice(0, truncatedLength)}...` : text;
}

/** @param {string[]} items @param {string} conjunction */
function formatList(items, conjunction) {
  if (items.length < 3) return items.join(` ${conjunction} `);
  return `${items.slice(0, -1).join(', ')}, ${conjunction} ${items.at(-1)}`;
}

/** @param {string[]} expected */
function describeExpected(expected) {
  const namesClass = expected.some((word) => CLASS_NAME.test(word) && !TYPE_NAMES.test(word));
  const words = expected.map((word) => (TYPE_NAMES.test(word) ? word.toLowerCase() : word));
  const types = words.filter((word) => TYPE_NAMES.test(word) && !(namesClass && word === 'object'));
  const classes = words.filter((word) => CLASS_NAME.test(word));
  const phrases = words.filter((word) => !TYPE_NAMES.test(word) && !CLASS_NAME.test(word));
  if (namesClass && words.includes('object')) classes.push('Object');

  const parts = [];
  if (types.length > 0) parts.push(`${types.length > 1 ? 'one of' : 'of'} type ${formatList(types, 'or')}`);
  if (classes.length > 0) parts.push(`an instance of ${formatList(classes, 'or')}`);
  if (phrases.length > 1) parts.push(`one of ${formatList(phrases, 'or')}`);
  else if (phrases.length > 0) parts.push(/[A-Z]/.test(phrases[0]) ? `an ${phrases[0]}` : phrases[0]);
  return parts.join(' or ');
}

/** @param {any} value */
function describeValue(value) {
  if (value === null || value === undefined) return String(value);
  if (typeof value === 'function') return `function ${value.name}`;
  if (typeof value === 'object') {
    return value.constructor?.name
      ? `an instance of ${value.constructor.name}`
      : inspect(value, { depth: -1 });
  }
  return `type ${typeof value} (${inspect(typeof value === 'string' ? truncateText(value, 28, 25) : value)})`;
}
