// `node:string_decoder`: decodes chunks without splitting a character between two of them.

import { Buffer } from './buffer.js';
import { viewAsBytes } from './internal/buffer/bytes.js';
import { getEncoding } from './internal/buffer/encodings.js';
import { validateBufferView } from './internal/validate.js';

/**
 * The bytes of an incomplete character. A symbol, not a private field, because subclasses call the
 * constructor as a function.
 */
const pending = Symbol('pending');
const EMPTY_BYTES = new Uint8Array(0);

/** @typedef {{ encoding: string, [pending]: Uint8Array }} Decoder */

/**
 * Returns the length of the UTF-8 sequence that starts with `byte`.
 * @param {number} byte
 */
function getUtf8SequenceLength(byte) {
  return byte >= 0xc0 && byte < 0xf8 ? Math.clz32(~byte << 24) : 1;
}

/**
 * For each encoding, counts the trailing bytes that form an incomplete character.
 * @type {Record<string, (bytes: Uint8Array) => number>}
 */
const INCOMPLETE_BYTE_COUNTERS = {
  utf8(bytes) {
    for (let count = 1; count <= Math.min(3, bytes.length); count++) {
      const byte = bytes[bytes.length - count];
      if (byte >> 6 !== 0b10) return getUtf8SequenceLength(byte) > count ? count : 0;
    }
    return 0;
  },
  utf16le(bytes) {
    const odd = bytes.length % 2;
    const endsInHighSurrogate = (bytes[bytes.length - odd - 1] & 0xfc) === 0xd8;
    return endsInHighSurrogate ? odd + 2 : odd;
  },
  base64: (bytes) => bytes.length % 3,
  base64url: (bytes) => bytes.length % 3,
};

/** @this {Decoder} @param {string} [encoding] */
function StringDecoder(encoding) {
  this.encoding = getEncoding(encoding || undefined).name;
  this[pending] = EMPTY_BYTES;
}

Object.assign(StringDecoder.prototype, {
  /** @this {Decoder} @param {unknown} chunk */
  write(chunk) {
    if (typeof chunk === 'string') return chunk;
    validateBufferView(chunk, 'buf');
    const bytes =
      this[pending].length > 0 ? Buffer.concat([this[pending], viewAsBytes(chunk)]) : viewAsBytes(chunk);
    const complete = bytes.length - (INCOMPLETE_BYTE_COUNTERS[this.encoding]?.(bytes) ?? 0);
    // A copy, because the caller may reuse the chunk.
    this[pending] = complete < bytes.length ? new Uint8Array(bytes.subarray(complete)) : EMPTY_BYTES;
    return getEncoding(this.encoding).decode(bytes.subarray(0, complete));
  },

  /** @this {Decoder & { write(chunk: unknown): string }} @param {unknown} [chunk] */
  end(chunk) {
    const text =
      (chunk === undefined ? '' : this.write(chunk)) + getEncoding(this.encoding).decode(this[pending]);
    this[pending] = EMPTY_BYTES;
    return text;
  },
});

/** @typedef {{ encoding: string, write(chunk: unknown): string, end(chunk?: unknown): string }} Instance */

export default {
  StringDecoder: /** @type {new (encoding?: string) => Instance} */ (/** @type {unknown} */ (StringDecoder)),
};
