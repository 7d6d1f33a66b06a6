// node:timers/promises

import * as timers from '../../core/timers.js';
import { onAbort, throwIfAborted } from '../internal/abort.js';
import {
  validateAbortSignal,
  validateBoolean,
  validateNumber,
  validateObject,
} from '../internal/validate.js';

/** @typedef {{ signal?: AbortSignal, ref?: boolean }} Options */

/** @param {number | undefined} delay @param {Options} options */
function validateArguments(delay, options) {
  if (delay !== undefined) validateNumber(delay, 'delay');
  validateObject(options, 'options');
  validateAbortSignal(options.signal, 'options.signal');
  if (options.ref !== undefined) validateBoolean(options.ref, 'options.ref');
  throwIfAborted(options.signal);
}

/**
 * @template T
 * @param {(callback: () => void, delay?: number) => any} start @param {(handle: any) => void} clear
 * @param {number | undefined} delay @param {T} value @param {Options} options
 * @returns {Promise<T>}
 */
function waitForTimer(start, clear, delay, value, options) {
  return new Promise((resolve, reject) => {
    validateArguments(delay, options);
    const handle = start(() => {
      stopWatching();
      resolve(value);
    }, delay);
    if (options.ref === false) handle.unref();
    const stopWatching = onAbort(options.signal, (error) => {
      clear(handle);
      reject(error);
    });
  });
}

/** @param {number} [delay] @param {unknown} [value] @param {Options} [options] */
function setTimeout(delay, value, options = {}) {
  return waitForTimer(timers.setTimeout, timers.clearTimeout, delay, value, options);
}

/** @param {unknown} [value] @param {Options} [options] */
function setImmediate(value, options = {}) {
  return waitForTimer(timers.setImmediate, timers.clearImmediate, undefined, value, options);
}

/**
 * Intervals that elapse while the consumer is busy are yielded afterwards.
 * @param {number} [delay]
 * @param {unknown} [value]
 * @param {Options} [options]
 */
async function* setInterval(delay, value, options = {}) {
  validateArguments(delay, options);
  let pendingTickCount = 0;
  let wake = () => {};
  const handle = timers.setInterval(() => {
    pendingTickCount++;
    wake();
  }, delay);
  if (options.ref === false) handle.unref();
  const stopWatching = onAbort(options.signal, () => {
    timers.clearInterval(handle);
    wake();
  });

  try {
    for (;;) {
      for (; pendingTickCount > 0; pendingTickCount--) yield value;
      throwIfAborted(options.signal);
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
      });
    }
  } finally {
    timers.clearInterval(handle);
    stopWatching();
  }
}

const scheduler = {
  /** @param {number} delay @param {Options} [options] */
  wait: (delay, options) => setTimeout(delay, undefined, options),
  yield: () => setImmediate(),
};

export default { setTimeout, setImmediate, setInterval, scheduler };
