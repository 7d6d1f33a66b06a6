// One compression or decompression stream.

import { ByteTransform, FINISH } from '../byte-transform.js';
import { createNodeError } from '../node-error.js';
import { codes, constants } from './constants.js';

const GZIP_MAGIC = 0x1f;

/**
 * The algorithm and container format of each `node:zlib` class. `Unzip` detects its format from the first
 * byte.
 * @type {Record<string, string[]>}
 */
export const CODEC_KINDS = {
  BrotliCompress: ['brotliEncode'],
  BrotliDecompress: ['brotliDecode'],
  Deflate: ['deflate', 'zlib'],
  DeflateRaw: ['deflate', 'raw'],
  Gunzip: ['inflate', 'gzip'],
  Gzip: ['deflate', 'gzip'],
  Inflate: ['inflate', 'zlib'],
  InflateRaw: ['inflate', 'raw'],
  Unzip: ['inflate'],
};

export const DEFAULT_ZLIB_SETTINGS = { windowBits: 15, level: -1, memLevel: 8, strategy: 0 };
export const DEFAULT_BROTLI_SETTINGS = {
  mode: constants.BROTLI_DEFAULT_MODE,
  quality: constants.BROTLI_DEFAULT_QUALITY,
  windowBits: constants.BROTLI_DEFAULT_WINDOW,
  sizeHint: 0,
};

export class Codec {
  #name;
  #wrapper;
  #settings;
  #rejectsGarbage;
  /**
   * @type {ByteTransform | undefined} Opened at the first input, so that an idle stream allocates no native
   *   memory.
   */
  #transform;

  /** The number of input bytes consumed. */
  bytesRead = 0;

  /** Whether there was input after the end of the compressed stream. */
  hasSurplus = false;

  /**
   * @param {string} kind A key of `CODEC_KINDS`.
   * @param {boolean} rejectsGarbage Whether data after the end of the compressed stream is an error.
   * @param {object} [settings] Validated settings that replace the defaults.
   */
  constructor(kind, rejectsGarbage, settings) {
    [this.#name, this.#wrapper] = CODEC_KINDS[kind];
    this.isBrotli = this.#name.startsWith('brotli');
    this.#settings = { ...(this.isBrotli ? DEFAULT_BROTLI_SETTINGS : DEFAULT_ZLIB_SETTINGS), ...settings };
    this.#rejectsGarbage = rejectsGarbage;
  }

  /** @param {Uint8Array} input */
  #open(input) {
    this.#wrapper ??= input[0] === GZIP_MAGIC ? 'gzip' : 'zlib';
    const config = this.#name === 'brotliDecode' ? null : { ...this.#settings, wrapper: this.#wrapper };
    return ByteTransform.open({ [this.#name]: config });
  }

  /**
   * Yields the output of each step, which may be empty.
   * @param {Uint8Array} input @param {number} flush
   * @returns {Generator<import('../byte-transform.js').Chunk, void>}
   */
  *steps(input, flush) {
    if (input.length === 0 && flush !== FINISH && this.#name === 'inflate') return;
    try {
      let rest = input;
      do {
        if (this.#transform?.ended && !this.#startsMember(rest)) return;
        if (this.#transform?.ended !== false) this.#transform = this.#open(rest);
        const transform = /** @type {ByteTransform} */ (this.#transform);
        const previousBytesRead = transform.bytesRead;
        yield* transform.steps(rest, flush);
        this.bytesRead += transform.bytesRead - previousBytesRead;
        rest = rest.subarray(transform.bytesRead - previousBytesRead);
        if (transform.ended) transform.close();
        else if (flush === FINISH)
          throw Object.assign(new Error('unexpected end of file'), { code: 'Z_BUF_ERROR' });
      } while (rest.length > 0);
    } catch (/** @type {any} */ error) {
      if (error.code in codes) error.errno = codes[error.code];
      throw error;
    }
  }

  /**
   * Returns whether `rest` starts another gzip member. A gzip file is a series of members, optionally
   * followed by zeros.
   * @param {Uint8Array} rest The input after the end of a member.
   */
  #startsMember(rest) {
    if (rest.length === 0) return false;
    if (this.#rejectsGarbage) {
      throw createNodeError(
        TypeError,
        'ERR_TRAILING_JUNK_AFTER_STREAM_END',
        'There is data after the end of the compressed stream',
      );
    }
    this.hasSurplus ||= this.#name !== 'inflate' || this.#wrapper !== 'gzip' || rest[0] === 0;
    return !this.hasSurplus;
  }

  /**
   * Changes the settings for a stream that has not started.
   * @param {{level: number, strategy: number}} settings
   */
  tune(settings) {
    if (this.#transform === undefined) Object.assign(this.#settings, settings);
  }

  reset() {
    this.close();
    this.#transform = undefined;
    this.hasSurplus = false;
  }

  close() {
    this.#transform?.close();
  }
}
