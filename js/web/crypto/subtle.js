// SubtleCrypto, for hashes and secret keys.

import { core } from 'ext:core/mod.js';
import { toByteView } from '../../shared/buffer-source.js';
import { EMPTY_BYTES, concatChunks } from '../../shared/byte-transform.js';
import { Aes, BLOCK_BYTES, TAG_LENGTHS } from '../../shared/crypto/aes.js';
import {
  constantTimeEqual,
  computeDigest,
  deriveHkdf,
  getHashLength,
  iteratePbkdf2,
} from '../../shared/crypto/digests.js';
import { fillRandom } from '../../shared/crypto/entropy.js';
import { concatChunksAsync, settleLater } from '../../shared/jobs.js';
import {
  checkKeyUsage,
  exportKey,
  createDomException,
  getHashId,
  importKey,
  getKeyLength,
} from './algorithms.js';
import { Unconstructable } from './key.js';

/** @param {string} message */
const createOperationError = (message) => createDomException('OperationError', message);

/** @param {string} usage @param {unknown} algorithm @param {unknown} key @param {unknown} data */
function computeHmac(usage, algorithm, key, data) {
  const authorized = checkKeyUsage(usage, algorithm, key);
  return computeDigest(getHashId(authorized.algorithm.hash), toByteView(data, 'data'), authorized.secret);
}

/**
 * The ops increment all 128 bits, so the cipher is restarted where a counter of fewer `bits` wraps around.
 * @param {Uint8Array} secret @param {Uint8Array} counter @param {number} bits @param {Uint8Array} input
 */
function applyCounterMode(secret, counter, bits, input) {
  if (!(bits >= 1 && bits <= 128))
    throw createOperationError('The length of the counter must be from 1 to 128');
  const span = 1n << BigInt(bits);
  const start = BigInt(`0x${counter.toHex()}`);
  if (input.length > span * BigInt(BLOCK_BYTES))
    throw createOperationError('The counter is too short for this much data');
  const untilWrap = Number(span - (start % span)) * BLOCK_BYTES;
  const wrapped = Uint8Array.fromHex((start - (start % span)).toString(16).padStart(2 * BLOCK_BYTES, '0'));
  return concatChunks([
    processAll(new Aes('ctr', false, secret, counter), input.subarray(0, untilWrap)),
    processAll(new Aes('ctr', false, secret, wrapped), input.subarray(untilWrap)),
  ]);
}

/** @param {Aes} aes @param {Uint8Array} input */
function processAll(aes, input) {
  const output = aes.update(input);
  try {
    return concatChunks([output, aes.final()]);
  } catch {
    throw createOperationError('The data cannot be decrypted with this key');
  }
}

/** @param {string} usage @param {unknown} algorithm @param {unknown} key @param {unknown} data */
function applyCipher(usage, algorithm, key, data) {
  const { parameters, secret } = checkKeyUsage(usage, algorithm, key);
  const isDecryption = usage === 'decrypt' || usage === 'unwrapKey';
  const mode = parameters.name.slice('AES-'.length).toLowerCase();
  const field = mode === 'ctr' ? 'counter' : 'iv';
  const input = toByteView(data, 'data');
  const iv = toByteView(parameters[field], field);
  if (mode === 'gcm' ? iv.length === 0 : iv.length !== BLOCK_BYTES)
    throw createOperationError(`The ${field} has the wrong length`);
  if (mode === 'ctr') return applyCounterMode(secret, iv, parameters.length, input).buffer;
  const aes = new Aes(mode, isDecryption, secret, iv);
  if (mode === 'cbc') return processAll(aes, input).buffer;

  const tagLength = (parameters.tagLength ?? 128) / 8;
  if (!TAG_LENGTHS.includes(tagLength))
    throw createOperationError(`${parameters.tagLength} is not a length for a tag`);
  aes.authenticate(toByteView(parameters.additionalData ?? EMPTY_BYTES, 'additionalData'));
  if (!isDecryption)
    return concatChunks([processAll(aes, input), /** @type {Uint8Array} */ (aes.tag).subarray(0, tagLength)])
      .buffer;
  if (input.length < tagLength) throw createOperationError('The data is shorter than its tag');
  aes.tag = input.subarray(-tagLength);
  return processAll(aes, input.subarray(0, -tagLength)).buffer;
}

