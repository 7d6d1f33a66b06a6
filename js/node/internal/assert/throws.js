// The assertions about what a function throws or a promise rejects with.

import { core } from 'ext:core/mod.js';
import { deepEqual } from '../deep-equal.js';
import {
  createArgTypeError,
  createArgValueError,
  createReturnValueError,
  createNodeError,
} from '../errors.js';
import { inspect } from '../inspect.js';
import { validateFunction } from '../validate.js';
import { AssertionError } from './error.js';

/**
 * The thrown value, boxed because it may be `undefined`.
 * @typedef {{ error: any } | undefined} Outcome
 */

/** Holds the compared properties of an error. Its class name appears in the diff. */
class Comparison {}

/** @param {unknown} fn @returns {Outcome} */
function captureThrow(fn) {
  validateFunction(fn, 'fn');
  try {
    fn();
    return undefined;
  } catch (error) {
    return { error };
  }
}

/** @param {any} value */
function isPromiseLike(value) {
  return typeof value === 'object' && typeof value?.then === 'function' && typeof value.catch === 'function';
}

/** @param {unknown} source @returns {Promise<Outcome>} */
async function captureRejection(source) {
  const promise = typeof source === 'function' ? source() : source;
  if (!isPromiseLike(promise)) {
    if (promise === source) throw createArgTypeError('promiseFn', ['Function', 'Promise'], source);
    throw createReturnValueError('instance of Promise', 'promiseFn', promise);
  }
  try {
    await promise;
    return undefined;
  } catch (error) {
    return { error };
  }
}

/** @param {any} actual @param {Record<string, any>} expected */
function describePropertyMismatch(actual, expected) {
  const formatDiff = (/** @type {unknown} */ a, /** @type {unknown} */ b) =>
    new AssertionError({ actual: a, expected: b, operator: 'deepStrictEqual' }).message;
  if (typeof actual !== 'object' || actual === null) return formatDiff(actual, expected);
  const keys = [...Object.keys(expected), ...(expected instanceof Error ? ['name', 'message'] : [])];
  if (keys.length === 0) throw createArgValueError('error', expected, 'may not be an empty object');

  const [actualProperties, expectedProperties] = /** @type {any[]} */ ([new Comparison(), new Comparison()]);
  for (const key of keys) {
    const matchesPattern =
      typeof actual[key] === 'string' && core.isRegExp(expected[key]) && expected[key].test(actual[key]);
    if (key in actual) actualProperties[key] = actual[key];
    expectedProperties[key] = matchesPattern ? actual[key] : expected[key];
  }
  return deepEqual('strict', actualProperties, expectedProperties)
    ? undefined
    : formatDiff(actualProperties, expectedProperties);
}

/**
 * Returns a message that describes how `actual` differs from `expected`, or `undefined` if it matches.
 * @param {any} actual
 * @param {any} expected A class, validation function, regular expression or object.
 */
function describeMismatch(actual, expected) {
  if (core.isRegExp(expected)) {
    if (expected.test(String(actual))) return undefined;
    return `The input did not match the regular expression ${inspect(expected)}. Input:\n\n${inspect(String(actual))}\n`;
  }
  if (typeof expected !== 'function') return describePropertyMismatch(actual, expected);
  if (expected.prototype !== undefined && actual instanceof expected) return undefined;
  const isError = actual instanceof Error;
  if (expected === Error || expected.prototype instanceof Error) {
    const received = isError ? actual.constructor.name : inspect(actual, { depth: -1 });
    const detail = isError && actual.message ? `\n\nError message:\n\n${actual.message}` : '';
    return `The error is expected to be an instance of "${expected.name}". Received "${received}"${detail}`;
  }
  const result = expected.call({}, actual);
  if (result === true) return undefined;
  const name = expected.name ? `"${expected.name}" ` : '';
  const detail = isError ? `\n\nCaught error:\n\n${actual}` : '';
  return `The ${name}validation function is expected to return "true". Received ${inspect(result)}${detail}`;
}

/**
 * @param {Function} assertion
 * @param {string} noun
 * @param {Outcome} outcome
 * @param {any} expected
 * @param {any} message
 */
function expectError(assertion, noun, outcome, expected, message) {
  if (typeof expected === 'string' && message === undefined) {
    if ((outcome?.error?.message ?? outcome?.error) === expected) {
      const subject = typeof outcome?.error === 'string' ? 'error' : 'error message';
      const reason = `The "error/message" argument is ambiguous. The ${subject} "${expected}" is identical to the message.`;
      throw createNodeError(TypeError, 'ERR_AMBIGUOUS_ARGUMENT', reason);
    }
    [expected, message] = [undefined, expected];
  } else if (expected !== undefined && expected !== null && Object(expected) !== expected) {
    throw createArgTypeError('error', ['Object', 'Error', 'Function', 'RegExp'], expected);
  }

  const failure = { actual: outcome?.error, expected, operator: assertion.name, stackStartFn: assertion };
  if (!outcome) {
    const name = expected?.name ? ` (${expected.name})` : '';
    throw new AssertionError({
      ...failure,
      message: `Missing expected ${noun}${name}${message ? `: ${message}` : '.'}`,
    });
  }
  const reason = expected && describeMismatch(outcome.error, expected);
  if (!reason) return;
  if (message instanceof Error) throw message;
  throw Object.assign(new AssertionError({ ...failure, message: message || reason }), {
    generatedMessage: !message,
  });
}

/**
 * Rethrows an error that does not match `expected`.
 * @param {Function} assertion
 * @param {string} noun
 * @param {Outcome} outcome
 * @param {any} expected
 * @param {any} message
 */
function expectNoError(assertion, noun, outcome, expected, message) {
  if (!outcome) return;
  if (typeof expected === 'string') [expected, message] = [undefined, expected];
  if (expected && typeof expected !== 'function' && !core.isRegExp(expected)) {
    throw createArgTypeError('expected', ['Function', 'RegExp'], expected);
  }
  if (expected && describeMismatch(outcome.error, expected)) throw outcome.error;
  const text = `Got unwanted ${noun}${message ? `: ${message}` : '.'}\nActual message: "${outcome.error?.message}"`;
  throw new AssertionError({
    actual: outcome.error,
    expected,
    operator: assertion.name,
    stackStartFn: assertion,
    message: text,
  });
}

/** @param {unknown} fn @param {unknown} [expected] @param {unknown} [message] */
export function throws(fn, expected, message) {
  expectError(throws, 'exception', captureThrow(fn), expected, message);
}

/** @param {unknown} fn @param {unknown} [expected] @param {unknown} [message] */
export function doesNotThrow(fn, expected, message) {
  expectNoError(doesNotThrow, 'exception', captureThrow(fn), expected, message);
}

/** @param {unknown} source @param {unknown} [expected] @param {unknown} [message] */
export async function rejects(source, expected, message) {
  expectError(rejects, 'rejection', await captureRejection(source), expected, message);
}

/** @param {unknown} source @param {unknown} [expected] @param {unknown} [message] */
export async function doesNotReject(source, expected, message) {
  expectNoError(doesNotReject, 'rejection', await captureRejection(source), expected, message);
}
