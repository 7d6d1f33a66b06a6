// Detects the completion of a stream, and destroys or aborts streams.

import { nextTick } from '../../../core/timers.js';
import { createAbortError, onAbort } from '../abort.js';
import { AbortError, createArgTypeError } from '../errors.js';
import { Subscriptions } from '../events/subscriptions.js';
import { validateAbortSignal, validateFunction, validateObject } from '../validate.js';
import { createPrematureCloseError } from './errors.js';
import * as status from './status.js';

/** @typedef {(error?: any) => void} Callback */
/** @typedef {{ readable?: boolean, writable?: boolean, error?: boolean, signal?: AbortSignal }} Options */

const STREAM_TYPES = ['ReadableStream', 'WritableStream', 'Stream'];

/**
 * Calls the callback once, when `stream` has ended, failed or closed prematurely. The listeners remain until
 * the returned function is called, so that a late 'error' does not become an uncaught exception.
 * @param {any} stream @param {[Callback] | [Options | null | undefined, Callback]} args
 * @returns {() => void}
 */
export function finished(stream, ...args) {
  const [rawOptions, callback] = args.length === 1 ? [{}, ...args] : args;
  const options = /** @type {Options} */ (rawOptions ?? {});
  validateObject(options, 'options');
  validateFunction(callback, 'callback');
  validateAbortSignal(options.signal, 'options.signal');

  const subscriptions = new Subscriptions();
  let isWaiting = true;
  const stopWatchingSignal = onAbort(options.signal, abort);
  /** @param {[error?: unknown]} outcome */
  function settle(...outcome) {
    if (!isWaiting) return;
    isWaiting = false;
    stopWatchingSignal();
    callback.apply(stream, outcome);
  }
  /** @param {Error} error */
  function abort(error) {
    subscriptions.clear();
    settle(error);
  }

  if (status.isWebStream(stream)) {
    status.getWebClosedPromise(stream).then(
      () => nextTick(settle),
      (error) => nextTick(settle, error),
    );
  } else if (status.isNodeStream(stream)) {
    watchNodeStream(stream, options, subscriptions, settle);
  } else {
    throw createArgTypeError('stream', STREAM_TYPES, stream);
  }
  if (options.signal?.aborted) nextTick(abort, createAbortError(options.signal));

  return () => {
    isWaiting = false;
    stopWatchingSignal();
    subscriptions.clear();
  };
}

/**
 * @param {any} stream
 * @param {Options} options
 * @param {Subscriptions} subscriptions
 * @param {Callback} settle
 */
function watchNodeStream(stream, options, subscriptions, settle) {
  const hasReadable = status.hasReadableSide(stream);
  const hasWritable = status.hasWritableSide(stream);
  const { readable = hasReadable, writable = hasWritable } = options;
  const side = stream._writableState ?? stream._readableState;
  let awaitsEnd = readable && !status.isFullyRead(stream, false);
  let awaitsFinish = writable && !status.isFullyWritten(stream, false);

  // If 'close' is certain to follow, wait for it, because the stream has then released its resources.
  const closesItself =
    side?.autoDestroy &&
    side.emitClose &&
    side.closed === false &&
    hasReadable === readable &&
    hasWritable === writable;
  const awaitsClose = () => closesItself && !stream.destroyed;

  const onEnd = () => {
    awaitsEnd = false;
    if (!awaitsFinish && !awaitsClose()) settle();
  };
  const onFinish = () => {
    awaitsFinish = false;
    if (!awaitsEnd && !awaitsClose()) settle();
  };
  const onClose = () => {
    const error = status.getStreamError(stream);
    const isReadIncomplete =
      awaitsEnd && hasReadable && typeof stream.resume === 'function' && !status.isFullyRead(stream);
    if (error && error !== true) settle(error);
    else if (isReadIncomplete || (awaitsFinish && !status.isFullyWritten(stream)))
      settle(createPrematureCloseError());
    else settle();
  };

  if (writable && !stream._writableState) {
    // Legacy streams emit no 'finish'.
    const onSilentFinish = () => stream.writable || onFinish();
    subscriptions.on(stream, 'end', onSilentFinish);
    subscriptions.on(stream, 'close', onSilentFinish);
  }
  subscriptions.on(stream, 'end', onEnd);
  subscriptions.on(stream, 'finish', onFinish);
  if (options.error !== false) subscriptions.on(stream, 'error', settle);
  subscriptions.on(stream, 'close', onClose);

  const isReadDone = () => !awaitsEnd || status.isReadable(stream) === false;
  const isWriteDone = () =>
    !awaitsFinish || (status.isWritable(stream) === false && !stream._writableState?.pendingcb);
  const isDone = () =>
    side?.errorEmitted || (!readable && writable && isWriteDone()) || (!writable && readable && isReadDone());
  if (side?.closed || (!closesItself && isDone())) nextTick(onClose);
}

/**
 * Destroys `stream`, whatever its implementation. An unfinished stream gets an `AbortError` if there is no
 * `reason`.
 * @param {any} stream @param {unknown} [reason]
 */
export function destroyAny(stream, reason) {
  if (!stream || status.isDestroyed(stream)) return;
  const error =
    reason || (status.isReadable(stream) || status.isWritable(stream) ? new AbortError() : reason);
  if (typeof stream.destroy === 'function') {
    stream.destroy(error);
  } else if (typeof stream.close === 'function') {
    stream.close();
  } else {
    nextTick(() => {
      if (error) stream.emit('error', error);
      stream.emit('close');
    });
  }
}

/** @template Stream @param {AbortSignal} signal @param {Stream} stream */
export function addAbortSignal(signal, stream) {
  validateAbortSignal(signal ?? null, 'signal');
  if (!status.isNodeStream(stream) && !status.isWebStream(stream))
    throw createArgTypeError('stream', STREAM_TYPES, stream);
  /** @param {Error} error */
  const abort = (error) =>
    status.isWebStream(stream) ? status.failWebStream(stream, error) : destroyAny(stream, error);
  if (signal.aborted) abort(createAbortError(signal));
  else finished(stream, onAbort(signal, abort));
  return stream;
}
