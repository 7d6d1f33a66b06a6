// Stack traces, and the description of a thrown value that is sent to the engine.

import { EngineError, host } from './host.js';

const FRAME_PATTERN = /^\s+at (?:async )?(?:.*? \()??((?:file:\/\/|\/|[A-Za-z]:\\).*):(\d+):(\d+)\)?$/;
const TYPESCRIPT_URL_PATTERN = /\.[mc]?ts(?:$|[?#])/;

/**
 * Formats the `stack` of `error`. Omits the engine's frames, and maps positions to the TypeScript source.
 * @param {Error} error
 * @param {any[]} frames
 */
export function formatStack(error, frames) {
  if (typeof Error.prepareStackTrace === 'function') return Error.prepareStackTrace(error, frames);
  let stack = Error.prototype.toString.call(error);
  for (const frame of frames) {
    const name = frame.getFileName() ?? '';
    if (name.startsWith('ext:')) continue;
    let text = String(frame);
    if (TYPESCRIPT_URL_PATTERN.test(name)) {
      const line = frame.getLineNumber();
      const column = frame.getColumnNumber();
      text = text.replace(`${name}:${line}:${column}`, () => host.originalPosition(name, line, column));
    }
    stack += `\n    at ${text}`;
  }
  return stack;
}

/**
 * Returns the innermost position of `stack` in the plugin's own code, or else in a dependency.
 * @param {string} stack
 */
function findSourceLocation(stack) {
  const positions = stack.split('\n').flatMap((line) => {
    const frame = line.includes('<anonymous>:') ? null : FRAME_PATTERN.exec(line);
    return frame ? [`${host.getModulePath(frame[1])?.[0] ?? frame[1]}:${frame[2]}:${frame[3]}`] : [];
  });
  return positions.find((position) => !position.includes('node_modules')) ?? positions[0];
}

/**
 * @param {any} thrown
 * @returns {{kind: string, message: string, location?: string}}
 */
export function describeError(thrown) {
  try {
    if (thrown instanceof EngineError) return { kind: thrown.kind, message: thrown.message };
    const isDenied = [thrown, thrown?.cause].some((error) => error?.code === 'ERR_ACCESS_DENIED');
    let message = thrown?.message;
    if (typeof message !== 'string' || message === '' || thrown instanceof SyntaxError) {
      const isData = typeof thrown === 'object' && !(thrown instanceof Error);
      message = isData ? JSON.stringify(thrown) : String(thrown);
    }
    // As in Node, `fetch` errors have a generic message, with the reason in `cause`.
    if (/^(?:fetch failed|terminated)$/.test(message) && thrown.cause?.message) {
      message += `: ${thrown.cause.message}`;
    }
    const location = typeof thrown?.stack === 'string' ? findSourceLocation(thrown.stack) : undefined;
    return { kind: isDenied ? 'permission_denied' : 'threw', message, location };
  } catch {
    return { kind: 'threw', message: 'a value that cannot be shown was thrown' };
  }
}

/**
 * Logs `thrown` as a warning that starts with `prefix`, for errors that belong to no call.
 * @param {string} prefix
 * @param {unknown} thrown
 */
export function logWarning(prefix, thrown) {
  const { message, location } = describeError(thrown);
  host.log(2, `${prefix}: ${message}${location ? ` (at ${location})` : ''}`);
}

/** @type {(() => void)[]} Each function logs the incomplete last line of an output stream. */
export const outputFlushers = [];

/** Logs buffered output that has no final line feed. Call it before the plugin terminates. */
export function flushOutput() {
  for (const flush of outputFlushers) flush();
}

/**
 * @param {string} message
 * @param {string | undefined} location
 */
export function reportCrash(message, location) {
  try {
    flushOutput();
  } finally {
    host.crash(message, location);
  }
}

/** `node:process` sets `handle`, which returns whether one of the plugin's listeners handled the error. */
export const uncaught = {
  /** @type {(thrown: unknown, rejected?: Promise<unknown>) => boolean} */
  handle: () => false,
  /** False during cleanup, because a crash would interrupt the pending writes that cleanup waits for. */
  isFatal: true,
};

/**
 * Terminates the plugin, as Node terminates its process, unless one of the plugin's listeners handles
 * `thrown`.
 * @param {unknown} thrown
 * @param {Promise<unknown>} [rejectedPromise]
 */
export function reportUncaught(thrown, rejectedPromise) {
  try {
    if (uncaught.handle(thrown, rejectedPromise)) return;
  } catch (listenerError) {
    thrown = listenerError;
  }
  const kind = rejectedPromise ? 'unhandled rejection' : 'uncaught exception';
  if (!uncaught.isFatal) return logWarning(`plugin.dispose_failed: ${kind}`, thrown);
  const { message, location } = describeError(thrown);
  reportCrash(`${kind}: ${message}`, location);
}
