// CryptoKey, for secret keys.

import { cloneValue, setCloneFunction } from '../cloning.js';

/** @typedef {{name: string, length?: number, hash?: {name: string}}} KeyAlgorithm */
/**
 * @typedef {{secret: Uint8Array, algorithm: KeyAlgorithm, extractable: boolean, usages: string[]}} KeyState
 */

/** @type {WeakMap<object, KeyState>} */
const states = new WeakMap();

/** @param {any} key */
export function getKeyState(key) {
  const state = states.get(key);
  if (state === undefined) throw new TypeError('The key must be a CryptoKey');
  return state;
}

/** @param {unknown} key */
export const getKeySecret = (key) => getKeyState(key).secret;

/** The base of the classes that only the engine can instantiate. */
export class Unconstructable {
  constructor() {
    throw Object.assign(new TypeError('Illegal constructor'), { code: 'ERR_ILLEGAL_CONSTRUCTOR' });
  }
}

export class CryptoKey extends Unconstructable {
  get type() {
    return 'secret';
  }

  get extractable() {
    return getKeyState(this).extractable;
  }

  get algorithm() {
    return getKeyState(this).algorithm;
  }

  get usages() {
    return [...getKeyState(this).usages];
  }

  get [Symbol.toStringTag]() {
    return 'CryptoKey';
  }
}

/** @param {KeyState} state @returns {CryptoKey} */
export function createKey(state) {
  const key = Object.create(CryptoKey.prototype);
  states.set(key, state);
  return key;
}

setCloneFunction(CryptoKey.prototype, (key) =>
  createKey({ ...getKeyState(key), algorithm: cloneValue(key.algorithm) }),
);
