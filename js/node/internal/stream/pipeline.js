// `pipeline`: connects streams, iterables and functions, and destroys them all when one fails.

import { load } from '../../../core/lazy.js';
import { nextTick } from '../../../core/timers.js';
import { createAbortError, onAbort } from '../abort.js';
import { createArgTypeError, createReturnValueError, createMissingArgsError } from '../errors.js';
import { validateAbortSignal, validateFunction } from '../validate.js';
import { PassThrough } from './duplex.js';
import { createPrematureCloseError, createUnableToPipeError } from './errors.js';
import { destroyAny, finished } from './finished.js';
import { Notifier } from './iteration.js';
import { Readable } from './readable.js';
import * as status from './status.js';

/** @typedef {(error?: any, value?: unknown) => void} Callback */
/** @typedef {{ signal?: AbortSignal, end?: boolean }} Options */

/** @param {any[]} args The stages, or an array of them, and then a callback. */
export function pipeline(...args) {
  const callback = args.pop();
  validateFunction(callback, 'streams[stream.length - 1]');
  return startPipeline(args, /** @type {Callback} */ (callback));
}

/**
 * @param {any[]} args
 * @param {Callback} callback
 * @param {Options} [options]
 * @returns {any} The last stream.
 */
export function startPipeline(args, callback, options = {}) {
  const stages = args.length === 1 && Array.isArray(args[0]) ? args[0] : args;
  if (stages.length < 2) throw createMissingArgsError('streams');
  validateAbortSignal(options.signal, 'options.signal');
  return new Pipeline(callback).start(stages, options);
}

/** @param {any} error */
const isSecondaryError = (error) =>
  error.code === 'ERR_STREAM_PREMATURE_CLOSE' || error.name === 'AbortError';

/** @param {any} stage */
function convertWebStage(stage) {
  if (!status.isWebStream(stage) && !status.isWebPair(stage)) return stage;
  return load('node/internal/stream/web.js').fromAnyWeb(stage, { objectMode: true, highWaterMark: 1 });
}

/** @param {any} source */
function toIterable(source) {
  if (status.isIterable(source)) return source;
  if (status.hasReadableSide(source)) return Readable.wrap(source);
  throw createArgTypeError('val', ['Readable', 'Iterable', 'AsyncIterable'], source);
}

class Pipeline {
  /** The number of incomplete transfers. */
  #pending = 0;
  /** @type {any} */
  #error;
  #isAborted = false;
  /** The result of the last stage, if that is an async function. @type {unknown} */
  #value;
  /** The streams to destroy if the pipeline stops now. @type {Set<any>} */
  #unfinished = new Set();
  /**
   * The last stream. It is not destroyed on success, because the caller may continue to read it.
   * @type {any}
   */
  #last;
  /**
   * Remove listeners on success, so that a last stream that is still in use reports its own errors.
   * @type {(() => void)[]}
   */
  #releases = [];
  /** @type {AbortController | undefined} */
  #controller;
  #stopWatchingSignal = () => {};
  #callback;

  /** @param {Callback} callback */
  constructor(callback) {
    this.#callback = callback;
  }

  /** @param {any[]} stages @param {Options} options */
  start(stages, { signal, end = true }) {
    let output;
    for (const [index, rawStage] of stages.entries()) {
      const stage = convertWebStage(rawStage);
      const isFirst = index === 0;
      const isLast = index === stages.length - 1;
      const shouldEnd = (!isLast || end !== false) && !status.isStdio(stage);
      if (status.isNodeStream(stage)) {
        if (!isFirst && (stage.closed || stage.destroyed)) throw createUnableToPipeError();
        this.#watchStream(stage, isFirst, isLast, shouldEnd);
      }

      if (typeof stage === 'function') {
        output = this.#callStage(stage, isFirst ? [] : [toIterable(output)], isLast);
      } else if (isFirst) {
        output = status.isIterable(stage) || status.hasReadableSide(stage) ? stage : toDuplex(stage);
      } else {
        const destination = status.isNodeStream(stage) ? stage : toDuplex(stage);
        this.#connect(output, destination, shouldEnd, isLast);
        output = destination;
      }
    }

    const abort = (/** @type {Error} */ error) => {
      this.#isAborted = true;
      this.#stop(error);
    };
    if (signal?.aborted) nextTick(abort, createAbortError(signal));
    this.#stopWatchingSignal = onAbort(signal, abort);
    return typeof stages.at(-1) === 'function' ? output : stages.at(-1);
  }

