// `node:zlib`: deflate, gzip and Brotli.

import { defineLazily, load } from '../core/lazy.js';
import { ByteTransform, concatChunks } from '../shared/byte-transform.js';
import { concatChunksAsync, forwardToCallback } from '../shared/jobs.js';
import { CODEC_KINDS } from '../shared/zlib/codec.js';
import { codes, constants } from '../shared/zlib/constants.js';
import { toBuffer, toBytes } from './internal/binary.js';
import { createNodeError } from './internal/errors.js';
import { validateFunction, validateInteger } from './internal/validate.js';
import { NodeCodec, readNumberOption } from './internal/zlib/options.js';

/**
 * Validates the arguments of a function such as `gzip`, and returns its steps and a converter for its result.
 * @param {string} kind @param {unknown} data @param {any} options
 */
function prepareOperation(kind, data, options) {
  const codec = new NodeCodec(kind, options);
  const input = toBytes(data, 'buffer');
  const limit = readNumberOption(options, 'maxOutputLength', 1, Number.MAX_SAFE_INTEGER, Infinity);
  function* steps() {
    let length = 0;
    try {
      for (const chunk of codec.steps(input, codec.finishFlush)) {
        if ((length += chunk.length) > limit) {
          throw createNodeError(
            RangeError,
            'ERR_BUFFER_TOO_LARGE',
            `Cannot create a Buffer larger than ${limit} bytes`,
          );
        }
        yield chunk;
      }
    } finally {
      codec.close();
    }
  }
  /** @param {Uint8Array} output */
  const toResult = (output) =>
    options.info ? { buffer: toBuffer(output), engine: { bytesWritten: codec.bytesRead } } : toBuffer(output);
  return { steps: steps(), toResult };
}

/** @param {unknown} data @param {number} [value] The checksum of the preceding data. */
function crc32(data, value = 0) {
  validateInteger(value, 'value', 0, 2 ** 32 - 1);
  return toBuffer(concatChunks(ByteTransform.once({ crc32: value }, toBytes(data, 'data')))).readUInt32BE(0);
}

/** @type {Record<string, any>} */
const zlib = { codes, constants, crc32 };

for (const kind of Object.keys(CODEC_KINDS)) {
  const name = kind[0].toLowerCase() + kind.slice(1);
  defineLazily(zlib, kind, () => load('node/internal/zlib/stream.js').defineStream(kind), true);
  zlib[`create${kind}`] = (/** @type {object} */ options) => new zlib[kind](options);
  zlib[`${name}Sync`] = (/** @type {unknown} */ data, /** @type {object} */ options) => {
    const { steps, toResult } = prepareOperation(kind, data, options ?? {});
    return toResult(concatChunks(steps));
  };
  zlib[name] = (/** @type {unknown} */ data, /** @type {any[]} */ ...rest) => {
    const [options, callback] = typeof rest[0] === 'function' ? [{}, rest[0]] : rest;
    validateFunction(callback, 'callback');
    const { steps, toResult } = prepareOperation(kind, data, options ?? {});
    forwardToCallback(concatChunksAsync(steps).then(toResult), callback);
  };
}

// Older packages read zlib's constants from the module itself.
for (const [name, value] of Object.entries(constants)) {
  if (!name.startsWith('BROTLI')) Object.defineProperty(zlib, name, { value });
}

export default zlib;
