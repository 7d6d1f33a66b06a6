// The `read*` and `write*` methods of `Buffer`, generated from a table of number types.

import { createArgTypeError, createNodeError, createOutOfRangeError } from '../errors.js';
import { validateNumber } from '../validate.js';

/** @typedef {(bytes: Uint8Array, offset: number, size: number, little: boolean) => number | bigint} Reader */
/**
 * @typedef {(bytes: Uint8Array, offset: number, size: number, little: boolean, value: any) => void} Writer
 */
/** @typedef {{ read: Reader, write: Writer }} NumberType */

const MAX_VARIABLE_SIZE = 6;
const scratch = new DataView(new ArrayBuffer(8));

/** @param {string} [name] The name of the invalid argument. */
export function createOutOfBoundsError(name) {
  const message = name
    ? `"${name}" is outside of buffer bounds`
    : 'Attempt to access memory outside buffer bounds';
  return createNodeError(RangeError, 'ERR_BUFFER_OUT_OF_BOUNDS', message);
}

/** @param {number} value @param {string} name @param {number} min @param {number} max */
function checkPosition(value, name, min, max) {
  if (Number.isInteger(value) && value >= min && value <= max) return;
  validateNumber(value, name);
  if (Math.floor(value) !== value) throw createOutOfRangeError(name, 'an integer', value);
  throw max < 0 ? createOutOfBoundsError() : createOutOfRangeError(name, `>= ${min} and <= ${max}`, value);
}

/** @param {number | bigint} value @param {number} size @param {boolean} signed */
function checkValueRange(value, size, signed) {
  const bits = size * 8 - Number(signed);
  const limit = 2 ** bits;
  const min = signed ? -limit : 0;
  if (!(value < min || (size === 8 ? value >= limit : value > limit - 1))) return;
  if (size <= 4) throw createOutOfRangeError('value', `>= ${min} and <= ${limit - 1}`, value);
  const n = size === 8 ? 'n' : '';
  const power = `2${n} ** ${bits}${n}`;
  throw createOutOfRangeError('value', `>= ${signed ? `-(${power})` : `0${n}`} and < ${power}`, value);
}

/**
 * Integers of up to 6 bytes, which a double holds exactly.
 * @param {boolean} signed
 * @returns {NumberType}
 */
function createIntegerType(signed) {
  return {
    read(bytes, offset, size, isLittleEndian) {
      const first = bytes[isLittleEndian ? offset + size - 1 : offset];
      let value = signed && first >= 128 ? first - 256 : first;
      for (let i = 1; i < size; i++)
        value = value * 256 + bytes[offset + (isLittleEndian ? size - 1 - i : i)];
      return value;
    },
    write(bytes, offset, size, isLittleEndian, value) {
      checkValueRange(+value, size, signed);
      let rest = Math.trunc(value);
      for (let i = 0; i < size; i++, rest = Math.floor(rest / 256))
        bytes[offset + (isLittleEndian ? i : size - 1 - i)] = rest;
    },
  };
}

/**
 * Creates a number type that `DataView` converts.
 * @param {'Float32' | 'Float64' | 'BigInt64' | 'BigUint64'} kind
 * @param {(value: any) => void} [check]
 * @returns {NumberType}
 */
function createDataViewType(kind, check) {
  const get = scratch[`get${kind}`].bind(scratch);
  const set = scratch[`set${kind}`].bind(scratch);
  return {
    read(bytes, offset, size, isLittleEndian) {
      for (let i = 0; i < size; i++) scratch.setUint8(i, bytes[offset + i]);
      return get(0, isLittleEndian);
    },
    write(bytes, offset, size, isLittleEndian, value) {
      check?.(value);
      set(0, /** @type {never} */ (value), isLittleEndian);
      for (let i = 0; i < size; i++) bytes[offset + i] = scratch.getUint8(i);
    },
  };
}

/** @param {NumberType} type @param {number} size @param {boolean} isLittleEndian */
function createFixedSizeMethods({ read, write }, size, isLittleEndian) {
  return {
    /** @this {Uint8Array} */
    read(offset = 0) {
      checkPosition(offset, 'offset', 0, this.length - size);
      return read(this, offset, size, isLittleEndian);
    },
    /** @this {Uint8Array} @param {unknown} value */
    write(value, offset = 0) {
      checkPosition(offset, 'offset', 0, this.length - size);
      write(this, offset, size, isLittleEndian, value);
      return offset + size;
    },
  };
}

/** @param {NumberType} type @param {boolean} isLittleEndian */
function createVariableSizeMethods(type, isLittleEndian) {
  const bySize = Array.from({ length: MAX_VARIABLE_SIZE }, (_, i) =>
    createFixedSizeMethods(type, i + 1, isLittleEndian),
  );
  /** @param {number} offset @param {number} size */
  const selectMethods = (offset, size) => {
    if (offset === undefined) throw createArgTypeError('offset', 'number', offset);
    checkPosition(size, 'byteLength', 1, MAX_VARIABLE_SIZE);
    return bySize[size - 1];
  };
  return {
    /** @this {Uint8Array} @param {number} offset @param {number} size */
    read(offset, size) {
      return selectMethods(offset, size).read.call(this, offset);
    },
    /** @this {Uint8Array} @param {unknown} value @param {number} offset @param {number} size */
    write(value, offset, size) {
      return selectMethods(offset, size).write.call(this, value, offset);
    },
  };
}

const unsigned = createIntegerType(false);
const signed = createIntegerType(true);

/** @type {[name: string, type: NumberType, size?: number][]} */
const TYPES = [
  ['UInt', unsigned],
  ['UInt8', unsigned, 1],
  ['UInt16', unsigned, 2],
  ['UInt32', unsigned, 4],
  ['Int', signed],
  ['Int8', signed, 1],
  ['Int16', signed, 2],
  ['Int32', signed, 4],
  ['Float', createDataViewType('Float32'), 4],
  ['Double', createDataViewType('Float64'), 8],
  ['BigUInt64', createDataViewType('BigUint64', (value) => checkValueRange(value, 8, false)), 8],
  ['BigInt64', createDataViewType('BigInt64', (value) => checkValueRange(value, 8, true)), 8],
];

/** @type {Record<string, Function>} */
export const numberMethods = {};

for (const [name, type, size] of TYPES) {
  for (const order of size === 1 ? [''] : ['LE', 'BE']) {
    const isLittleEndian = order === 'LE';
    const { read, write } = size
      ? createFixedSizeMethods(type, size, isLittleEndian)
      : createVariableSizeMethods(type, isLittleEndian);
    for (const spelling of [name, name.replace('UInt', 'Uint')]) {
      numberMethods[`read${spelling}${order}`] = read;
      numberMethods[`write${spelling}${order}`] = write;
    }
  }
}
