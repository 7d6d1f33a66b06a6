// node:stream

import { load } from '../core/lazy.js';
import './events.js';
import { Stream } from './internal/stream/base.js';
import { asBuffer, getDefaultHighWaterMark, setDefaultHighWaterMark } from './internal/stream/chunks.js';
import { Duplex, PassThrough, Transform, duplexPair } from './internal/stream/duplex.js';
import { addAbortSignal, destroyAny, finished } from './internal/stream/finished.js';
import { pipeline } from './internal/stream/pipeline.js';
import { Readable } from './internal/stream/readable.js';
import { isDestroyed, isDisturbed, isErrored, isReadable, isWritable } from './internal/stream/status.js';
import { Writable } from './internal/stream/writable.js';
import promises from './stream/promises.js';

const promisified = Symbol.for('nodejs.util.promisify.custom');
Object.defineProperty(pipeline, promisified, { value: promises.pipeline });
Object.defineProperty(finished, promisified, { value: promises.finished });

export default Object.assign(Stream, {
  Stream,
  Readable,
  Writable,
  Duplex,
  Transform,
  PassThrough,
  addAbortSignal,
  /** @param {unknown[]} stages */
  compose: (...stages) => load('node/internal/stream/compose.js').compose(...stages),
  destroy: destroyAny,
  duplexPair,
  finished,
  getDefaultHighWaterMark,
  isDestroyed,
  isDisturbed,
  isErrored,
  isReadable,
  isWritable,
  pipeline,
  promises,
  setDefaultHighWaterMark,
  _isArrayBufferView: ArrayBuffer.isView,
  _isUint8Array: (/** @type {unknown} */ value) => value instanceof Uint8Array,
  _uint8ArrayToBuffer: asBuffer,
});
