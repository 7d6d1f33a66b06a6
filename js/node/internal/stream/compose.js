// `compose` and `Duplex.from`, which wrap streams, iterables or functions in one duplex.

import { load } from '../../../core/lazy.js';
import {
  AbortError,
  createArgTypeError,
  createArgValueError,
  createReturnValueError,
  createMissingArgsError,
} from '../errors.js';
import { Duplex, PassThrough } from './duplex.js';
import { destroyAny, finished } from './finished.js';
import { fromIterable } from './iteration.js';
import { startPipeline } from './pipeline.js';
import * as status from './status.js';

/** @typedef {import('./side.js').Callback} Callback */

const SOURCE_TYPES = [
  'Blob',
  'ReadableStream',
  'WritableStream',
  'Stream',
  'Iterable',
  'AsyncIterable',
  'Function',
  'Promise',
];

/**
 * Creates a duplex that writes to `input` and reads from `output`. Either may be missing.
 * @param {any} input @param {any} output
 * @param {Promise<unknown>} [work] The processing of the input. 'finish' waits for it, and its rejection
 *   destroys the duplex.
 * @returns {any}
 */
function createDuplexAdapter(input, output, work) {
  const duplex = new Duplex({
    writable: Boolean(input),
    readable: Boolean(output),
    writableObjectMode: input?.writableObjectMode,
    readableObjectMode: output?.readableObjectMode,
    read: () => output.resume(),
    write(/** @type {unknown} */ chunk, /** @type {string} */ encoding, /** @type {Callback} */ callback) {
      if (input.write(chunk, encoding)) callback();
      else input.once('drain', callback);
    },
    final(/** @type {Callback} */ callback) {
      input.end();
      Promise.all([written, work]).then(() => callback(), callback);
    },
    destroy(/** @type {unknown} */ reason, /** @type {Callback} */ callback) {
      const isComplete = duplex._readableState.endEmitted && duplex._writableState.finished;
      const error = reason ?? (isComplete ? null : new AbortError());
      if (error) for (const stream of [input, output]) destroyAny(stream, error);
      callback(error);
    },
  });

  const destroyOnError = (/** @type {unknown} */ error) => error && duplex.destroy(error);
  const written = new Promise((resolve) => {
    if (input)
      finished(input, { readable: false }, (error) => (error ? destroyOnError(error) : resolve(undefined)));
  });
  work?.catch(destroyOnError);
  if (output) {
    finished(output, { writable: false }, (error) => (error ? destroyOnError(error) : duplex.push(null)));
    output.pause().on('data', (/** @type {unknown} */ chunk) => duplex.push(chunk) || output.pause());
  }
  return duplex;
}

/**
 * @param {Function} body An async generator function, or an async function that only consumes its input.
 * @param {string} name
 */
function fromFunction(body, name) {
  const input = new PassThrough({ objectMode: true, highWaterMark: 1 });
  const controller = new AbortController();
  input.on('error', () => controller.abort());
  const result = body(input.iterator({ destroyOnReturn: false }), { signal: controller.signal });

  if (status.isNodeStream(result)) return toDuplex(result, name);
  if (status.isIterable(result)) {
    const output = fromIterable(Duplex, result, { writable: false });
    // The function may return before its input has ended.
    output.on('end', () => input.resume());
    return createDuplexAdapter(input, output);
  }
  if (typeof result?.then !== 'function')
    throw createReturnValueError('Iterable, AsyncIterable or AsyncFunction', name, result);
  const work = Promise.resolve(result).then((value) => {
    if (value !== null && value !== undefined) throw createReturnValueError('nully', 'body', value);
    input.resume();
  });
  return createDuplexAdapter(input, undefined, work);
}

/** @param {PromiseLike<unknown>} promise */
function fromPromise(promise) {
  const duplex = new Duplex({ objectMode: true, writable: false, read() {} });
  const onValue = (/** @type {unknown} */ value) => {
    if (value !== null && value !== undefined) duplex.push(value);
    duplex.push(null);
  };
  promise.then(onValue, (error) => duplex.destroy(error));
  return duplex;
}

/** @param {any} source @param {string} name The argument's name, for error messages. @returns {any} */
export function toDuplex(source, name) {
  if (status.isNodeStream(source)) {
    const isWritable = status.hasWritableSide(source);
    const isReadable = status.hasReadableSide(source);
    return isWritable && isReadable
      ? source
      : createDuplexAdapter(isWritable ? source : undefined, isReadable ? source : undefined);
  }
  if (status.isWebStream(source))
    return toDuplex(load('node/internal/stream/web.js').fromAnyWeb(source), name);
  if (typeof source === 'function') return fromFunction(source, name);
  if (status.isIterable(source)) return fromIterable(Duplex, source, { writable: false });
  if (typeof source?.then === 'function') return fromPromise(source);
  if (typeof source?.writable === 'object' || typeof source?.readable === 'object') {
    const [input, output] = [source.writable, source.readable].map((part) =>
      !part || status.isNodeStream(part) ? part : toDuplex(part, name),
    );
    return createDuplexAdapter(input, output);
  }
  if (source instanceof Blob) return fromPromise(source.arrayBuffer());
  throw createArgTypeError(name, [...SOURCE_TYPES, '{ readable, writable } pair'], source);
}

/** @param {any[]} stages */
export function compose(...stages) {
  if (stages.length === 0) throw createMissingArgsError('streams');
  if (stages.length === 1) return toDuplex(stages[0], 'body');
  const streams = stages.map((stage, index) => {
    const name = `streams[${index}]`;
    const stream = status.isNodeStream(stage) ? stage : toDuplex(stage, name);
    if (index < stages.length - 1 && !status.isReadable(stream))
      throw createArgValueError(name, stage, 'must be readable');
    if (index > 0 && !status.isWritable(stream)) throw createArgValueError(name, stage, 'must be writable');
    return stream;
  });

  const head = streams[0];
  const tail = streams.at(-1);
  const isWritable = status.isWritable(head);
  const isReadable = status.isReadable(tail);
  const work = new Promise((resolve, reject) => {
    startPipeline(streams, (error) => (error ? reject(error) : resolve(undefined)));
  });
  const duplex = createDuplexAdapter(isWritable ? head : undefined, isReadable ? tail : undefined, work);
  // A duplex that is neither readable nor writable would otherwise never close.
  if (!isWritable && !isReadable)
    work.then(
      () => duplex.destroy(),
      () => {},
    );
  return duplex;
}
