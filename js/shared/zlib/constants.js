// The constants of zlib and Brotli.

/**
 * Maps `names`, each with `prefix`, to consecutive values from `first`.
 * @param {string} prefix
 * @param {number} first
 * @param {string} names
 */
function createSequence(prefix, first, names) {
  return Object.fromEntries(names.split(' ').map((name, index) => [prefix + name, first + index]));
}

/**
 * Returns the minimum, maximum and default constants of the option `name`.
 * @param {string} prefix
 * @param {string} name
 * @param {number[]} values
 */
function createRange(prefix, name, [min, max, defaultValue]) {
  return {
    [`${prefix}MIN_${name}`]: min,
    [`${prefix}MAX_${name}`]: max,
    [`${prefix}DEFAULT_${name}`]: defaultValue,
  };
}

const returnCodes = createSequence(
  'Z_',
  -6,
  'VERSION_ERROR BUF_ERROR MEM_ERROR DATA_ERROR STREAM_ERROR ERRNO OK STREAM_END NEED_DICT',
);

/** Maps return code names to values, and values to names. @type {Readonly<Record<string, any>>} */
export const codes = Object.freeze({
  ...returnCodes,
  ...Object.fromEntries(Object.entries(returnCodes).map(([name, value]) => [value, name])),
});

/** @type {Readonly<Record<string, number>>} */
export const constants = Object.freeze({
  ...returnCodes,
  ...createSequence('Z_', 0, 'NO_FLUSH PARTIAL_FLUSH SYNC_FLUSH FULL_FLUSH FINISH BLOCK'),
  ...createSequence('Z_', -1, 'DEFAULT_COMPRESSION NO_COMPRESSION BEST_SPEED'),
  Z_BEST_COMPRESSION: 9,
  ...createSequence('Z_', 0, 'DEFAULT_STRATEGY FILTERED HUFFMAN_ONLY RLE FIXED'),
  ...createSequence(
    '',
    1,
    'DEFLATE INFLATE GZIP GUNZIP DEFLATERAW INFLATERAW UNZIP BROTLI_DECODE BROTLI_ENCODE',
  ),
  ...createRange('Z_', 'WINDOWBITS', [8, 15, 15]),
  ...createRange('Z_', 'CHUNK', [64, Infinity, 16384]),
  ...createRange('Z_', 'MEMLEVEL', [1, 9, 8]),
  ...createRange('Z_', 'LEVEL', [-1, 9, -1]),
  ...createSequence('BROTLI_OPERATION_', 0, 'PROCESS FLUSH FINISH EMIT_METADATA'),
  ...createSequence(
    'BROTLI_PARAM_',
    0,
    'MODE QUALITY LGWIN LGBLOCK DISABLE_LITERAL_CONTEXT_MODELING SIZE_HINT LARGE_WINDOW NPOSTFIX NDIRECT',
  ),
  ...createSequence('BROTLI_MODE_', 0, 'GENERIC TEXT FONT'),
  ...createSequence('BROTLI_DECODER_PARAM_', 0, 'DISABLE_RING_BUFFER_REALLOCATION LARGE_WINDOW'),
  ...createRange('BROTLI_', 'QUALITY', [0, 11, 11]),
  BROTLI_DEFAULT_MODE: 0,
  BROTLI_DEFAULT_WINDOW: 22,
  BROTLI_MIN_WINDOW_BITS: 10,
  BROTLI_MAX_WINDOW_BITS: 24,
  BROTLI_MIN_INPUT_BLOCK_BITS: 16,
  BROTLI_MAX_INPUT_BLOCK_BITS: 24,
});
