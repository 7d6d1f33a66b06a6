// Secret KeyObjects.

import { constantTimeEqual } from '../../../shared/crypto/digests.js';
import { fillRandom } from '../../../shared/crypto/entropy.js';
import { setCloneFunction } from '../../../web/cloning.js';
import { CryptoKey, getKeySecret } from '../../../web/crypto/key.js';
import { importKey } from '../../../web/crypto/algorithms.js';
import { toBuffer, toBytes } from '../binary.js';
import { createArgTypeError, createArgValueError } from '../errors.js';
import { validateInteger, validateObject, validateOneOf } from '../validate.js';

/** @type {WeakMap<object, Uint8Array>} */
const secrets = new WeakMap();

/** @param {object} key */
const getSecretBytes = (key) => /** @type {Uint8Array} */ (secrets.get(key));

export class KeyObject {
  /** @param {unknown} type */
  constructor(type) {
    if (type !== 'secret') throw createArgValueError('type', type);
  }

  /** @param {unknown} key */
  static from(key) {
    if (!(key instanceof CryptoKey)) throw createArgTypeError('key', 'CryptoKey', key);
    return createSecretKey(getKeySecret(key));
  }

  get type() {
    return 'secret';
  }

  get [Symbol.toStringTag]() {
    return 'KeyObject';
  }

  /** @param {unknown} other */
  equals(other) {
    if (!(other instanceof KeyObject)) throw createArgTypeError('otherKeyObject', 'KeyObject', other);
    return constantTimeEqual(getSecretBytes(this), getSecretBytes(other));
  }
}

class SecretKeyObject extends KeyObject {
  get symmetricKeySize() {
    return getSecretBytes(this).length;
  }

  /** @param {{format?: string}} [options] */
  export(options = {}) {
    validateObject(options, 'options');
    validateOneOf(options.format, 'options.format', [undefined, 'buffer', 'jwk']);
    const bytes = toBuffer(getSecretBytes(this).slice());
    return options.format === 'jwk' ? { kty: 'oct', k: bytes.toString('base64url') } : bytes;
  }

  /** @param {unknown} algorithm @param {boolean} extractable @param {string[]} usages */
  toCryptoKey(algorithm, extractable, usages) {
    return importKey('raw', getSecretBytes(this), algorithm, extractable, usages);
  }
}

setCloneFunction(SecretKeyObject.prototype, (key) => createSecretKey(getSecretBytes(key)));

/** @param {unknown} key @param {string} [encoding] */
export function createSecretKey(key, encoding) {
  const created = new SecretKeyObject('secret');
  secrets.set(created, toBytes(key, 'key', encoding).slice());
  return created;
}

/** @param {unknown} type @param {{length: number}} options */
export function generateKeySync(type, options) {
  validateOneOf(type, 'type', ['hmac', 'aes']);
  validateObject(options, 'options');
  if (type === 'aes') validateOneOf(options.length, 'options.length', [128, 192, 256]);
  else validateInteger(options.length, 'options.length', 8, 2 ** 31 - 1);
  return createSecretKey(fillRandom(new Uint8Array(options.length >>> 3)));
}

/**
 * Returns a copy of the bytes of `key`, which may also be a `KeyObject` or a `CryptoKey`.
 * @param {any} key @param {string} name @param {string} [encoding]
 */
export function copySecretBytes(key, name, encoding) {
  return (
    secrets.get(key) ?? (key instanceof CryptoKey ? getKeySecret(key) : toBytes(key, name, encoding))
  ).slice();
}
