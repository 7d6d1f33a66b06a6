// Applies the memory limit to what V8 allocates outside its heap and its array buffer allocator.

import { primordials } from 'ext:core/mod.js';
import { host } from './host.js';

const { MathMin, ObjectDefineProperties, ObjectGetOwnPropertyDescriptors, ReflectApply, ReflectConstruct } =
  primordials;

/** @type {(buffer: ArrayBuffer) => boolean} */
export const isResizable = primordials.uncurryThis(
  Object.getOwnPropertyDescriptor(ArrayBuffer.prototype, 'resizable')?.get,
);

/** False until the plugin creates a memory mapping. Until then, no value can contain a resizable buffer. */
let isMappingCharged = false;
export const hasMappings = () => isMappingCharged;

/** @type {Host['chargeMapping']} */
export function chargeMapping(owner, buffer, countedBytes) {
  isMappingCharged = true;
  host.chargeMapping(owner, buffer, countedBytes);
}

/**
 * Throws a `RangeError` if `bytes` exceeds the memory limit. Call it before native code allocates them.
 * @param {number} bytes
 */
export function checkMemoryLimit(bytes) {
  const limit = host.memoryLimit();
  if (bytes > limit) throw new RangeError(`${bytes} bytes do not fit the plugin's limit of ${limit}`);
}

/**
 * Replaces the built-in class `holder[name]` with a constructor that calls `create`. The original becomes
 * unreachable for plugin code.
 * @param {any} holder
 * @param {string} name
 * @param {(build: (...args: any[]) => any, ...args: any[]) => object} create
 */
export function interceptConstructor(holder, name, create) {
  const original = holder[name];
  /** @param {unknown[]} args */
  function replacement(...args) {
    const target = new.target;
    /** @param {unknown[]} constructorArgs */
    const construct = (...constructorArgs) =>
      target
        ? ReflectConstruct(original, constructorArgs, target)
        : ReflectApply(original, undefined, constructorArgs);
    return create(construct, ...args);
  }
  ObjectDefineProperties(replacement, ObjectGetOwnPropertyDescriptors(original));
  holder[name] = original.prototype.constructor = replacement;
}

/**
 * Replaces a built-in method with one that passes each result, and the receiver, to `onResult`.
 * @param {any} prototype
 * @param {string | symbol} name
 * @param {(result: any, receiver: any) => unknown} onResult
 */
export function observeMethod(prototype, name, onResult) {
  const original = prototype[name];
  const { replacement } = {
    /** @param {unknown[]} args */
    replacement(...args) {
      const result = ReflectApply(original, this, args);
      onResult(result, this);
      return result;
    },
  };
  prototype[name] = ObjectDefineProperties(replacement, ObjectGetOwnPropertyDescriptors(original));
}

/**
 * Caps `maxByteLength` at the memory limit, because filling a buffer is one uninterruptible operation.
 * @param {object} global
 * @param {'ArrayBuffer' | 'SharedArrayBuffer'} name
 */
export function limitBufferGrowth(global, name) {
  interceptConstructor(global, name, (construct, length, options) => {
    const requestedMaxLength = typeof options === 'object' ? options?.maxByteLength : undefined;
    if (requestedMaxLength === undefined) return construct(length);
    checkMemoryLimit(length);
    const buffer = construct(length, { maxByteLength: MathMin(requestedMaxLength, host.memoryLimit()) });
    // V8 already counts the length of a buffer that is not shared.
    chargeMapping(buffer, name === 'SharedArrayBuffer' ? buffer : undefined);
    return buffer;
  });
}

limitBufferGrowth(globalThis, 'ArrayBuffer');
observeMethod(ArrayBuffer.prototype, 'transfer', (buffer) => isResizable(buffer) && chargeMapping(buffer));
