// The part of Node's undocumented native handle that packages such as minizlib and pngjs use.

import { EMPTY_BYTES } from '../../../shared/byte-transform.js';

export class Handle {
  #codec;
  /** @type {Iterator<Uint8Array> | undefined} The steps of an input whose output did not fit. */
  #steps;
  /** @type {Uint8Array} */
  #unwritten = EMPTY_BYTES;

  /** @param {import('./options.js').NodeCodec} codec */
  constructor(codec) {
    this.#codec = codec;
  }

  close() {
    this.#codec.close();
  }

  /**
   * The caller repeats this call for as long as it fills `capacity` bytes of `output`.
   * @param {number} flush
   * @param {Uint8Array} input @param {number} start @param {number} length
   * @param {Uint8Array} output @param {number} offset @param {number} capacity
   * @returns {[inputLeft: number, roomLeft: number]}
   */
  writeSync(flush, input, start, length, output, offset, capacity) {
    this.#steps ??= this.#codec.steps(input.subarray(start, start + length), this.#codec.toFlush(flush));
    let written = 0;
    while (written < capacity) {
      if (this.#unwritten.length === 0) {
        const { done, value } = this.#steps.next();
        if (done) break;
        this.#unwritten = value;
      }
      const part = this.#unwritten.subarray(0, capacity - written);
      output.set(part, offset + written);
      written += part.length;
      this.#unwritten = this.#unwritten.subarray(part.length);
    }
    if (written < capacity) this.#steps = undefined;
    return [0, capacity - written];
  }
}
