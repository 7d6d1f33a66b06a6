// `AssertionError`, and its generated messages.

import { diff } from '../diff.js';
import { inspect } from '../inspect.js';
import { isObject, validateObject } from '../validate.js';

/** Two values whose combined length is at most this are shown as `a !== b`. */
const MAX_INLINE_LENGTH = 12;
const TERMINAL_WIDTH = 80;
const CONTEXT_LINES = 5;
const MAX_LINES = 50;

/** @type {Record<string, string>} */
const DIFF_HEADLINES = {
  strictEqual: 'Expected values to be strictly equal:',
  deepStrictEqual: 'Expected values to be strictly deep-equal:',
  partialDeepStrictEqual: 'Expected values to be partially and strictly deep-equal:',
};

/** @param {unknown} value */
const isReference = (value) => Object(value) === value;

/**
 * Formats `value` in full, with one property on each line.
 * @param {unknown} value
 */
function inspectFully(value) {
  return inspect(value, {
    compact: false,
    customInspect: false,
    depth: 1000,
    maxArrayLength: null,
    sorted: true,
    getters: true,
  });
}

/**
 * Copies `error` without its stack, which would differ from that of any other error.
 * @param {Error} error
 */
function copyWithoutStack(error) {
  const copy = Object.assign(Object.create(Object.getPrototypeOf(error)), error);
  for (const key of ['name', 'message', 'cause']) {
    if (key in error) Object.defineProperty(copy, key, { value: Reflect.get(error, key) });
  }
  return Object.defineProperty(copy, 'stack', { value: '' });
}

/** @param {string} text @param {number} limit */
function truncateText(text, limit) {
  return text.length > limit ? `${text.slice(0, limit - 3)}...` : text;
}

/** @param {string} text @param {boolean} full */
function truncateLines(text, full) {
  const lines = text.split('\n');
  return full || lines.length <= MAX_LINES ? text : `${lines.slice(0, MAX_LINES).join('\n')}\n...`;
}

/**
 * Formats two one-line values, with a caret under their first difference.
 * @param {string} actual
 * @param {string} expected
 */
function formatStackedDiff(actual, expected) {
  const index = actual.split('').findIndex((character, i) => character !== expected[i]);
  const caret =
    index > 2 && actual.length + expected.length <= TERMINAL_WIDTH ? `\n${' '.repeat(index + 2)}^` : '';
  return `+ actual - expected\n\n+ ${actual}\n- ${expected}${caret}`;
}

/** @param {string} actual @param {string} expected @param {boolean} full */
function formatLineDiff(actual, expected, full) {
  const edits = diff(
    actual.split('\n'),
    expected.split('\n'),
    (a, b) => a === b || a === `${b},` || `${a},` === b,
  );
  /** @type {string[]} */
  const lines = [];
  /** @type {string[]} */
  let common = [];
  let skippedNotice = '';
  for (const [side, line] of edits) {
    if (side === 0) {
      common.push(`  ${line}`);
      continue;
    }
    if (!full && common.length > CONTEXT_LINES + 2) {
      common.splice(CONTEXT_LINES, common.length - CONTEXT_LINES - 1, '...');
      skippedNotice = '\n... Skipped lines';
    }
    lines.push([...common, `${side > 0 ? '+' : '-'} ${line}`].join('\n'));
    common = [];
  }
  return `+ actual - expected${skippedNotice}\n\n${[...lines, ...(full ? common : common.slice(0, CONTEXT_LINES))].join('\n')}`;
}

/**
 * @param {unknown} actual
 * @param {unknown} expected
 * @param {string} operator
 * @param {boolean} full
 * @param {string} [custom]
 */
