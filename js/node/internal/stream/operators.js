// The iterator helpers of Readable. Each export is the method of that name, with the stream as first
// argument.

import { Queue } from '../../../shared/queue.js';
import { createAbortError, onAbort, throwIfAborted } from '../abort.js';
import { createNodeError, createOutOfRangeError } from '../errors.js';
import { validateAbortSignal, validateFunction, validateInteger, validateObject } from '../validate.js';
import { Notifier } from './iteration.js';
import { Readable } from './readable.js';

/** @typedef {{ signal?: AbortSignal, concurrency?: number, highWaterMark?: number }} Options */
/** @typedef {(value: any, context: { signal: AbortSignal }) => any} Visitor */

/** Marks a result that is omitted from the output. */
const SKIP = Symbol('skip');

/** @param {Options | undefined} options */
function validateOptions(options) {
  validateObject(options ?? {}, 'options');
  validateAbortSignal(options?.signal ?? undefined, 'options.signal');
  return options ?? {};
}

/** @param {any} count */
function validateCount(count) {
  const number = Number(count) || 0;
  if (number < 0) throw createOutOfRangeError('number', '>= 0', number);
  return number;
}

/**
 * Validates the arguments synchronously, and yields `select(await fn(value), value)` for each value, in
 * order.
 * @param {any} stream @param {Visitor} fn @param {Options | undefined} options @param {(result: any, value:
 *   any) => unknown} select
 */
function visitValues(stream, fn, options, select) {
  validateFunction(fn, 'fn');
  const settings = validateOptions(options);
  const concurrency = Math.floor(settings.concurrency ?? 1);
  validateInteger(concurrency, 'options.concurrency', 1);
  const bufferSize = Math.floor(settings.highWaterMark ?? concurrency - 1);
  validateInteger(bufferSize, 'options.highWaterMark', 0);
  /** @param {unknown} value @param {{ signal: AbortSignal }} context */
  const task = async (value, context) => select(await fn(value, context), value);
  return runInOrder(stream, task, concurrency, concurrency + bufferSize, settings.signal);
}

/**
 * @param {any} stream @param {Visitor} task
 * @param {number} concurrency The maximum number of running tasks. @param {number} capacity The maximum
 *   number of tasks that are running or whose result is not yet consumed.
 * @param {AbortSignal | undefined} signal
 */
async function* runInOrder(stream, task, concurrency, capacity, signal) {
  const controller = new AbortController();
  const stopWatching = onAbort(signal, () => {
    controller.abort(signal?.reason);
    consumer.notify();
  });
  const producer = new Notifier();
  const consumer = new Notifier();
  /** @type {Queue<Promise<unknown>>} */
  const results = new Queue();
  let running = 0;
  let isExhausted = false;
  let isStopped = false;

  async function produce() {
    for await (const value of stream) {
      if (isStopped) return;
      const result = task(value, { signal: controller.signal });
      running++;
      result
        .catch(() => {
          isStopped = true;
        })
        .then(() => {
          running--;
          producer.notify();
        });
      results.push(result);
      consumer.notify();
      while (!isStopped && (running >= concurrency || results.length >= capacity)) await producer.wait();
    }
  }

  try {
    throwIfAborted(signal);
    const production = produce();
    const onExhausted = () => {
      isExhausted = true;
      consumer.notify();
    };
    production.then(onExhausted, onExhausted);
    while (results.length > 0 || !isExhausted) {
      throwIfAborted(signal);
      if (results.length === 0) {
        await consumer.wait();
        continue;
      }
      const result = await results.peek();
      throwIfAborted(signal);
      if (result !== SKIP) yield result;
      results.shift();
      producer.notify();
    }
    await production;
  } finally {
    isStopped = true;
    producer.notify();
    stopWatching();
  }
}

/**
 * Yields the values of `stream` until `signal` aborts.
 * @param {any} stream
 * @param {AbortSignal | undefined} signal
 */
async function* iterateValues(stream, signal) {
  if (signal?.aborted) {
    stream.on('error', () => {}).destroy(createAbortError(signal));
    throwIfAborted(signal);
  }
  const stopWatching = onAbort(signal, (error) => stream.destroy(error));
  try {
    yield* stream;
  } finally {
    stopWatching();
  }
}

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export function map(stream, fn, options) {
  return Readable.from(visitValues(stream, fn, options, (result) => result));
}

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export function filter(stream, fn, options) {
  return Readable.from(visitValues(stream, fn, options, (isKept, value) => (isKept ? value : SKIP)));
}

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export function flatMap(stream, fn, options) {
  const groups = visitValues(stream, fn, options, (group) => group);
  async function* flatten() {
    for await (const group of groups) yield* /** @type {any} */ (group);
  }
  return Readable.from(flatten());
}

/** @param {any} stream @param {number} count @param {Options} [options] */
export function drop(stream, count, options) {
  const { signal } = validateOptions(options);
  let remainingCount = validateCount(count);
  async function* rest() {
    for await (const value of iterateValues(stream, signal)) if (remainingCount-- <= 0) yield value;
  }
  return Readable.from(rest());
}

/** @param {any} stream @param {number} count @param {Options} [options] */
export function take(stream, count, options) {
  const { signal } = validateOptions(options);
  let remainingCount = validateCount(count);
  async function* takeValues() {
    for await (const value of iterateValues(stream, signal)) {
      if (remainingCount-- > 0) yield value;
      if (remainingCount <= 0) return;
    }
  }
  return Readable.from(takeValues());
}

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export async function forEach(stream, fn, options) {
  await visitValues(stream, fn, options, () => SKIP).next();
}

/**
 * Returns `{ value }` for the first value for which `fn` returns `expected`.
 * @param {any} stream @param {Visitor} fn @param {Options | undefined} options @param {boolean} expected
 * @returns {Promise<any>}
 */
async function findMatch(stream, fn, options, expected) {
  const matches = visitValues(stream, fn, options, (result, value) =>
    Boolean(result) === expected ? { value } : SKIP,
  );
  for await (const match of matches) return match;
  return undefined;
}

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export const find = async (stream, fn, options) => (await findMatch(stream, fn, options, true))?.value;

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export const some = async (stream, fn, options) => Boolean(await findMatch(stream, fn, options, true));

/** @param {any} stream @param {Visitor} fn @param {Options} [options] */
export const every = async (stream, fn, options) => !(await findMatch(stream, fn, options, false));

/** @param {any} stream @param {Options} [options] */
export const toArray = async (stream, options) =>
  Array.fromAsync(iterateValues(stream, validateOptions(options).signal));

/** @param {any} stream @param {Function} reducer @param {[initial?: unknown, options?: Options]} rest */
export async function reduce(stream, reducer, ...rest) {
  validateFunction(reducer, 'reducer');
  const { signal = new AbortController().signal } = validateOptions(rest[1]);
  let total = rest.length > 0 ? rest[0] : SKIP;
  for await (const value of iterateValues(stream, signal))
    total = total === SKIP ? value : await reducer(total, value, { signal });
  if (total === SKIP)
    throw createNodeError(
      TypeError,
      'ERR_MISSING_ARGS',
      'Reduce of an empty stream requires an initial value',
    );
  return total;
}
