// `node:assert`.

import { core } from 'ext:core/mod.js';
import { AssertionError } from './internal/assert/error.js';
import { doesNotReject, doesNotThrow, rejects, throws } from './internal/assert/throws.js';
import { deepEqual, isLooselyEqual } from './internal/deep-equal.js';
import { createArgTypeError, createMissingArgsError } from './internal/errors.js';
import { format } from './internal/format.js';
import { inspect } from './internal/inspect.js';
import { validateOneOf } from './internal/validate.js';

/** @import { Failure } from './internal/assert/error.js' */
/** @typedef {{ diff?: 'simple' | 'full', skipPrototype?: boolean }} Settings */

/**
 * @param {Failure} failure The failure, with the default message.
 * @param {unknown[]} messageArgs The caller's message: an error to throw instead, a function of the two
 *   values, or the arguments of `format`.
 * @returns {never}
 */
function throwAssertionError(failure, [message, ...values]) {
  if (message instanceof Error) throw message;
  if (message === undefined || message === null)
    throw Object.assign(new AssertionError(failure), { generatedMessage: true });
  if (typeof message !== 'string' && typeof message !== 'function')
    throw createArgTypeError('message', ['string', 'function'], message);
  const text =
    typeof message === 'string' ? format(message, ...values) : message(failure.actual, failure.expected);
  throw new AssertionError({ ...failure, message: text });
}

/**
 * Creates an `ok` function. `assert` and `assert.strict` each need their own, because they have different
 * properties.
 */
function createOk() {
  return function ok(/** @type {unknown[]} */ ...args) {
    if (args[0]) return;
    const message = args.length === 0 ? 'No value argument passed to `assert.ok()`' : undefined;
    throwAssertionError(
      { actual: args[0], expected: true, operator: '==', stackStartFn: ok, message },
      args.slice(1),
    );
  };
}

/** @param {...unknown} message */
function fail(...message) {
  throwAssertionError({ operator: 'fail', stackStartFn: fail, message: 'Failed' }, message);
}

/** @param {any} value */
function ifError(value) {
  if (value === undefined || value === null) return;
  const detail =
    typeof value.message === 'string' ? value.message || value.constructor?.name : inspect(value);
  const message = `ifError got unwanted exception: ${detail}`;
  throw new AssertionError({
    actual: value,
    expected: null,
    operator: 'ifError',
    stackStartFn: ifError,
    message,
  });
}

/** @param {string} operator @param {boolean} shouldMatch */
function createPatternAssertion(operator, shouldMatch) {
  return function assertion(
    /** @type {unknown} */ text,
    /** @type {RegExp} */ pattern,
    /** @type {unknown[]} */ ...messageArgs
  ) {
    if (!core.isRegExp(pattern)) throw createArgTypeError('regexp', 'RegExp', pattern);
    if (typeof text === 'string' && pattern.test(text) === shouldMatch) return;
    const relation = shouldMatch ? 'did not match' : 'was expected to not match';
    const message =
      typeof text === 'string'
        ? `The input ${relation} the regular expression ${inspect(pattern)}. Input:\n\n${inspect(text)}\n`
        : `The "string" argument must be of type string. Received type ${typeof text} (${inspect(text)})`;
    throwAssertionError(
      { actual: text, expected: pattern, operator, stackStartFn: assertion, message },
      messageArgs,
    );
  };
}

/** @param {Settings} settings */
function createAssertions({ diff, skipPrototype }) {
  /** @param {string} operator @param {(actual: unknown, expected: unknown) => boolean} isSatisfied */
  const createComparison = (operator, isSatisfied) =>
    function assertion(/** @type {unknown[]} */ ...args) {
      if (args.length < 2) throw createMissingArgsError('actual', 'expected');
      const [actual, expected, ...messageArgs] = args;
      if (!isSatisfied(actual, expected))
        throwAssertionError({ actual, expected, operator, diff, stackStartFn: assertion }, messageArgs);
    };
  return {
    AssertionError,
    ok: createOk(),
    fail,
    equal: createComparison('==', isLooselyEqual),
    notEqual: createComparison('!=', (a, b) => !isLooselyEqual(a, b)),
    deepEqual: createComparison('deepEqual', (a, b) => deepEqual('loose', a, b)),
    notDeepEqual: createComparison('notDeepEqual', (a, b) => !deepEqual('loose', a, b)),
    deepStrictEqual: createComparison('deepStrictEqual', (a, b) => deepEqual('strict', a, b, skipPrototype)),
    notDeepStrictEqual: createComparison(
      'notDeepStrictEqual',
      (a, b) => !deepEqual('strict', a, b, skipPrototype),
    ),
    strictEqual: createComparison('strictEqual', Object.is),
    notStrictEqual: createComparison('notStrictEqual', (a, b) => !Object.is(a, b)),
    partialDeepStrictEqual: createComparison('partialDeepStrictEqual', (a, b) => deepEqual('partial', a, b)),
    match: createPatternAssertion('match', true),
    doesNotMatch: createPatternAssertion('doesNotMatch', false),
    throws,
    rejects,
    doesNotThrow,
    doesNotReject,
    ifError,
  };
}

/**
 * Returns `assertions` with the strict comparisons under the legacy names too.
 * @param {ReturnType<typeof createAssertions>} assertions
 */
function toStrictAssertions(assertions) {
  return {
    ...assertions,
    equal: assertions.strictEqual,
    notEqual: assertions.notStrictEqual,
    deepEqual: assertions.deepStrictEqual,
    notDeepEqual: assertions.notDeepStrictEqual,
  };
}

/** A set of assertions with its own options. */
class Assert {
  /** @param {Settings & { strict?: boolean }} [options] */
  constructor({ strict = true, diff = 'simple', skipPrototype = false } = {}) {
    validateOneOf(diff, 'options.diff', ['simple', 'full']);
    const assertions = createAssertions({ diff, skipPrototype });
    Object.assign(this, strict ? toStrictAssertions(assertions) : assertions);
  }
}

const assertions = createAssertions({});

export const strict = Object.assign(createOk(), toStrictAssertions(assertions), { Assert });
Object.assign(strict, { strict });

export default Object.assign(assertions.ok, assertions, { strict, Assert });
