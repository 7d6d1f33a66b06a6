// `structuredClone` support for classes whose state is hidden from V8, which would copy them as `{}`.

import { core, primordials } from 'ext:core/mod.js';
import { host } from '../core/host.js';
import { chargeMapping, hasMappings, isResizable } from '../core/metering.js';

/** @param {object} holder @param {unknown} value */
const setBrand = (holder, value) =>
  void Reflect.defineProperty(holder, core.hostObjectBrand, { value, configurable: true });

/** Makes cloning throw for `holder`, and for every object that inherits from it. @param {object} holder */
export const markUncloneable = (holder) => setBrand(holder, 'uncloneable');

/** The objects that `markAsUntransferable` has marked. @type {WeakSet<object>} */
export const untransferableObjects = new WeakSet();

/** @template T @param {T & object} prototype @param {(original: T) => object} copy */
export const setCloneFunction = (prototype, copy) => setBrand(prototype, { copy });

/** @param {string} message */
function throwDataCloneError(message) {
  throw new DOMException(message, 'DataCloneError');
}

/** @param {any} original */
function cloneHostObject(original) {
  const brand = original[core.hostObjectBrand];
  if (brand?.copy) return brand.copy(original);
  // deno_web's own brand is a function that describes the object, as for a `DOMException`.
  const description = typeof brand === 'function' ? brand.call(original) : undefined;
  const deserialize = core.getCloneableDeserializers()[description?.type];
  return deserialize ? deserialize(description) : throwDataCloneError('Unsupported object type');
}

/**
 * V8 maps new pages for each resizable buffer that it copies, without calling the constructor.
 * @param {unknown} copy
 */
function chargeResizableBuffers(copy) {
  const { ArrayBufferIsView, ObjectGetOwnPropertyDescriptor, ReflectOwnKeys, SafeSet } = primordials;
  const objects = new SafeSet();
  /** @param {unknown} value */
  const add = (value) => typeof value === 'object' && value !== null && objects.add(value);
  add(copy);
  objects.forEach((/** @type {any} */ object) => {
    if (core.isArrayBuffer(object)) return isResizable(object) && chargeMapping(object);
    if (core.isDataView(object)) return add(primordials.DataViewPrototypeGetBuffer(object));
    if (ArrayBufferIsView(object)) return add(primordials.TypedArrayPrototypeGetBuffer(object));
    if (core.isProxy(object)) return;
    if (core.isSet(object)) primordials.SetPrototypeForEach(object, add);
    if (core.isMap(object)) {
      primordials.MapPrototypeForEach(object, (/** @type {unknown} */ value, /** @type {unknown} */ key) => {
        add(key);
        add(value);
      });
    }
    const keys = ReflectOwnKeys(object);
    for (let index = 0; index < keys.length; index++)
      add(ObjectGetOwnPropertyDescriptor(object, keys[index])?.value);
  });
}

/** @param {unknown} value */
export function cloneValue(value) {
  const copy = host.clone(value, core.hostObjectBrand, cloneHostObject, throwDataCloneError);
  if (hasMappings()) chargeResizableBuffers(copy);
  return copy;
}
