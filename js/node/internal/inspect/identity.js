// The label of an object in `inspect`: its class name and its `Symbol.toStringTag`.

import { op_get_constructor_name } from 'ext:core/ops';
import { isEnumerable } from '../keys.js';

/** @import { Inspector } from '../inspect.js' */

/** The names of the built-in classes, whose prototypes are not shown. */
const BUILT_IN =
  /^(?:Object|Function|Boolean|Symbol|Number|BigInt|Date|String|RegExp|Promise|(?:Weak)?(?:Map|Set)|WeakRef|DataView|(?:Shared)?ArrayBuffer|(?:(?:Big)?(?:Int|Uint|Float)\d+(?:Clamped)?)?Array|(?:Aggregate|Eval|Range|Reference|Syntax|Type|URI)?Error)$/;

/**
 * Returns the class whose prototype is `object`.
 * @param {object} object
 * @returns {Function | undefined}
 */
export function getOwnConstructor(object) {
  const constructor = Object.getOwnPropertyDescriptor(object, 'constructor')?.value;
  return typeof constructor === 'function' ? constructor : undefined;
}

/** @param {object} object */
export function isBuiltInPrototype(object) {
  return BUILT_IN.test(getOwnConstructor(object)?.name ?? '');
}

/** @param {object} value @param {Function} constructor */
function isInstance(value, constructor) {
  try {
    return value instanceof constructor;
  } catch {
    return false;
  }
}

/** @param {Inspector} inspector @param {object} value @param {number} level @returns {string | null} */
function getClassName(inspector, value, level) {
  for (let holder = value; holder !== null; holder = Object.getPrototypeOf(holder)) {
    const constructor = getOwnConstructor(holder);
    if (constructor?.name && isInstance(value, constructor)) return String(constructor.name);
  }
  const prototype = Object.getPrototypeOf(value);
  if (prototype === null) return null;
  const origin =
    level > inspector.options.depth
      ? 'Complex prototype'
      : (getClassName(inspector, prototype, level + 1) ??
        inspector.with({ customInspect: false, depth: -1 }).format(prototype, 0));
  return `${op_get_constructor_name(value)} <${origin}>`;
}

export class Identity {
  /** @param {Inspector} inspector @param {any} value @param {number} level */
  constructor(inspector, value, level) {
    /** `null` for an object without a prototype. */
    this.className = getClassName(inspector, value, level);
    /**
     * The class name, falling back to the constructor name that V8 recorded.
     * @type {string}
     */
    this.nativeName = this.className ?? op_get_constructor_name(value);
    const tag = value[Symbol.toStringTag];
    const isListed = (inspector.options.showHidden ? Object.hasOwn : isEnumerable)(value, Symbol.toStringTag);
    this.tag = typeof tag === 'string' && !isListed ? tag : '';
  }

  /**
   * Returns the tag in brackets, unless it equals `name`.
   * @param {string | null} [name]
   */
  getTagSuffix(name = this.className) {
    return this.tag && this.tag !== name ? ` [${this.tag}]` : '';
  }

  /**
   * Returns a label such as `Cache(2) [Map]`.
   * @param {string} kind The name to use for an object without a prototype.
   * @param {number} [size]
   */
  getLabel(kind, size) {
    const count = size === undefined ? '' : `(${size})`;
    if (this.className === null) return `[${kind}${count}: null prototype]${this.getTagSuffix(kind)}`;
    return `${this.className}${count}${this.getTagSuffix()}`;
  }

  /** The label of an ordinary object. */
  get plainLabel() {
    return this.getLabel(
      this.nativeName === this.tag && this.className === null ? 'Object' : this.nativeName,
    );
  }
}
