// `util.inspect`: the traversal of a value. The modules in `inspect/` define the content and layout for each
// kind of value. deno_web's inspector is not used, because it prints errors, classes and proxies differently
// from Node.

import { core } from 'ext:core/mod.js';
import { colors, ESC } from './ansi.js';
import { Identity, isBuiltInPrototype, getOwnConstructor } from './inspect/identity.js';
import { layOutEntries, getVisibleLength } from './inspect/layout.js';
import { formatKey, formatPrimitive } from './inspect/primitives.js';
import { getShape } from './inspect/shapes.js';
import { getOwnKeys } from './keys.js';
import { validateObject } from './validate.js';

/** @import { Shape } from './inspect/shapes.js' */
/** @typedef {typeof defaultOptions & { stylize: (text: string, style: string) => string }} Options */

const custom = Symbol.for('nodejs.util.inspect.custom');

/** The custom inspection method of deno_web's classes. */
const webCustom = Symbol.for('Deno.privateCustomInspect');

/** The number of prototypes that `showHidden` searches. */
const MAX_PROTOTYPES = 3;

const defaultOptions = {
  showHidden: false,
  depth: 2,
  colors: false,
  customInspect: true,
  showProxy: false,
  maxArrayLength: 100,
  maxStringLength: 10_000,
  breakLength: 80,
  compact: /** @type {boolean | number} */ (3),
  sorted: /** @type {boolean | ((a: string, b: string) => number)} */ (false),
  getters: /** @type {boolean | 'get' | 'set'} */ (false),
  numericSeparator: false,
};

/** @param {string} text @param {string} style */
function stylizeInColor(text, style) {
  const codes = colors[inspect.styles[style]];
  return codes ? `${ESC}[${codes[0]}m${text}${ESC}[${codes[1]}m` : text;
}

/**
 * Converts deno_web's proxy, which filters the properties to show, to an ordinary object.
 * @param {any} value
 */
function unwrapWebProxy(value) {
  return core.isProxy(value)
    ? Object.create(Object.getPrototypeOf(value), Object.getOwnPropertyDescriptors(value))
    : value;
}

/** The state of one `inspect` call. A `level` parameter is the nesting depth of the current value. */
export class Inspector {
  indent = 0;
  lastOpenedLevel = 0;
  /**
   * The objects being formatted.
   * @type {Set<object>}
   */
  #ancestors = new Set();
  /**
   * The reference number of each object that is part of a cycle.
   * @type {Map<object, number>}
   */
  #references = new Map();

  /** @param {Partial<Options>} overrides */
  constructor(overrides) {
    const options = { stylize: (/** @type {string} */ text) => text, ...defaultOptions, ...overrides };
    if (options.colors) options.stylize = stylizeInColor;
    options.depth ??= Infinity;
    options.maxArrayLength ??= Infinity;
    options.maxStringLength ??= Infinity;
    /** @type {Options} */
    this.options = options;
  }

  /**
   * Returns a new inspector with `changes` applied to its options.
   * @param {Partial<Options>} changes
   */
  with(changes) {
    const { stylize: _, ...options } = this.options;
    return new Inspector({ ...options, ...changes });
  }

  /** @param {string} text */
  indentText(text) {
    return text.replaceAll('\n', `\n${' '.repeat(this.indent)}`);
  }

  /**
   * @param {any} value
   * @param {number} level
   * @param {unknown} [receiver] The proxy through which `value` was reached.
   * @returns {string}
   */
  format(value, level, receiver = value) {
    if (Object(value) !== value) return formatPrimitive(this, value);
    const proxy = core.getProxyDetails(value);
    if (proxy) return this.#formatProxy(proxy, level, receiver);
    return this.#formatCustom(value, level, receiver) ?? this.#formatObject(value, level);
  }

  /** @param {unknown} value @param {number} level */
  formatNested(value, level, step = 2) {
    this.indent += step;
    try {
      return this.format(value, level);
    } finally {
      this.indent -= step;
    }
  }

  /** @param {unknown[]} array @param {number} index @param {number} level */
  formatElement(array, index, level) {
    return this.#formatDescribed(Object.getOwnPropertyDescriptor(array, index) ?? {}, array, level, 2);
  }

