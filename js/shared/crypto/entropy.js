// Random bytes from the operating system.

import { op_crypto_random } from 'ext:core/ops';
import { MAX_STEP_BYTES } from '../byte-transform.js';

/** @template {Uint8Array} T @param {T} bytes */
export function fillRandom(bytes) {
  for (let offset = 0; offset < bytes.length; offset += MAX_STEP_BYTES) {
    op_crypto_random(bytes.subarray(offset, offset + MAX_STEP_BYTES));
  }
  return bytes;
}

/** @param {number} version @param {string} [prefix] Hexadecimal digits that replace the first random ones. */
export function generateUuid(version, prefix = '') {
  const bytes = fillRandom(new Uint8Array(16));
  bytes.setFromHex(prefix);
  bytes[6] = (bytes[6] & 0x0f) | (version << 4);
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}
