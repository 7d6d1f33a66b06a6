// Runs the hashes, ciphers and compressors of the ops crate incrementally, in steps of bounded size.

import { op_transform_close, op_transform_copy, op_transform_open, op_transform_step } from 'ext:core/ops';

/** The maximum input length of one step. */
export const MAX_STEP_BYTES = 64 * 1024;

/** Flush modes, with zlib's values. */
export const NO_FLUSH = 0;
export const FINISH = 4;

const WAITING = 0;
const ENDED = 2;

export const EMPTY_BYTES = new Uint8Array(0);

const outputBuffer = new Uint8Array(2 * MAX_STEP_BYTES);

/** @typedef {Uint8Array<ArrayBuffer>} Chunk */

export class ByteTransform {
  #handle;

  /** Whether the output is complete. */
  ended = false;

  /** The number of input bytes consumed. Excludes data after the end of a compressed stream. */
  bytesRead = 0;

  /** @param {object} handle */
  constructor(handle) {
    this.#handle = handle;
  }

  /** @param {object} config The algorithm and its parameters, as `op_transform_open` expects them. */
  static open(config) {
    return new ByteTransform(op_transform_open(config));
  }

  /**
   * Yields the output chunks for one complete `input`, and then closes the transform.
   * @param {object} config @param {Uint8Array} input
   */
  static *once(config, input) {
    const transform = ByteTransform.open(config);
    try {
      yield* transform.steps(input, FINISH);
    } finally {
      transform.close();
    }
  }

  /**
   * Yields the output of each step, which may be empty.
   * @param {Uint8Array} input @param {number} [flush]
   * @returns {Generator<Chunk, void>}
   */
  *steps(input, flush = NO_FLUSH) {
    for (let rest = input; !this.ended;) {
      const isLast = rest.length <= MAX_STEP_BYTES;
      const stepInput = isLast ? rest : rest.subarray(0, MAX_STEP_BYTES);
      const [read, written, status] = op_transform_step(
        this.#handle,
        stepInput,
        outputBuffer,
        isLast ? flush : NO_FLUSH,
      );
      this.bytesRead += read;
      this.ended = status === ENDED;
      yield written === 0 ? EMPTY_BYTES : outputBuffer.slice(0, written);
      if (isLast && status === WAITING) return;
      rest = rest.subarray(read);
    }
  }

  /** @param {Uint8Array} input @param {number} [flush] */
  write(input, flush) {
    return concatChunks(this.steps(input, flush));
  }

  copy() {
    return new ByteTransform(op_transform_copy(this.#handle));
  }

  /** Frees the native state immediately, without waiting for garbage collection. */
  close() {
    op_transform_close(this.#handle);
  }
}

/**
 * Concatenates the chunks of `source` into an array with its own buffer.
 * @param {Iterable<Uint8Array>} source
 * @returns {Chunk}
 */
export function concatChunks(source) {
  const chunks = [];
  let length = 0;
  for (const chunk of source) {
    if (chunk.length > 0) chunks.push(chunk);
    length += chunk.length;
  }
  const output = new Uint8Array(length);
  let offset = 0;
  for (const chunk of chunks) {
    output.set(chunk, offset);
    offset += chunk.length;
  }
  return output;
}
