// Cipheriv and Decipheriv, for AES.

import { load } from '../../../core/lazy.js';
import { EMPTY_BYTES } from '../../../shared/byte-transform.js';
import { Aes, BLOCK_BYTES, TAG_LENGTHS } from '../../../shared/crypto/aes.js';
import { toBuffer, toBytes } from '../binary.js';
import { createNodeError } from '../errors.js';
import { validateString } from '../validate.js';
import { toDataBytes } from './hash.js';
import { copySecretBytes } from './keys.js';
import { LazyTransform } from './lazy-transform.js';

/**
 * @type {Map<string, {name: string, mode: string, blockSize: number, ivLength?: number, keyLength: number}>}
 */
export const CIPHERS = new Map();
for (const bits of [128, 192, 256]) {
  for (const [mode, ivLength] of Object.entries({
    cbc: BLOCK_BYTES,
    ctr: BLOCK_BYTES,
    ecb: undefined,
    gcm: 12,
  })) {
    const name = `aes-${bits}-${mode}`;
    const blockSize = mode === 'cbc' || mode === 'ecb' ? BLOCK_BYTES : 1;
    CIPHERS.set(name, { name, mode, blockSize, ivLength, keyLength: bits / 8 });
  }
}

/** @param {string} name */
export const findCipher = (name) => CIPHERS.get(name.toLowerCase().replace(/^aes(\d+)$/, 'aes-$1-cbc'));

/** @param {string} operation */
const createInvalidStateError = (operation) =>
  createNodeError(Error, 'ERR_CRYPTO_INVALID_STATE', `Invalid state for operation ${operation}`);

/** @param {number} length */
const createInvalidTagError = (length) =>
  createNodeError(TypeError, 'ERR_CRYPTO_INVALID_AUTH_TAG', `Invalid authentication tag length: ${length}`);

class CipherBase extends LazyTransform {
  #aes;
  #isGcm;
  #isDecryption;
  #tagLength;
  #isFinal = false;
  /** @type {any} Buffers an incomplete character between calls. */
  #decoder;

  /**
   * @param {boolean} isDecryption @param {unknown} name @param {unknown} key @param {unknown} iv
   * @param {{authTagLength?: number, encoding?: string}} [options]
   */
  constructor(isDecryption, name, key, iv, options) {
    super(options);
    validateString(name, 'cipher');
    const secret = copySecretBytes(key, 'key', options?.encoding);
    const vector = iv === null ? EMPTY_BYTES : toBytes(iv, 'iv');
    const cipher = findCipher(name);
    if (!cipher) throw createNodeError(Error, 'ERR_CRYPTO_UNKNOWN_CIPHER', 'Unknown cipher');
    this.#isGcm = cipher.mode === 'gcm';
    if (this.#isGcm ? vector.length === 0 : vector.length !== (cipher.ivLength ?? 0)) {
      throw createNodeError(TypeError, 'ERR_CRYPTO_INVALID_IV', 'Invalid initialization vector');
    }
    if (secret.length !== cipher.keyLength) {
      throw createNodeError(RangeError, 'ERR_CRYPTO_INVALID_KEYLEN', 'Invalid key length');
    }
    this.#tagLength = options?.authTagLength ?? BLOCK_BYTES;
    if (this.#isGcm && !TAG_LENGTHS.includes(this.#tagLength)) throw createInvalidTagError(this.#tagLength);
    this.#isDecryption = isDecryption;
    this.#aes = new Aes(cipher.mode, isDecryption, secret, vector);
  }

  /** @param {Uint8Array} bytes @param {string | undefined} encoding @param {'write' | 'end'} method */
  #encodeOutput(bytes, encoding, method) {
    if (!encoding || encoding === 'buffer') return toBuffer(bytes);
    this.#decoder ??= new (load('node/string_decoder.js').default.StringDecoder)(encoding);
    return this.#decoder[method](toBuffer(bytes));
  }

  /** @param {unknown} data @param {string} [inputEncoding] @param {string} [outputEncoding] */
  update(data, inputEncoding, outputEncoding) {
    if (this.#isFinal) throw createInvalidStateError('update');
    return this.#encodeOutput(this.#aes.update(toDataBytes(data, inputEncoding)), outputEncoding, 'write');
  }

  /** @param {string} [outputEncoding] */
  final(outputEncoding) {
    if (this.#isFinal) throw createInvalidStateError('final');
    this.#isFinal = true;
    return this.#encodeOutput(this.#aes.final(), outputEncoding, 'end');
  }

  setAutoPadding(padding = true) {
    if (this.#isFinal) throw createInvalidStateError('setAutoPadding');
    this.#aes.padding = Boolean(padding);
    return this;
  }

  /** @param {unknown} data @param {{encoding?: string}} [options] */
  setAAD(data, options) {
    if (!this.#isGcm || this.#aes.hasStarted) throw createInvalidStateError('setAAD');
    this.#aes.authenticate(toBytes(data, 'aadbuf', options?.encoding));
    return this;
  }

  getAuthTag() {
    if (this.#isDecryption || !this.#aes.tag) throw createInvalidStateError('getAuthTag');
    return toBuffer(this.#aes.tag.slice(0, this.#tagLength));
  }

  /** @param {unknown} tag @param {string} [encoding] */
  setAuthTag(tag, encoding) {
    const bytes = toBytes(tag, 'buffer', encoding).slice();
    if (!this.#isGcm || !this.#isDecryption || this.#isFinal || this.#aes.tag)
      throw createInvalidStateError('setAuthTag');
    if (bytes.length !== this.#tagLength) throw createInvalidTagError(bytes.length);
    this.#aes.tag = bytes;
    return this;
  }

  /** @param {unknown} chunk @param {string} encoding @param {Function} callback */
  _transform(chunk, encoding, callback) {
    callback(null, this.update(chunk, encoding));
  }

  /** @param {Function} callback */
  _flush(callback) {
    let last;
    try {
      last = this.final();
    } catch (error) {
      callback(error);
      return;
    }
    callback(null, last);
  }
}

export class Cipheriv extends CipherBase {
  /** @param {[unknown, unknown, unknown, object?]} args */
  constructor(...args) {
    super(false, ...args);
  }
}

export class Decipheriv extends CipherBase {
  /** @param {[unknown, unknown, unknown, object?]} args */
  constructor(...args) {
    super(true, ...args);
  }
}
