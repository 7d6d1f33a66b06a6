// The key derivation functions of `node:crypto`.

import { ByteTransform, EMPTY_BYTES, concatChunks } from '../../../shared/byte-transform.js';
import * as digests from '../../../shared/crypto/digests.js';
import { concatChunksAsync, forwardToCallback } from '../../../shared/jobs.js';
import { toBuffer, toBytes } from '../binary.js';
import { createNodeError, createOutOfRangeError } from '../errors.js';
import { validateFunction, validateInteger } from '../validate.js';
import { validateHash } from './hash.js';
import { copySecretBytes } from './keys.js';
import { returnOrCallBack } from './random.js';

const INT32_MAX = 2 ** 31 - 1;
const MAX_INFO_BYTES = 1024;

/** @param {any[]} args */
function preparePbkdf2([password, salt, iterations, length, digest]) {
  const key = toBytes(password, 'password');
  const saltBytes = toBytes(salt, 'salt');
  validateInteger(iterations, 'iterations', 1, INT32_MAX);
  validateInteger(length, 'keylen', 0, INT32_MAX);
  return digests.iteratePbkdf2(validateHash(digest, 'digest'), key, saltBytes, iterations, length);
}

/** @param {any[]} args */
function prepareScrypt([password, salt, length, options = {}]) {
  const inputs = { password: toBytes(password, 'password').slice(), salt: toBytes(salt, 'salt').slice() };
  validateInteger(length, 'keylen', 0, INT32_MAX);
  /** @type {(name: string, alias: string, usual: number, max?: number) => number} */
  const readOption = (name, alias, defaultValue, max = 2 ** 32 - 1) => {
    const value = options[name] ?? options[alias] ?? 0;
    validateInteger(value, name, 0, max);
    return value || defaultValue;
  };
  const N = readOption('N', 'cost', 16384);
  const r = readOption('r', 'blockSize', 8);
  const p = readOption('p', 'parallelization', 1);
  const maxmem = readOption('maxmem', 'maxmem', 32 * 2 ** 20, Number.MAX_SAFE_INTEGER);
  const logN = Math.log2(N);
  const isValid = logN > 0 && Number.isInteger(logN) && logN < 16 * r;
  if (!isValid || 128 * r * (N + p + 2) > maxmem) {
    const message = `Invalid scrypt params${isValid ? ': memory limit exceeded' : ''}`;
    throw createNodeError(RangeError, 'ERR_CRYPTO_INVALID_SCRYPT_PARAMS', message);
  }
  return ByteTransform.once({ scrypt: { ...inputs, logN, r, p, length } }, EMPTY_BYTES);
}

/**
 * Returns the synchronous and the callback form of a key derivation.
 * @param {(args: any[]) => Iterable<Uint8Array>} prepare
 */
function createSyncAndCallbackForms(prepare) {
  return [
    (/** @type {any[]} */ ...args) => toBuffer(concatChunks(prepare(args))),
    (/** @type {any[]} */ ...args) => {
      const callback = args.pop();
      validateFunction(callback, 'callback');
      forwardToCallback(concatChunksAsync(prepare(args)).then(toBuffer), callback);
    },
  ];
}

export const [pbkdf2Sync, pbkdf2] = createSyncAndCallbackForms(preparePbkdf2);
export const [scryptSync, scrypt] = createSyncAndCallbackForms(prepareScrypt);

/** @param {any[]} args */
export function hkdfSync(...[digest, key, salt, info, length]) {
  const algorithm = validateHash(digest, 'digest');
  const secret = copySecretBytes(key, 'ikm');
  const saltBytes = copySecretBytes(salt, 'salt');
  const infoBytes = toBytes(info, 'info');
  validateInteger(length, 'length', 0);
  if (infoBytes.length > MAX_INFO_BYTES)
    throw createOutOfRangeError('info', `at most ${MAX_INFO_BYTES} bytes`, infoBytes.length);
  if (length > 255 * digests.getHashLength(algorithm)) {
    throw createNodeError(RangeError, 'ERR_CRYPTO_INVALID_KEYLEN', 'Invalid key length');
  }
  return digests.deriveHkdf(algorithm, secret, saltBytes, infoBytes, length).buffer;
}

/** @param {any[]} args */
export function hkdf(...args) {
  returnOrCallBack(hkdfSync(...args), args[5] ?? null);
}
