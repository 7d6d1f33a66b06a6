// Validates the options of `node:zlib`, and configures a `Codec` with them.

import { toByteView } from '../../../shared/buffer-source.js';
import { FINISH, NO_FLUSH } from '../../../shared/byte-transform.js';
import {
  Codec,
  DEFAULT_BROTLI_SETTINGS,
  DEFAULT_ZLIB_SETTINGS,
  CODEC_KINDS,
} from '../../../shared/zlib/codec.js';
import { constants } from '../../../shared/zlib/constants.js';
import { createNodeError } from '../errors.js';
import { validateNumber } from '../validate.js';

/** Maps Brotli's operations to zlib's flush modes. */
const BROTLI_FLUSHES = [NO_FLUSH, constants.Z_SYNC_FLUSH, FINISH];

/**
 * @param {any} options
 * @param {string} name
 * @param {number} min
 * @param {number} max
 * @param {number} defaultValue
 */
export function readNumberOption(options, name, min, max, defaultValue) {
  const value = options[name];
  if (value === undefined || Number.isNaN(value)) return defaultValue;
  validateNumber(value, `options.${name}`, min, max);
  return Math.trunc(value);
}

/** @param {any} options @param {boolean} isInflate */
function parseZlibSettings(options, isInflate) {
  const { windowBits, level, memLevel, strategy } = DEFAULT_ZLIB_SETTINGS;
  return {
    // Zero selects the size in the stream's header, for which the largest window is sufficient.
    windowBits:
      isInflate && !options.windowBits ? 15 : readNumberOption(options, 'windowBits', 8, 15, windowBits),
    level: readNumberOption(options, 'level', -1, 9, level),
    memLevel: readNumberOption(options, 'memLevel', 1, 9, memLevel),
    strategy: readNumberOption(options, 'strategy', 0, constants.Z_FIXED, strategy),
    dictionary:
      options.dictionary === undefined
        ? undefined
        : toByteView(options.dictionary, 'options.dictionary').slice(),
  };
}

/** @param {any} params */
function parseBrotliSettings(params = {}) {
  for (const key of Object.keys(params)) {
    if (/^[0-8]$/.test(key)) continue;
    throw createNodeError(RangeError, 'ERR_BROTLI_INVALID_PARAM', `${key} is not a valid Brotli parameter`);
  }
  /** @param {string} name @param {number} defaultValue */
  const readParam = (name, defaultValue) => (params[constants[`BROTLI_PARAM_${name}`]] ?? defaultValue) >>> 0;
  return {
    mode: readParam('MODE', DEFAULT_BROTLI_SETTINGS.mode),
    quality: readParam('QUALITY', DEFAULT_BROTLI_SETTINGS.quality),
    windowBits: readParam('LGWIN', DEFAULT_BROTLI_SETTINGS.windowBits),
    sizeHint: readParam('SIZE_HINT', DEFAULT_BROTLI_SETTINGS.sizeHint),
  };
}

export class NodeCodec extends Codec {
  /** @param {string} kind A key of `CODEC_KINDS`. @param {any} options */
  constructor(kind, options) {
    const [name] = CODEC_KINDS[kind];
    const settings = name.startsWith('brotli')
      ? parseBrotliSettings(options.params)
      : parseZlibSettings(options, name === 'inflate');
    super(kind, options.rejectGarbageAfterEnd === true, settings);
    const [lastFlush, finish] = this.isBrotli
      ? [2, constants.BROTLI_OPERATION_FINISH]
      : [constants.Z_BLOCK, FINISH];
    this.flush = this.toFlush(readNumberOption(options, 'flush', 0, lastFlush, 0));
    this.finishFlush = this.toFlush(readNumberOption(options, 'finishFlush', 0, lastFlush, finish));
  }

  /** Converts the caller's flush mode `kind` for this format to zlib's value. @param {number} kind */
  toFlush(kind) {
    return this.isBrotli ? (BROTLI_FLUSHES[kind] ?? constants.Z_SYNC_FLUSH) : kind;
  }
}