  /** @param {[any, object]} parts @param {number} level @param {unknown} receiver @returns {string} */
  #formatProxy(parts, level, receiver) {
    const { stylize, showProxy, depth } = this.options;
    const [target] = parts;
    if (showProxy) {
      if (level > depth) return stylize('Proxy [Array]', 'special');
      return layOutEntries(
        this,
        { open: 'Proxy [' },
        parts.map((part) => this.formatNested(part, level + 1)),
        level + 1,
      );
    }
    if (target === null) return stylize('<Revoked Proxy>', 'special');
    const ownText = core.isProxy(target) ? undefined : this.#formatCustom(target, level, receiver);
    return (
      ownText ?? stylize('Proxy(', 'special') + this.format(target, level, receiver) + stylize(')', 'special')
    );
  }

  /**
   * Returns the result of the custom inspection method of `value`, if it has one.
   * @param {any} value
   * @param {number} level
   * @param {unknown} receiver
   * @returns {string | undefined}
   */
  #formatCustom(value, level, receiver) {
    if (!this.options.customInspect || getOwnConstructor(value)?.prototype === value) return undefined;
    if (typeof value[custom] === 'function' && value[custom] !== inspect) {
      const result = value[custom].call(receiver, this.options.depth - level, { ...this.options }, inspect);
      if (result === receiver) return undefined;
      return typeof result === 'string' ? this.indentText(result) : this.format(result, level);
    }
    if (typeof value[webCustom] !== 'function') return undefined;
    return value[webCustom]((/** @type {unknown} */ view) => {
      const shown = unwrapWebProxy(view);
      return shown === value ? this.#formatObject(value, level) : this.format(shown, level);
    }, this.options);
  }

  /** @param {object} value @param {number} level */
  #formatObject(value, level) {
    const { stylize, depth, showHidden, compact } = this.options;
    if (this.#ancestors.has(value)) {
      if (!this.#references.has(value)) this.#references.set(value, this.#references.size + 1);
      return stylize(`[Circular *${this.#references.get(value)}]`, 'special');
    }

    const identity = new Identity(this, value, level);
    const shape = getShape(this, value, identity);
    const keys = shape.keys ?? getOwnKeys(value, showHidden);
    const inherited = showHidden && level <= depth ? getInheritedProperties(value) : [];
    const isEmpty = !shape.contents && !shape.slots?.length && keys.length === 0 && inherited.length === 0;
    if (shape.base !== undefined && (isEmpty || (level > depth && shape.style === 'regexp'))) {
      return shape.style ? stylize(shape.base, shape.style) : shape.base;
    }
    if (isEmpty) return `${shape.open}${shape.list ? ']' : '}'}`;
    const summary = identity.className === null ? identity.plainLabel : `[${identity.plainLabel}]`;
    if (level > depth) return stylize(summary, 'special');

    let entries;
    this.#ancestors.add(value);
    this.lastOpenedLevel = level + 1;
    try {
      entries = this.#formatEntries(value, shape, keys, inherited, level + 1);
    } catch (error) {
      if (!(error instanceof RangeError && error.message === 'Maximum call stack size exceeded')) throw error;
      return stylize(
        `[${identity.plainLabel}: Inspection interrupted prematurely. ${error.message}.]`,
        'special',
      );
    } finally {
      this.#ancestors.delete(value);
    }

    if (this.#references.has(value)) {
      const mark = stylize(`<ref *${this.#references.get(value)}>`, 'special');
      if (compact === true) shape.open = `${mark} ${shape.open ?? '{'}`;
      else shape.base = shape.base ? `${mark} ${shape.base}` : mark;
    }
    return layOutEntries(this, shape, entries, level + 1);
  }

  /**
   * @param {any} value
   * @param {Shape} shape
   * @param {(string | symbol)[]} keys
   * @param {[object, string | symbol][]} inherited
   * @param {number} level
   */
  #formatEntries(value, shape, keys, inherited, level) {
    const { sorted, stylize } = this.options;
    const contents = shape.contents?.(level) ?? [];
    const slots = (shape.slots ?? []).map(
      (key) => `${stylize(`[${key}]`, 'string')}: ${this.formatNested(value[key], level)}`,
    );
    const holders = [...keys.map((key) => /** @type {const} */ ([value, key])), ...inherited];
    const properties = holders.map(([holder, key]) =>
      this.#formatProperty(holder, key, value, level, !shape.list),
    );
    if (!sorted) return [...contents, ...slots, ...properties];
    const order = sorted === true ? undefined : sorted;
    return shape.list
      ? [...contents, ...slots, ...properties.sort(order)]
      : [...contents, ...slots, ...properties].sort(order);
  }

  /**
   * @param {any} holder
   * @param {string | symbol} key
   * @param {object} receiver
   * @param {number} level
   * @param {boolean} inBraces
   */
  #formatProperty(holder, key, receiver, level, inBraces) {
    const { compact, breakLength } = this.options;
    const descriptor = Object.getOwnPropertyDescriptor(holder, key) ?? {
      value: holder[key],
      enumerable: true,
    };
    const mayHang = compact === true && inBraces;
    const text = this.#formatDescribed(descriptor, receiver, level, mayHang ? 3 : 2);
    const space =
      mayHang && getVisibleLength(this, text) > breakLength ? `\n${' '.repeat(this.indent + 3)}` : ' ';
    return `${formatKey(this, key, descriptor.enumerable)}:${space}${text}`;
  }

  /**
   * @param {PropertyDescriptor} descriptor
   * @param {object} receiver
   * @param {number} level
   * @param {number} step
   */
  #formatDescribed({ value, get, set }, receiver, level, step) {
    const { getters, stylize } = this.options;
    const stylizeSpecial = (/** @type {string} */ text) => stylize(text, 'special');
    if (!get) return set ? stylizeSpecial('[Setter]') : this.formatNested(value, level, step);
    const label = set ? 'Getter/Setter' : 'Getter';
    if (getters !== true && getters !== (set ? 'set' : 'get')) return stylizeSpecial(`[${label}]`);
    let text;
    try {
      const result = get.call(receiver);
      text = this.formatNested(result, level);
      if (typeof result === 'object' && result !== null) return `${stylizeSpecial(`[${label}]`)} ${text}`;
    } catch (error) {
      text = `<Inspection threw (${this.formatNested(error, level)})>`;
    }
    return `${stylizeSpecial(`[${label}:`)} ${text}${stylizeSpecial(']')}`;
  }
}

