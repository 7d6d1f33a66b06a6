// CompressionStream and DecompressionStream.

import { ReadableStream, WritableStream } from 'ext:deno_web/06_streams.js';
import { toByteView } from '../shared/buffer-source.js';
import { FINISH, EMPTY_BYTES, NO_FLUSH } from '../shared/byte-transform.js';
import { yieldToEventLoop } from '../shared/jobs.js';
import { Codec } from '../shared/zlib/codec.js';

/** The compressor and the decompressor of each format. */
const FORMATS = new Map([
  ['brotli', ['BrotliCompress', 'BrotliDecompress']],
  ['deflate', ['Deflate', 'Inflate']],
  ['deflate-raw', ['DeflateRaw', 'InflateRaw']],
  ['gzip', ['Gzip', 'Gunzip']],
]);

/** Not a `TransformStream`, which would decompress a whole chunk regardless of backpressure. */
class CodecStream {
  #readable;
  #writable;

  /**
   * @param {unknown} format
   * @param {number} direction 0 to compress or 1 to decompress: an index into a value of `FORMATS`.
   */
  constructor(format, direction) {
    const kind = FORMATS.get(String(format))?.[direction];
    if (kind === undefined) {
      const error = new TypeError(`The format must be one of ${[...FORMATS.keys()].join(', ')}`);
      throw Object.assign(error, { code: 'ERR_INVALID_ARG_VALUE' });
    }
    const codec = new Codec(kind, /* rejectsGarbage */ true);
    /** @type {ReadableStreamDefaultController} */
    let output;
    /** @type {WritableStreamDefaultController} */
    let input;
    let resume = () => {};

    /** @param {unknown} reason */
    const abortStreams = (reason) => {
      codec.close();
      output.error(reason);
      input.error(reason);
      resume();
    };
    /** @param {unknown} chunk @param {number} flush */
    const processChunk = async (chunk, flush) => {
      try {
        for (const outputChunk of codec.steps(toByteView(chunk, 'chunk'), flush)) {
          if (outputChunk.length > 0) output.enqueue(outputChunk);
          if (Number(output.desiredSize) < 0)
            await new Promise((resolve) => (resume = () => resolve(undefined)));
        }
      } catch (/** @type {any} */ cause) {
        const error =
          cause instanceof TypeError
            ? cause
            : Object.assign(new TypeError(cause.message, { cause }), { code: cause.code });
        abortStreams(error);
        throw error;
      }
    };

    this.#readable = new ReadableStream(
      {
        start: (/** @type {any} */ controller) => void (output = controller),
        pull: () => resume(),
        cancel: abortStreams,
      },
      // Large enough for callers that write a small message and close before they start to read.
      { highWaterMark: 1 << 20, size: (/** @type {Uint8Array} */ outputChunk) => outputChunk.length },
    );
    this.#writable = new WritableStream({
      start: (/** @type {any} */ controller) => void (input = controller),
      write: (/** @type {unknown} */ chunk) => processChunk(chunk, NO_FLUSH).then(yieldToEventLoop),
      close: () => processChunk(EMPTY_BYTES, FINISH).then(() => output.close()),
      abort: abortStreams,
    });
  }

  get readable() {
    return this.#readable;
  }

  get writable() {
    return this.#writable;
  }
}

export class CompressionStream extends CodecStream {
  /** @param {string} format */
  constructor(format) {
    super(format, 0);
  }
}

export class DecompressionStream extends CodecStream {
  /** @param {string} format */
  constructor(format) {
    super(format, 1);
  }
}
