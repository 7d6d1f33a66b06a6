// The own keys of an object, as inspection and comparison need them.

import { op_get_non_index_property_names } from 'ext:core/ops';

/** Values of V8's `PropertyFilter`. */
const ALL_PROPERTIES = 0;
const ONLY_ENUMERABLE = 2;

const { propertyIsEnumerable } = Object.prototype;

/** @param {object} object @param {PropertyKey} key */
export function isEnumerable(object, key) {
  return propertyIsEnumerable.call(object, key);
}

/**
 * Own string and symbol keys.
 * @param {object} object
 * @returns {(string | symbol)[]}
 */
export function getOwnKeys(object, includeHidden = false) {
  if (includeHidden) return Reflect.ownKeys(object);
  return [
    ...Object.keys(object),
    ...Object.getOwnPropertySymbols(object).filter((key) => isEnumerable(object, key)),
  ];
}

/**
 * Returns the own non-index keys of `list`, in time independent of its length.
 * @param {object} list
 * @returns {(string | symbol)[]}
 */
export function getNonIndexKeys(list, includeHidden = false) {
  return op_get_non_index_property_names(list, includeHidden ? ALL_PROPERTIES : ONLY_ENUMERABLE);
}