  /** @param {any} stream @param {boolean} isFirst @param {boolean} isLast @param {boolean} shouldEnd */
  #watchStream(stream, isFirst, isLast, shouldEnd) {
    const onError = (/** @type {any} */ error) => error && !isSecondaryError(error) && this.#stop(error);
    const releases = [() => stream.removeListener('error', onError)];
    if (shouldEnd) {
      this.#unfinished.add(stream);
      releases.push(
        finished(
          stream,
          { readable: !isLast, writable: !isFirst },
          (error) => error || this.#unfinished.delete(stream),
        ),
      );
    }
    stream.on('error', onError);
    if (isLast) this.#last = stream;
    if (!shouldEnd || (isLast && status.isReadable(stream))) this.#releases.push(...releases);
  }

  /** @param {Function} stage @param {unknown[]} inputs @param {boolean} isLast */
  #callStage(stage, inputs, isLast) {
    this.#controller ??= new AbortController();
    const result = stage(...inputs, { signal: this.#controller.signal });
    if (!isLast) {
      if (status.isIterable(result) || status.isNodeStream(result)) return result;
      throw createReturnValueError(
        'Iterable, AsyncIterable or Stream',
        inputs.length > 0 ? 'transform' : 'source',
        result,
      );
    }

    // `pipeline` must return a stream, whatever the function returns.
    const output = /** @type {any} */ (new PassThrough({ objectMode: true }));
    this.#watchStream(output, false, true, true);
    if (typeof result?.then === 'function') {
      const report = this.#beginTransfer();
      const onValue = (/** @type {unknown} */ value) => {
        this.#value = value;
        output.end(value);
        report();
      };
      result.then(onValue, report);
    } else if (status.isIterable(result)) {
      this.#pump(result, output, true);
    } else {
      throw createReturnValueError('AsyncIterable or Promise', 'destination', result);
    }
    return output;
  }

  /** @param {any} source @param {any} destination @param {boolean} shouldEnd @param {boolean} isLast */
  #connect(source, destination, shouldEnd, isLast) {
    if (!status.hasReadableSide(source)) {
      this.#pump(toIterable(source), destination, shouldEnd);
      return;
    }
    const reportRead = this.#beginTransfer();
    const reportWritten = this.#beginTransfer();
    let isEnded = false;
    const end = () => {
      isEnded = true;
      destination.end();
    };

    if (shouldEnd) destination.on('close', () => isEnded || this.#stop(createPrematureCloseError()));
    source.pipe(destination, { end: false });
    finished(source, { readable: true, writable: false }, (error) => {
      // Some packages emit 'close' themselves, before their last data has been emitted.
      const side = source._readableState;
      const isStillFlowing =
        error && isSecondaryError(error) && side?.ended && !side.errored && !side.closeEmitted;
      if (isStillFlowing) source.once('end', reportRead).once('error', reportRead);
      else reportRead(error);
    });
    if (!shouldEnd) {
      // This destination never finishes, so only its errors are observed.
      this.#releases.push(
        finished(destination, { readable: false, writable: true }, (error) => error && this.#stop(error)),
      );
      reportWritten();
      return;
    }
    if (status.isFullyRead(source)) nextTick(end);
    else source.once('end', end);
    const release = finished(destination, { readable: false, writable: true }, reportWritten);
    if (isLast && status.isReadable(destination)) this.#releases.push(release);
  }

  /** @param {any} iterable @param {any} destination @param {boolean} shouldEnd */
  async #pump(iterable, destination, shouldEnd) {
    const report = this.#beginTransfer();
    const notifier = new Notifier();
    /** @type {{ error: unknown } | undefined} */
    let outcome;
    const release = finished(destination, { readable: false }, (error) => {
      outcome = { error };
      notifier.notify();
    });
    const waitForDrain = async () => {
      if (!outcome) await notifier.wait();
      if (outcome) throw outcome.error ?? createPrematureCloseError();
    };
    destination.on('drain', notifier.notify);

    let failure;
    try {
      if (destination.writableNeedDrain) await waitForDrain();
      for await (const chunk of iterable) if (!destination.write(chunk)) await waitForDrain();
      if (shouldEnd) {
        destination.end();
        while (!outcome) await notifier.wait();
        failure = outcome.error;
      }
    } catch (error) {
      failure = error;
    }
    release();
    destination.removeListener('drain', notifier.notify);
    report(failure);
  }

  /** Counts a new transfer, and returns its completion callback. */
  #beginTransfer() {
    this.#pending++;
    return (/** @type {unknown} */ error = undefined) => {
      this.#pending--;
      if (error || this.#pending === 0) this.#stop(error);
      if (this.#pending === 0) this.#complete();
    };
  }

  /** @param {any} error */
  #stop(error) {
    // Destroying the streams causes secondary errors, which may arrive before the root cause.
    const takesPrecedence =
      !this.#error ||
      (isSecondaryError(this.#error) && !this.#isAborted && error && !isSecondaryError(error));
    if (error && takesPrecedence) this.#error = error;
    if (!this.#error) this.#unfinished.delete(this.#last);
    const streams = [...this.#unfinished];
    this.#unfinished.clear();
    for (const stream of streams) destroyAny(stream, this.#error ?? createPrematureCloseError());
    this.#stopWatchingSignal();
    this.#controller?.abort();
  }

  #complete() {
    if (!this.#error) for (const release of this.#releases) release();
    nextTick(this.#callback, this.#error, this.#value);
  }
}

/** @param {unknown} stage */
function toDuplex(stage) {
  return load('node/internal/stream/compose.js').toDuplex(stage, 'body');
}
