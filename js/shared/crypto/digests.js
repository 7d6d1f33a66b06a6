// Hashes, HMAC and HMAC-based key derivation on bytes, for `node:crypto` and Web Crypto.

import { op_crypto_equal } from 'ext:core/ops';
import { ByteTransform, concatChunks } from '../byte-transform.js';

/** The length of each hash in bytes. @type {Map<string, number>} */
export const HASHES = new Map([
  ['blake2b512', 64],
  ['blake2s256', 32],
  ['md5', 16],
  ['ripemd160', 20],
  ['sha1', 20],
  ['sha512-224', 28],
  ['sha512-256', 32],
]);
for (const bits of [224, 256, 384, 512]) HASHES.set(`sha${bits}`, bits / 8).set(`sha3-${bits}`, bits / 8);

/** @param {string} algorithm */
export const getHashLength = (algorithm) => /** @type {number} */ (HASHES.get(algorithm));

/**
 * Returns the key of `HASHES` for an OpenSSL `name`, such as `RSA-SHA256` or `SHA-512/256`.
 * @param {string} name
 */
export function findHash(name) {
  const normalized = name
    .toLowerCase()
    .replace(/^(?:rsa|ssl3)-|withrsa(?:encryption)?$/g, '')
    .replace(/^sha2?-/, 'sha')
    .replace(/^(?:rmd160|ripemd(?:-160)?)$/, 'ripemd160')
    .replace('/', '-');
  return HASHES.has(normalized) ? normalized : undefined;
}

/**
 * @param {string} algorithm
 * @param {Uint8Array} data
 * @param {Uint8Array} [key] If given, the result is an HMAC.
 */
export function computeDigest(algorithm, data, key) {
  return concatChunks(ByteTransform.once({ hash: { algorithm, key } }, data));
}

/**
 * @param {string} algorithm @param {Uint8Array} key @param {Uint8Array} salt
 * @param {number} iterations @param {number} length
 */
export function iteratePbkdf2(algorithm, key, salt, iterations, length) {
  const stretch = { iterations, length };
  return ByteTransform.once({ hash: { algorithm, key: key.slice(), stretch } }, salt.slice());
}

/**
 * RFC 5869. `length` may be up to 255 times the hash length.
 * @param {string} algorithm @param {Uint8Array} key @param {Uint8Array} salt
 * @param {Uint8Array} info @param {number} length
 */
export function deriveHkdf(algorithm, key, salt, info, length) {
  const extracted = computeDigest(algorithm, key, salt);
  /** @type {Uint8Array[]} */
  const blocks = [];
  while (blocks.length * extracted.length < length) {
    const input = concatChunks([...blocks.slice(-1), info, Uint8Array.of(blocks.length + 1)]);
    blocks.push(computeDigest(algorithm, input, extracted));
  }
  return concatChunks(blocks).slice(0, length);
}

/**
 * A constant-time comparison: its duration depends only on the lengths.
 * @type {(a: Uint8Array, b: Uint8Array) => boolean}
 */
export const constantTimeEqual = (a, b) => op_crypto_equal(a, b);