/** @param {string} usage @param {unknown} algorithm @param {unknown} key @param {any} bits */
async function deriveKeyBytes(usage, algorithm, key, bits) {
  const { parameters, secret } = checkKeyUsage(usage, algorithm, key);
  const hash = getHashId(parameters.hash);
  const salt = toByteView(parameters.salt, 'salt');
  if (typeof bits !== 'number' || bits < 0 || bits % 8 !== 0)
    throw createOperationError('The length must be a multiple of 8');
  if (parameters.name === 'HKDF') {
    if (bits / 8 > 255 * getHashLength(hash)) throw createOperationError('HKDF cannot derive this many bits');
    return settleLater(
      () => deriveHkdf(hash, secret, salt, toByteView(parameters.info, 'info'), bits / 8).buffer,
    );
  }
  const iterations = Math.trunc(parameters.iterations);
  if (!(iterations >= 1 && iterations < 2 ** 32))
    throw createOperationError('The iterations must be from 1 to 2 ** 32 - 1');
  return (await concatChunksAsync(iteratePbkdf2(hash, secret, salt, iterations, bits / 8))).buffer;
}

/** @typedef {[algorithm: unknown, key: unknown, data: unknown]} Operation */
/** @typedef {[algorithm: unknown, extractable: boolean, usages: string[]]} NewKey */

export class SubtleCrypto extends Unconstructable {
  /** @param {unknown} algorithm @param {unknown} data */
  async digest(algorithm, data) {
    return settleLater(() => computeDigest(getHashId(algorithm), toByteView(data, 'data')).buffer);
  }

  /** @param {Operation} operation */
  async sign(...operation) {
    return settleLater(() => computeHmac('sign', ...operation).buffer);
  }

  /** @param {unknown} algorithm @param {unknown} key @param {unknown} signature @param {unknown} data */
  async verify(algorithm, key, signature, data) {
    return settleLater(() =>
      constantTimeEqual(computeHmac('verify', algorithm, key, data), toByteView(signature, 'signature')),
    );
  }

  /** @param {Operation} operation */
  async encrypt(...operation) {
    return settleLater(() => applyCipher('encrypt', ...operation));
  }

  /** @param {Operation} operation */
  async decrypt(...operation) {
    return settleLater(() => applyCipher('decrypt', ...operation));
  }

  /** @param {Operation} operation */
  async deriveBits(...operation) {
    return deriveKeyBytes('deriveBits', ...operation);
  }

  /** @param {unknown} algorithm @param {unknown} baseKey @param {NewKey} key */
  async deriveKey(algorithm, baseKey, ...key) {
    return importKey(
      'raw',
      await deriveKeyBytes('deriveKey', algorithm, baseKey, getKeyLength(key[0])),
      ...key,
    );
  }

  /** @param {NewKey} key */
  async generateKey(...key) {
    return settleLater(() => importKey('raw', fillRandom(new Uint8Array(getKeyLength(key[0]) / 8)), ...key));
  }

  /** @param {string} format @param {unknown} data @param {NewKey} key */
  async importKey(format, data, ...key) {
    return importKey(format, data, ...key);
  }

  /** @param {string} format @param {unknown} key */
  async exportKey(format, key) {
    return exportKey(format, key);
  }

  /** @param {string} format @param {unknown} key @param {unknown} wrappingKey @param {unknown} algorithm */
  async wrapKey(format, key, wrappingKey, algorithm) {
    const exported = exportKey(format, key);
    const bytes = format === 'jwk' ? core.encode(JSON.stringify(exported)) : exported;
    return settleLater(() => applyCipher('wrapKey', algorithm, wrappingKey, bytes));
  }

  /**
   * @param {string} format @param {unknown} wrapped @param {unknown} unwrappingKey
   * @param {unknown} algorithm @param {NewKey} key
   */
  async unwrapKey(format, wrapped, unwrappingKey, algorithm, ...key) {
    const bytes = new Uint8Array(
      await settleLater(() => applyCipher('unwrapKey', algorithm, unwrappingKey, wrapped)),
    );
    return importKey(format, format === 'jwk' ? JSON.parse(core.decode(bytes)) : bytes, ...key);
  }

  get [Symbol.toStringTag]() {
    return 'SubtleCrypto';
  }
}
