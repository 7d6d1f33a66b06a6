// `AbortSignal` handling for Node's APIs.

import { AbortError } from './errors.js';

/** @param {AbortSignal} signal */
export function createAbortError(signal) {
  return new AbortError(undefined, { cause: signal.reason });
}

/** @param {AbortSignal | undefined} signal */
export function throwIfAborted(signal) {
  if (signal?.aborted) throw createAbortError(signal);
}

/**
 * Calls `listener` with an `AbortError` if `signal` aborts later.
 * @param {AbortSignal | undefined} signal
 * @param {(error: AbortError) => void} listener
 * @returns {() => void} A function that removes the listener.
 */
export function onAbort(signal, listener) {
  if (!signal) return () => {};
  const notify = () => listener(createAbortError(signal));
  signal.addEventListener('abort', notify, { once: true });
  return () => signal.removeEventListener('abort', notify);
}
