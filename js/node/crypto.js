// `node:crypto`: hashes, random values and secret keys. There is no public-key cryptography.

import { HASHES, constantTimeEqual } from '../shared/crypto/digests.js';
import { crypto as webcrypto } from '../web/crypto.js';
import { toBytes } from './internal/binary.js';
import { CIPHERS, Cipheriv, Decipheriv, findCipher } from './internal/crypto/cipher.js';
import * as derive from './internal/crypto/derive.js';
import { Hash, Hmac, hash } from './internal/crypto/hash.js';
import { KeyObject, createSecretKey, generateKeySync } from './internal/crypto/keys.js';
import {
  returnOrCallBack,
  randomBytes,
  randomFill,
  randomFillSync,
  randomInt,
  randomUUID,
  randomUUIDv7,
} from './internal/crypto/random.js';
import { createArgTypeError, createNodeError } from './internal/errors.js';

/** @param {unknown[]} buffers */
function timingSafeEqual(...buffers) {
  const [a, b] = ['buf1', 'buf2'].map((name, index) => {
    if (typeof buffers[index] !== 'string') return toBytes(buffers[index], name);
    throw createArgTypeError(name, ['ArrayBuffer', 'Buffer', 'TypedArray', 'DataView'], buffers[index]);
  });
  if (a.length === b.length) return constantTimeEqual(a, b);
  throw createNodeError(
    RangeError,
    'ERR_CRYPTO_TIMING_SAFE_EQUAL_LENGTH',
    'Input buffers must have the same byte length',
  );
}

/** @param {new (...args: any[]) => object} Class */
const createFactory =
  (Class) =>
  (/** @type {unknown[]} */ ...args) =>
    new Class(...args);

/** @param {string} name */
function getCipherInfo(name) {
  const cipher = findCipher(name);
  return cipher && { ...cipher };
}

export default {
  ...derive,
  Cipheriv,
  Decipheriv,
  Hash,
  Hmac,
  KeyObject,
  // Libraries that also sign with RSA read these as they load.
  constants: {
    RSA_PKCS1_PADDING: 1,
    RSA_NO_PADDING: 3,
    RSA_PKCS1_OAEP_PADDING: 4,
    RSA_PKCS1_PSS_PADDING: 6,
    RSA_PSS_SALTLEN_DIGEST: -1,
    RSA_PSS_SALTLEN_MAX_SIGN: -2,
    RSA_PSS_SALTLEN_AUTO: -2,
  },
  createCipheriv: createFactory(Cipheriv),
  createDecipheriv: createFactory(Decipheriv),
  createHash: createFactory(Hash),
  createHmac: createFactory(Hmac),
  createSecretKey,
  /** @param {unknown} type @param {any} options @param {unknown} callback */
  generateKey: (type, options, callback) =>
    returnOrCallBack(generateKeySync(type, options), callback ?? null),
  generateKeySync,
  getCipherInfo,
  getCiphers: () => [...CIPHERS.keys()],
  getCurves: () => [],
  getFips: () => 0,
  getHashes: () => [...HASHES.keys()].sort(),
  getRandomValues: webcrypto.getRandomValues.bind(webcrypto),
  hash,
  pseudoRandomBytes: randomBytes,
  randomBytes,
  randomFill,
  randomFillSync,
  randomInt,
  randomUUID,
  randomUUIDv7,
  subtle: webcrypto.subtle,
  timingSafeEqual,
  webcrypto,
};
