import { core } from 'ext:core/mod.js';

/**
 * Returns a byte view of `source`, a WebIDL `BufferSource`. `name` is the argument's name, for the error
 * message.
 * @param {any} source @param {string} name
 * @returns {Uint8Array}
 */
export function toByteView(source, name) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (core.isArrayBuffer(source)) return new Uint8Array(source);
  const error = new TypeError(`${name} must be an ArrayBuffer, a Buffer, a typed array or a DataView`);
  throw Object.assign(error, { code: 'ERR_INVALID_ARG_TYPE' });
}
