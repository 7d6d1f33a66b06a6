// The `crypto` global.

import { core } from 'ext:core/mod.js';
import { toByteView } from '../shared/buffer-source.js';
import { fillRandom, generateUuid } from '../shared/crypto/entropy.js';
import { createDomException } from './crypto/algorithms.js';
import { CryptoKey, Unconstructable } from './crypto/key.js';
import { SubtleCrypto } from './crypto/subtle.js';

export { CryptoKey, SubtleCrypto };

const MAX_RANDOM_BYTES = 65536;

/** @type {SubtleCrypto} */
const subtle = Object.create(SubtleCrypto.prototype);

export class Crypto extends Unconstructable {
  get subtle() {
    return subtle;
  }

  /** @param {any} array */
  getRandomValues(array) {
    if (!core.isTypedArray(array) || array[Symbol.toStringTag].startsWith('Float')) {
      throw createDomException('TypeMismatchError', 'The argument must be a typed array of integers');
    }
    if (array.byteLength > MAX_RANDOM_BYTES) {
      throw createDomException('QuotaExceededError', `The array must hold at most ${MAX_RANDOM_BYTES} bytes`);
    }
    fillRandom(toByteView(array, 'array'));
    return array;
  }

  randomUUID() {
    return generateUuid(4);
  }

  get [Symbol.toStringTag]() {
    return 'Crypto';
  }
}

/** @type {Crypto} */
export const crypto = Object.create(Crypto.prototype);
