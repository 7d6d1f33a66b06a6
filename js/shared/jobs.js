// Asynchronous forms of the work that Node does in its thread pool. They run on the plugin's thread, and
// yield to the event loop.

import { nextTick, setImmediate } from '../core/timers.js';
import { concatChunks } from './byte-transform.js';

const STEPS_PER_YIELD = 16;

/** @returns {Promise<void>} */
export const yieldToEventLoop = () => new Promise((resolve) => setImmediate(resolve));

/**
 * Runs `work` synchronously, before its inputs can change, and settles in a later event loop iteration.
 * Otherwise a loop that awaits it would starve the timers.
 * @template T @param {() => T} work @returns {Promise<T>}
 */
export async function settleLater(work) {
  try {
    return work();
  } finally {
    await yieldToEventLoop();
  }
}

/**
 * Like `concatChunks`, but yields to the event loop every `STEPS_PER_YIELD` steps.
 * @param {Iterable<Uint8Array>} steps
 */
export async function concatChunksAsync(steps) {
  const chunks = [];
  let count = 0;
  await yieldToEventLoop();
  for (const chunk of steps) {
    if (chunk.length > 0) chunks.push(chunk);
    if (++count % STEPS_PER_YIELD === 0) await yieldToEventLoop();
  }
  return concatChunks(chunks);
}

/**
 * Passes the result of `promise` to `callback` outside the promise chain, so that an error in `callback` is
 * an uncaught exception.
 * @param {Promise<unknown>} promise @param {Function} callback
 */
export function forwardToCallback(promise, callback) {
  promise.then(
    (value) => nextTick(callback, null, value),
    (error) => nextTick(callback, error),
  );
}
