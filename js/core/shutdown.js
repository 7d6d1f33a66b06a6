// The last call into a plugin, at an unload, a reload or a shutdown.

import { flushOutput, uncaught } from './errors.js';

const { now } = Date;

/**
 * Each function completes work that the plugin has started. Its argument is the time since cleanup began, in
 * milliseconds.
 * @type {((elapsed: number) => Promise<void>)[]}
 */
export const finalizers = [];

/**
 * Runs the plugin's own `cleanUp`, and then the finalizers, even if it throws.
 * @param {Function} cleanUp
 */
export async function shutDownPlugin(cleanUp) {
  const startTime = now();
  uncaught.isFatal = false;
  try {
    await cleanUp();
  } finally {
    for (const finalize of finalizers) await finalize(now() - startTime);
    // The warm-up calls this function too, and the snapshot keeps the value of `isFatal`.
    uncaught.isFatal = true;
    flushOutput();
  }
}
