// The secret-key algorithms of Web Crypto, and the import and export of their keys.

import { toByteView } from '../../shared/buffer-source.js';
import { createKey, getKeyState } from './key.js';

/**
 * The block size of each hash in bits, which is the default length of an HMAC key.
 * @type {Record<string, number>}
 */
const HASH_BLOCK_BITS = { 'SHA-1': 512, 'SHA-256': 512, 'SHA-384': 1024, 'SHA-512': 1024 };

const CIPHER_USAGES = ['encrypt', 'decrypt', 'wrapKey', 'unwrapKey'];
const DERIVATION_USAGES = ['deriveKey', 'deriveBits'];

/** The valid key usages of each algorithm. @type {Record<string, string[]>} */
const USAGES = {
  'AES-CBC': CIPHER_USAGES,
  'AES-CTR': CIPHER_USAGES,
  'AES-GCM': CIPHER_USAGES,
  HKDF: DERIVATION_USAGES,
  HMAC: ['sign', 'verify'],
  PBKDF2: DERIVATION_USAGES,
};

const AES_LENGTHS = [128, 192, 256];

/** @param {string} name @param {string} message */
export const createDomException = (name, message) => new DOMException(message, name);

/**
 * Returns the parameters of `algorithm`, with `name` in the standard's spelling.
 * @param {any} algorithm @param {string[]} names The supported algorithm names.
 */
function normalizeAlgorithm(algorithm, names) {
  const requestedName = typeof algorithm === 'string' ? algorithm : algorithm?.name;
  if (requestedName === undefined)
    throw new TypeError('An algorithm must be a string, or an object with a name');
  const name = names.find((known) => known === String(requestedName).toUpperCase());
  if (name) return typeof algorithm === 'string' ? { name } : { ...algorithm, name };
  throw createDomException(
    'NotSupportedError',
    `${requestedName} is not supported here; a plugin can use ${names.join(', ')}`,
  );
}

/** @param {unknown} algorithm @returns {string} */
const getHashName = (algorithm) => normalizeAlgorithm(algorithm, Object.keys(HASH_BLOCK_BITS)).name;

/** Returns the name of the hash `algorithm` as the ops spell it. @param {unknown} algorithm */
export const getHashId = (algorithm) => getHashName(algorithm).replace('SHA-', 'sha');

/**
 * Returns the operation's parameters and the state of `key`. Throws if `key` does not allow `usage` with
 * `algorithm`.
 * @param {string} usage @param {unknown} algorithm @param {unknown} key
 */
export function checkKeyUsage(usage, algorithm, key) {
  const parameters = normalizeAlgorithm(
    algorithm,
    Object.keys(USAGES).filter((name) => USAGES[name].includes(usage)),
  );
  const state = getKeyState(key);
  if (state.algorithm.name !== parameters.name || !state.usages.includes(usage)) {
    throw createDomException(
      'InvalidAccessError',
      `The key cannot be used to ${usage} with ${parameters.name}`,
    );
  }
  return { ...state, parameters };
}

/** Returns the length in bits of a new key for `algorithm`. @param {unknown} algorithm @returns {number} */
export function getKeyLength(algorithm) {
  const { name, hash, length } = normalizeAlgorithm(algorithm, ['AES-CBC', 'AES-CTR', 'AES-GCM', 'HMAC']);
  const bits = name === 'HMAC' ? (length ?? HASH_BLOCK_BITS[getHashName(hash)]) : length;
  if (name === 'HMAC' ? bits > 0 && bits % 8 === 0 : AES_LENGTHS.includes(bits)) return bits;
  throw createDomException('OperationError', `${bits} is not a length for a key of ${name}`);
}

/** @param {import('./key.js').KeyAlgorithm} algorithm */
function getJwkAlgorithm({ name, hash, length }) {
  return hash ? hash.name.replace('SHA-', 'HS') : name.replace('AES-', `A${length}`);
}

/** @param {any} jwk */
function decodeJwkSecret(jwk) {
  if (jwk?.kty !== 'oct' || typeof jwk.k !== 'string')
    throw createDomException('DataError', 'The JWK is not a secret key');
  try {
    return Uint8Array.fromBase64(jwk.k, { alphabet: 'base64url' });
  } catch {
    throw createDomException('DataError', 'The "k" of the JWK is not base64url');
  }
}

/** @param {any} jwk @param {import('./key.js').KeyState} key */
function checkJwk(jwk, { algorithm, extractable, usages }) {
  const mismatches = {
    alg: jwk.alg !== undefined && jwk.alg !== getJwkAlgorithm(algorithm),
    ext: jwk.ext === false && extractable,
    key_ops: jwk.key_ops !== undefined && usages.some((usage) => !jwk.key_ops.includes(usage)),
    use: jwk.use !== undefined && jwk.use !== (algorithm.hash ? 'sig' : 'enc'),
  };
  for (const [field, mismatch] of Object.entries(mismatches)) {
    if (mismatch)
      throw createDomException('DataError', `The "${field}" of the JWK does not allow this import`);
  }
}

/**
 * @param {string} format @param {unknown} data @param {unknown} requested
 * @param {boolean} extractable @param {Iterable<string>} requestedUsages
 */
export function importKey(format, data, requested, extractable, requestedUsages) {
  const { name, hash, length: declaredLength } = normalizeAlgorithm(requested, Object.keys(USAGES));
  const isDerivationKey = USAGES[name] === DERIVATION_USAGES;
  if (format !== 'raw' && (format !== 'jwk' || isDerivationKey)) {
    throw createDomException('NotSupportedError', `A key of ${name} cannot be imported from ${format}`);
  }
  const usages = [...new Set(requestedUsages)];
  if (usages.length === 0 || usages.some((usage) => !USAGES[name].includes(usage))) {
    throw createDomException(
      'SyntaxError',
      `A key of ${name} needs usages out of ${USAGES[name].join(', ')}`,
    );
  }
  if (isDerivationKey && extractable)
    throw createDomException('SyntaxError', `A key of ${name} cannot be extractable`);

  const secret = format === 'jwk' ? decodeJwkSecret(data) : toByteView(data, 'keyData').slice();
  const length = secret.length * 8;
  const isValidLength =
    name === 'HMAC' ? length > 0 && length === (declaredLength ?? length) : AES_LENGTHS.includes(length);
  if (!isDerivationKey && !isValidLength) throw createDomException('DataError', 'Invalid key length');
  const algorithm = {
    name,
    ...(!isDerivationKey && { length }),
    ...(name === 'HMAC' && { hash: { name: getHashName(hash) } }),
  };
  const state = { secret, algorithm, extractable: Boolean(extractable), usages };
  if (format === 'jwk') checkJwk(data, state);
  return createKey(state);
}

/** @param {string} format @param {unknown} key */
export function exportKey(format, key) {
  const { secret, algorithm, extractable, usages } = getKeyState(key);
  if (!extractable) throw createDomException('InvalidAccessError', 'The key is not extractable');
  if (format === 'raw') return secret.slice().buffer;
  if (format !== 'jwk')
    throw createDomException('NotSupportedError', `A secret key cannot be exported as ${format}`);
  const k = secret.toBase64({ alphabet: 'base64url', omitPadding: true });
  return { key_ops: [...usages], ext: true, alg: getJwkAlgorithm(algorithm), kty: 'oct', k };
}
