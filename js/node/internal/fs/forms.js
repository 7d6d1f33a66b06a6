// Each file operation is defined once, as a function that validates its arguments and returns its steps: a
// generator that yields requests to Rust. This module derives the synchronous, callback and promise forms.

import { op_fs, op_fs_async } from 'ext:core/ops';
import { setImmediate } from '../../../core/timers.js';
import { validateFunction } from '../validate.js';
import { trackOperation } from './pending.js';

/**
 * A `Request` of `ops/src/fs/request.rs`, alone or with the bytes to write.
 * @typedef {object | [request: object, data: Uint8Array]} Step
 */
/** @template [T=any] @typedef {Generator<Step, T, any>} Steps */
/** @typedef {(...args: any[]) => Steps} Operation */

/** @param {Function} op @param {Step} step */
function sendStep(op, step) {
  return Array.isArray(step) ? op(step[0], process.cwd(), step[1]) : op(step, process.cwd(), null);
}

/**
 * A path outside the grants appears not to exist. `cause` lets the engine still report a permission error.
 * @param {any} error
 */
function attachDenialCause(error) {
  if (error?.denial) {
    const value = Object.assign(new Error(error.denial), { code: 'ERR_ACCESS_DENIED' });
    Object.defineProperty(error, 'cause', { value, writable: true, configurable: true });
    delete error.denial;
  }
  return error;
}

/** @template T @param {Steps<T>} steps @returns {T} */
export function runSync(steps) {
  let next = steps.next();
  while (!next.done) {
    let reply;
    try {
      reply = sendStep(op_fs, next.value);
    } catch (error) {
      next = steps.throw(attachDenialCause(error));
      continue;
    }
    next = steps.next(reply);
  }
  return next.value;
}

/** @template T @param {Steps<T>} steps @returns {Promise<T>} */
export const runAsync = (steps) => trackOperation(() => runUntracked(steps));

/**
 * Like `runAsync`, for steps that an unload neither waits for nor blocks.
 * @template T @param {Steps<T>} steps @returns {Promise<T>}
 */
export async function runUntracked(steps) {
  let next = steps.next();
  while (!next.done) {
    let reply;
    try {
      reply = await (next.value instanceof Promise ? next.value : sendStep(op_fs_async, next.value));
    } catch (error) {
      next = steps.throw(attachDenialCause(error));
      continue;
    }
    next = steps.next(reply);
  }
  return next.value;
}

/**
 * Returns the steps of an operation that makes one request.
 * @param {Step} step
 * @param {(reply: any) => any} [finish] Converts the reply. By default the result is `undefined`.
 * @returns {Steps}
 */
export function* sendRequest(step, finish) {
  const reply = yield step;
  return finish?.(reply);
}

/**
 * Returns the result of `steps`, or `undefined` if they fail with one of `codes`.
 * @template T @param {Steps<T>} steps @param {string[]} codes
 * @returns {Steps<T | undefined>}
 */
export function* ignoreErrorCodes(steps, ...codes) {
  try {
    return yield* steps;
  } catch (error) {
    if (codes.includes(/** @type {any} */ (error).code)) return undefined;
    throw error;
  }
}

/** @param {Operation} operation @returns {(...args: any[]) => any} */
export const toSyncForm =
  (operation) =>
  (...args) =>
    runSync(operation(...args));

/** @param {Operation} operation @returns {(...args: any[]) => Promise<any>} */
export const toPromiseForm =
  (operation) =>
  async (...args) =>
    runAsync(operation(...args));

/**
 * Invalid arguments throw synchronously. The callback always runs in a later event loop iteration and outside
 * any promise, so its exceptions are uncaught.
 * @param {Operation} operation
 * @param {(result: any, args: any[]) => unknown[]} [toCallbackArgs] Returns the callback's arguments after
 *   the error.
 * @returns {(...args: any[]) => void}
 */
export function toCallbackForm(
  operation,
  toCallbackArgs = (result) => (result === undefined ? [] : [result]),
) {
  return (...args) => {
    while (args.length > 0 && args.at(-1) === undefined) args.pop();
    const callback = args.pop();
    validateFunction(callback, 'cb');
    runAsync(operation(...args)).then(
      (result) => setImmediate(callback, null, ...toCallbackArgs(result, args)),
      (error) => setImmediate(callback, error),
    );
  };
}
