// Hash and Hmac.

import { core } from 'ext:core/mod.js';
import { ByteTransform, FINISH, EMPTY_BYTES } from '../../../shared/byte-transform.js';
import { computeDigest, findHash } from '../../../shared/crypto/digests.js';
import { encodeOutput, toBytes } from '../binary.js';
import { createArgTypeError, createNodeError } from '../errors.js';
import { validateString } from '../validate.js';
import { copySecretBytes } from './keys.js';
import { LazyTransform } from './lazy-transform.js';

/** @param {unknown} name @param {string} argument */
export function validateHash(name, argument) {
  validateString(name, argument);
  const algorithm = findHash(name);
  if (algorithm) return algorithm;
  throw createNodeError(TypeError, 'ERR_CRYPTO_INVALID_DIGEST', `Invalid digest: ${name}`);
}

/** @param {unknown} name */
function resolveHashName(name) {
  validateString(name, 'algorithm');
  const algorithm = findHash(name);
  if (algorithm) return algorithm;
  throw new Error(`Digest method not supported: ${name}`);
}

/** @param {unknown} data @param {string} [encoding] */
export function toDataBytes(data, encoding) {
  if (!core.isAnyArrayBuffer(data)) return toBytes(data, 'data', encoding);
  throw createArgTypeError('data', ['string', 'Buffer', 'TypedArray', 'DataView'], data);
}

/** @type {(stream: DigestBase) => ByteTransform} */
let getTransform;

class DigestBase extends LazyTransform {
  #transform;
  /** @type {Uint8Array | undefined} Cached, because both the end of the stream and `digest()` may read it. */
  #result;
  #isFinal = false;

  static {
    getTransform = (stream) => {
      if (stream.#isFinal) throw createNodeError(Error, 'ERR_CRYPTO_HASH_FINALIZED', 'Digest already called');
      return stream.#transform;
    };
  }

  /** @param {ByteTransform} transform @param {object} [options] */
  constructor(transform, options) {
    super(options);
    this.#transform = transform;
  }

  #finish() {
    this.#result ??= this.#transform.write(EMPTY_BYTES, FINISH);
    this.#transform.close();
    return this.#result.slice();
  }

  /** @param {unknown} data @param {string} [encoding] */
  update(data, encoding) {
    getTransform(this).write(toDataBytes(data, encoding));
    return this;
  }

  /** @param {string} [encoding] */
  digest(encoding) {
    if (this.#isFinal && this.constructor === Hmac) return encodeOutput(EMPTY_BYTES, encoding);
    getTransform(this);
    this.#isFinal = true;
    return encodeOutput(this.#finish(), encoding);
  }

  /** @param {unknown} chunk @param {string} encoding @param {Function} callback */
  _transform(chunk, encoding, callback) {
    this.update(chunk, encoding);
    callback();
  }

  /** @param {Function} callback */
  _flush(callback) {
    callback(null, this.#finish());
  }
}

export class Hash extends DigestBase {
  /** @param {unknown} algorithm @param {object} [options] */
  constructor(algorithm, options) {
    super(
      algorithm instanceof ByteTransform
        ? algorithm
        : ByteTransform.open({ hash: { algorithm: resolveHashName(algorithm) } }),
      options,
    );
  }

  /** @param {object} [options] */
  copy(options) {
    return new Hash(getTransform(this).copy(), options);
  }
}

export class Hmac extends DigestBase {
  /** @param {unknown} name @param {unknown} key @param {{encoding?: string}} [options] */
  constructor(name, key, options) {
    const algorithm = validateHash(name, 'hmac');
    super(
      ByteTransform.open({ hash: { algorithm, key: copySecretBytes(key, 'key', options?.encoding) } }),
      options,
    );
  }
}

/**
 * @param {unknown} algorithm
 * @param {unknown} data
 * @param {any} [options] An encoding, or `{outputEncoding}`.
 */
export function hash(algorithm, data, options) {
  const encoding = (typeof options === 'string' ? options : options?.outputEncoding) ?? 'hex';
  return encodeOutput(computeDigest(resolveHashName(algorithm), toDataBytes(data)), encoding);
}