/**
 * Returns the non-method properties that `value` inherits from user-defined classes.
 * @param {object} value
 */
function getInheritedProperties(value) {
  /** @type {[object, string | symbol][]} */
  const found = [];
  const shadowed = new Set(['constructor', ...(ArrayBuffer.isView(value) ? [] : Reflect.ownKeys(value))]);
  let holder = Object.getPrototypeOf(value);
  for (
    let i = 0;
    i < MAX_PROTOTYPES && holder !== null && typeof value !== 'function' && !isBuiltInPrototype(holder);
    i++
  ) {
    for (const key of Reflect.ownKeys(holder)) {
      const isMethod = typeof Object.getOwnPropertyDescriptor(holder, key)?.value === 'function';
      if (!shadowed.has(key) && !isMethod) found.push([holder, key]);
      shadowed.add(key);
    }
    holder = Object.getPrototypeOf(holder);
  }
  return found;
}

/**
 * Also accepts the legacy form, `inspect(value, showHidden, depth, colors)`.
 * @param {unknown} value @param {any} [options] @param {number | null} [depth] @param {boolean} [colors]
 * @returns {string}
 */
export function inspect(value, options, depth, colors) {
  const overrides = typeof options === 'boolean' ? { showHidden: options } : options;
  const legacy = Object.entries({ depth, colors }).filter(([, setting]) => setting !== undefined);
  return new Inspector({ ...Object.fromEntries(legacy), ...overrides }).format(value, 0);
}

inspect.custom = custom;
inspect.colors = colors;

/** @type {Record<string, string>} */
inspect.styles = Object.assign(Object.create(null), {
  special: 'cyan',
  number: 'yellow',
  bigint: 'yellow',
  boolean: 'yellow',
  undefined: 'grey',
  null: 'bold',
  string: 'green',
  symbol: 'green',
  date: 'magenta',
  regexp: 'red',
  module: 'underline',
});

Object.defineProperty(inspect, 'defaultOptions', {
  get: () => defaultOptions,
  set(options) {
    validateObject(options, 'options');
    Object.assign(defaultOptions, options);
  },
});