function describeDifference(actual, expected, operator, full, custom) {
  const a = inspectFully(actual);
  const b = inspectFully(expected);
  const byReference =
    operator === 'strictEqual' &&
    isReference(actual) &&
    isReference(expected) &&
    typeof actual === typeof expected;
  const headline =
    custom ||
    (byReference ? 'Expected "actual" to be reference-equal to "expected":' : DIFF_HEADLINES[operator]);
  if (!`${a}${b}`.includes('\n') && !(isObject(actual) && isObject(expected))) {
    const quotes = 2 * [actual, expected].filter((value) => typeof value === 'string').length;
    const isShort = a.length + b.length - quotes <= MAX_INLINE_LENGTH && !(actual === 0 && expected === 0);
    return `${headline}\n${isShort ? `\n${a} !== ${b}` : formatStackedDiff(a, b)}\n`;
  }
  if (a === b)
    return `${custom || 'Values have same structure but are not reference-equal:'}\n\n${truncateLines(a, full)}\n`;
  return `${headline}\n${formatLineDiff(a, b, full)}\n`;
}

/** @param {unknown} actual @param {string} operator @param {boolean} full */
function describeEquality(actual, operator, full) {
  let headline = 'Expected "actual" not to be strictly deep-equal to:';
  if (operator === 'notStrictEqual') {
    headline = `Expected "actual" ${isReference(actual) ? 'not to be reference-equal to "expected"' : 'to be strictly unequal to'}:`;
  }
  const text = truncateLines(inspectFully(actual), full);
  if (text.includes('\n')) return `${headline}\n\n${text}\n`;
  return `${headline}${text.length > 5 ? '\n\n' : ' '}${text}`;
}

/** @param {unknown} actual @param {unknown} expected @param {string} operator @param {boolean} full */
function describeComparison(actual, expected, operator, full) {
  if (operator === 'notStrictEqual' || operator === 'notDeepStrictEqual')
    return describeEquality(actual, operator, full);
  const [a, b] = [actual, expected].map((value) => truncateText(inspectFully(value), full ? Infinity : 512));
  if (operator === 'deepEqual')
    return `Expected values to be loosely deep-equal:\n\n${a}\n\nshould loosely deep-equal\n\n${b}`;
  if (operator !== 'notDeepEqual') return `${a} ${operator} ${b}`;
  if (a === b) return `Expected "actual" not to be loosely deep-equal to:\n\n${a}`;
  return `Expected values not to be loosely deep-equal:\n\n${a}\n\nshould not loosely deep-equal\n\n${b}`;
}

/**
 * @typedef {object} Failure
 * @property {unknown} [message]
 * @property {unknown} [actual]
 * @property {unknown} [expected]
 * @property {string} [operator]
 * @property {Function} [stackStartFn] The stack trace starts at this function's caller.
 * @property {'simple' | 'full'} [diff]
 */

/** @param {Failure} failure */
function buildMessage({ message, actual, expected, operator = '', diff }) {
  const custom = message === undefined || message === null ? undefined : String(message);
  const [a, b] =
    actual instanceof Error && expected instanceof Error
      ? [actual, expected].map(copyWithoutStack)
      : [actual, expected];
  if (Object.hasOwn(DIFF_HEADLINES, operator))
    return describeDifference(a, b, operator, diff === 'full', custom);
  return custom ?? describeComparison(a, b, operator, diff === 'full');
}

export class AssertionError extends Error {
  /** @param {Failure} options */
  constructor(options) {
    validateObject(options, 'options');
    super(buildMessage(options));
    this.generatedMessage = !options.message;
    this.code = 'ERR_ASSERTION';
    this.actual = options.actual;
    this.expected = options.expected;
    this.operator = options.operator;
    this.diff = options.diff ?? 'simple';
    // The first line of the stack uses `name` at the time of capture.
    Object.defineProperty(this, 'name', {
      value: `AssertionError [${this.code}]`,
      writable: true,
      configurable: true,
    });
    Error.captureStackTrace(this, options.stackStartFn ?? new.target);
    this.stack = String(this.stack);
    this.name = 'AssertionError';
  }

  toString() {
    return `${this.name} [${this.code}]: ${this.message}`;
  }
}
