// One AES operation on bytes. Padding and tag verification are implemented here, not in Rust.

import { ByteTransform, FINISH, EMPTY_BYTES, concatChunks } from '../byte-transform.js';
import { constantTimeEqual } from './digests.js';

export const BLOCK_BYTES = 16;

/** @param {string} code @param {string} message */
const createError = (code, message) => Object.assign(new Error(message), { code });

export class Aes {
  #config;
  /**
   * @type {ByteTransform | undefined} Opened at the first input, when the additional authenticated data is
   *   complete.
   */
  #transform;
  /** @type {Uint8Array} A partial block, or a complete block that may be padding. */
  #buffered = EMPTY_BYTES;

  padding = true;

  /**
   * @type {Uint8Array | undefined} The GCM authentication tag: the expected one when decrypting, the computed
   *   one when encrypting.
   */
  tag;

  /** @param {string} mode @param {boolean} decrypt @param {Uint8Array} key @param {Uint8Array} iv */
  constructor(mode, decrypt, key, iv) {
    this.#config = { mode, decrypt, key: key.slice(), iv: iv.slice(), aad: EMPTY_BYTES };
  }

  get hasStarted() {
    return this.#transform !== undefined;
  }

  get #isBlockMode() {
    return ['ecb', 'cbc'].includes(this.#config.mode);
  }

  #open() {
    return (this.#transform ??= ByteTransform.open({ aes: this.#config }));
  }

  /** @param {Uint8Array} data */
  authenticate(data) {
    this.#config.aad = concatChunks([this.#config.aad, data]);
  }

  /** @param {Uint8Array} data */
  update(data) {
    if (!this.#isBlockMode) return this.#open().write(data);
    const input = concatChunks([this.#buffered, data]);
    const retainedLength =
      input.length % BLOCK_BYTES || (this.#config.decrypt && this.padding ? BLOCK_BYTES : 0);
    const split = Math.max(input.length - retainedLength, 0);
    this.#buffered = input.slice(split);
    return this.#open().write(input.subarray(0, split));
  }

  final() {
    const transform = this.#open();
    try {
      if (this.#isBlockMode) return this.#processLastBlock(transform);
      if (this.#config.mode === 'gcm') this.#storeOrVerifyTag(transform.write(EMPTY_BYTES, FINISH));
      return new Uint8Array(0);
    } finally {
      transform.close();
    }
  }

  /** @param {ByteTransform} transform */
  #processLastBlock(transform) {
    const buffered = this.#buffered;
    if (this.padding && !this.#config.decrypt) {
      const paddingLength = BLOCK_BYTES - buffered.length;
      return transform.write(concatChunks([buffered, new Uint8Array(paddingLength).fill(paddingLength)]));
    }
    if (buffered.length !== BLOCK_BYTES && (this.padding || buffered.length > 0)) {
      throw createError('ERR_OSSL_WRONG_FINAL_BLOCK_LENGTH', 'wrong final block length');
    }
    const block = transform.write(buffered);
    if (!this.padding) return block;
    const count = block[BLOCK_BYTES - 1];
    if (count === 0 || !constantTimeEqual(block.subarray(-count), new Uint8Array(count).fill(count))) {
      throw createError('ERR_OSSL_BAD_DECRYPT', 'bad decrypt');
    }
    return block.subarray(0, BLOCK_BYTES - count);
  }

  /** @param {Uint8Array} computed */
  #storeOrVerifyTag(computed) {
    if (!this.#config.decrypt) this.tag = computed;
    else if (!this.tag?.length || !constantTimeEqual(this.tag, computed.subarray(0, this.tag.length))) {
      throw new Error('Unsupported state or unable to authenticate data');
    }
  }
}

/** The valid lengths of a GCM tag, in bytes. */
export const TAG_LENGTHS = [4, 8, 12, 13, 14, 15, 16];
