// Lets a plugin's pending file operations finish before its isolate terminates.

import { host } from '../../../core/host.js';
import { finalizers } from '../../../core/shutdown.js';
import { setImmediate, setTimeout, stopTimeouts } from '../../../core/timers.js';
import { processInfo } from '../../../shared/process-info.js';

const { now } = Date;
const WARN_LEVEL = 2;

/**
 * One operation may start the next through a callback, a stream and a promise, each in a later event loop
 * iteration.
 */
const IDLE_ITERATION_COUNT = 8;
/**
 * A file that is open for writing is considered complete after this many milliseconds without an operation.
 */
const IDLE_TIMEOUT_MS = 250;
const POLL_INTERVAL_MS = 2;
/**
 * The fraction of the cleanup timeout after which no operation starts, so that the running ones can finish.
 */
const START_DEADLINE_FRACTION = 0.9;

/** The descriptors that are open for writing. @type {Set<number>} */
export const writableDescriptors = new Set();
/** The write streams that are neither finished nor destroyed. @type {Set<any>} */
export const openStreams = new Set();

let runningCount = 0;
let startedCount = 0;
let lastActivityTime = 0;
let isClosed = false;

/**
 * Runs and counts an asynchronous `operation`. After the start deadline it never starts, so that it cannot
 * truncate a file and then be interrupted.
 * @template T @param {() => Promise<T>} operation @returns {Promise<T>}
 */
export async function trackOperation(operation) {
  if (isClosed) return new Promise(() => {});
  runningCount++;
  startedCount++;
  try {
    return await operation();
  } finally {
    runningCount--;
    lastActivityTime = now();
  }
}

const yieldToEventLoop = () => new Promise((resolve) => setImmediate(resolve));
const waitForPoll = () => new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));

/** `pipe`, `pipeline` and `finished` all listen for the end of a stream. @param {any} stream */
const isAwaited = (stream) => stream.listenerCount('finish') > 0;

const isWriting = () =>
  runningCount > 0 ||
  [...openStreams].some(isAwaited) ||
  (writableDescriptors.size > 0 && now() - lastActivityTime < IDLE_TIMEOUT_MS);

/** Returns whether all operations ended before `deadline`. @param {number} deadline */
async function waitUntilIdle(deadline) {
  for (let idleIterationCount = 0; idleIterationCount < IDLE_ITERATION_COUNT;) {
    const wasWriting = isWriting();
    const previousCount = startedCount;
    if ((wasWriting || idleIterationCount === 0) && now() >= deadline) return !wasWriting;
    await (wasWriting ? waitForPoll() : yieldToEventLoop());
    idleIterationCount =
      wasWriting || isWriting() || startedCount !== previousCount ? 0 : idleIterationCount + 1;
  }
  return true;
}

finalizers.push(async (elapsed) => {
  const isIdle = await waitUntilIdle(now() - elapsed + processInfo.cleanupTimeout * START_DEADLINE_FRACTION);
  isClosed = true;
  if (!isIdle) {
    host.log(
      WARN_LEVEL,
      'the cleanup timeout expired while files were in use; end write streams during cleanup',
    );
  }
  // oxlint-disable-next-line no-unmodified-loop-condition -- `trackOperation` changes it meanwhile.
  while (runningCount > 0) await waitForPoll();
  stopTimeouts();
});
