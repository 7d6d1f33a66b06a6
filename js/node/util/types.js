// `node:util/types`: tests of a value's internal type, regardless of its prototype.

import { core } from 'ext:core/mod.js';

const TESTED_BY_V8 = `AnyArrayBuffer ArrayBuffer ArrayBufferView DataView SharedArrayBuffer TypedArray
  BigIntObject BooleanObject BoxedPrimitive NumberObject StringObject SymbolObject
  Map MapIterator Set SetIterator WeakMap WeakSet Date NativeError Promise Proxy RegExp
  ArgumentsObject AsyncFunction GeneratorFunction GeneratorObject ModuleNamespaceObject`.split(/\s+/);

const ELEMENT_TYPES = `Int8 Int16 Int32 BigInt64 Float16 Float32 Float64
  Uint8 Uint8Clamped Uint16 Uint32 BigUint64`.split(/\s+/);

/**
 * The name of a typed array's real class, and `undefined` for any other value.
 * @param {unknown} value
 * @returns {string | undefined}
 */
export function getTypedArrayName(value) {
  return Reflect.get(Uint8Array.prototype, Symbol.toStringTag, value);
}

/** @param {unknown} value @returns {value is Uint8Array} */
export function isUint8Array(value) {
  return getTypedArrayName(value) === 'Uint8Array';
}

/**
 * Tests `Symbol.toStringTag`, to avoid loading the crypto modules.
 * @param {string} tag
 */
function createTagTest(tag) {
  return (/** @type {any} */ value) => value?.[Symbol.toStringTag] === tag;
}

/** @type {Record<string, (value: unknown) => boolean>} */
const types = {
  isCryptoKey: createTagTest('CryptoKey'),
  isKeyObject: createTagTest('KeyObject'),
  // Only native addons make external values, and none can be loaded.
  isExternal: () => false,
};

for (const name of TESTED_BY_V8) types[`is${name}`] = core[`is${name}`];
for (const name of ELEMENT_TYPES)
  types[`is${name}Array`] = (value) => getTypedArrayName(value) === `${name}Array`;

export default types;
