// The stream classes of `node:zlib`.

import { EMPTY_BYTES } from '../../../shared/byte-transform.js';
import { yieldToEventLoop, forwardToCallback } from '../../../shared/jobs.js';
import { constants } from '../../../shared/zlib/constants.js';
import { Buffer } from '../../buffer.js';
import stream from '../../stream.js';
import { toBuffer } from '../binary.js';
import { makeCallable } from '../callable.js';
import { NodeCodec, readNumberOption } from './options.js';
import { Handle } from './handle.js';

/** @type {any} */
const { Transform, finished } = stream;

const codec = Symbol('codec');
const resume = Symbol('resume');

/**
 * The flush mode of each empty marker chunk that `flush` adds to the write queue.
 * @type {WeakMap<object, number>}
 */
const flushes = new WeakMap();

/**
 * Yields the output of `steps` as Buffers of at most `size` bytes.
 * @param {Iterable<Uint8Array>} steps @param {number} size
 */
function* splitIntoChunks(steps, size) {
  for (const output of steps) {
    for (let offset = 0; offset < output.length; offset += size)
      yield toBuffer(output.subarray(offset, offset + size));
  }
}

/**
 * Pushes the output for `input`, respecting backpressure.
 * @param {any} zlib @param {Uint8Array} input @param {number} flush
 */
async function pushOutput(zlib, input, flush) {
  await yieldToEventLoop();
  if (zlib.destroyed) return;
  for (const chunk of splitIntoChunks(zlib[codec].steps(input, flush), zlib._chunkSize)) {
    // The output of a flush ignores backpressure, because its caller may not read until its callback has run.
    if (!zlib.push(chunk) && input.length > 0) await new Promise((resolve) => (zlib[resume] = resolve));
    if (zlib.destroyed) return;
  }
  if (zlib[codec].hasSurplus) zlib.push(null);
}

class ZlibBase extends Transform {
  /** @param {string} kind @param {any} options */
  constructor(kind, options) {
    super({
      ...options,
      flush: undefined,
      encoding: undefined,
      objectMode: false,
      writableObjectMode: false,
    });
    const own = /** @type {any} */ (this);
    own[codec] = new NodeCodec(kind, options);
    this._chunkSize = readNumberOption(
      options,
      'chunkSize',
      constants.Z_MIN_CHUNK,
      Infinity,
      constants.Z_DEFAULT_CHUNK,
    );
    this._handle = new Handle(own[codec]);
    this._outOffset = 0;
  }

  /** The output buffer for `_handle.writeSync`. */
  get _outBuffer() {
    return Buffer.alloc(this._chunkSize);
  }

  /** @returns {number} */
  get bytesWritten() {
    return /** @type {any} */ (this)[codec].bytesRead;
  }

  /** @this {any} @param {Uint8Array} chunk @param {string} _encoding @param {Function} callback */
  _transform(chunk, _encoding, callback) {
    forwardToCallback(pushOutput(this, chunk, flushes.get(chunk) ?? this[codec].flush), callback);
  }

  /** @this {any} @param {Function} callback */
  _flush(callback) {
    forwardToCallback(pushOutput(this, EMPTY_BYTES, this[codec].finishFlush), callback);
  }

  /** @this {any} @param {number} size */
  _read(size) {
    this[resume]?.();
    super._read(size);
  }

  /** @this {any} @param {unknown} error @param {Function} callback */
  _destroy(error, callback) {
    this[codec].close();
    this[resume]?.();
    callback(error);
  }

  /**
   * Undocumented, but packages call it to use a stream synchronously.
   * @this {any}
   * @param {Uint8Array} chunk
   * @param {number} kind
   */
  _processChunk(chunk, kind) {
    return Buffer.concat([
      ...splitIntoChunks(this[codec].steps(chunk, this[codec].toFlush(kind)), this._chunkSize),
    ]);
  }

  /** @this {any} @param {any[]} args A flush mode and a callback, both optional. */
  flush(...args) {
    const callback = args.find((argument) => typeof argument === 'function');
    if (this.writableEnded) {
      if (callback) finished(this, { readable: false }, () => callback());
      return;
    }
    const marker = Buffer.alloc(0);
    flushes.set(marker, this[codec].toFlush(typeof args[0] === 'number' ? args[0] : constants.Z_FULL_FLUSH));
    this.write(marker, callback);
  }

  /** @this {any} @param {number} level @param {number} strategy @param {Function} [callback] */
  params(level, strategy, callback) {
    this[codec].tune({ level, strategy });
    this.flush(constants.Z_SYNC_FLUSH, callback);
  }

  /** @this {any} */
  reset() {
    this[codec].reset();
  }

  /** @this {any} @param {Function} [callback] */
  close(callback) {
    if (callback) finished(this, callback);
    this.destroy();
  }
}

/** @param {string} kind A key of `CODEC_KINDS`. @returns {any} */
export function defineStream(kind) {
  class Stream extends ZlibBase {
    /** @param {object} [options] */
    constructor(options) {
      super(kind, options ?? {});
    }
  }
  return makeCallable(Object.defineProperty(Stream, 'name', { value: kind }));
}
