// What `inspect` shows for each kind of object.

import { core } from 'ext:core/mod.js';
import { getTypedArrayName } from '../../util/types.js';
import { getNonIndexKeys, getOwnKeys } from '../keys.js';
import * as entries from './entries.js';
import { formatPrimitive } from './primitives.js';

/** @import { Inspector } from '../inspect.js' */
/** @import { Identity } from './identity.js' */

/**
 * @typedef {object} Shape
 * @property {string} [base] The text before the braces, shown alone if they would be empty.
 * @property {string} [style] The style of a `base` that is shown alone.
 * @property {string} [open] The label, followed by the opening brace or bracket.
 * @property {(level: number) => string[]} [contents] Returns the entries that are not properties. Absent if
 *   there are none.
 * @property {string[]} [slots] Inherited accessors to show as hidden properties.
 * @property {(string | symbol)[]} [keys] The properties to show. The default is all of them.
 * @property {object} [list] The value, if its entries may be grouped in columns.
 */

/** @typedef {(inspector: Inspector, value: any, identity: Identity) => Shape} Describer */

const STACK_FRAME = '\n    at ';

/** @type {Describer} */
function describeArray(inspector, value, identity) {
  const isPlain = identity.className === 'Array' && !identity.tag;
  return {
    open: isPlain ? '[' : `${identity.getLabel('Array', value.length)} [`,
    contents: value.length > 0 ? (level) => entries.formatArrayEntries(inspector, value, level) : undefined,
    keys: getNonIndexKeys(value, inspector.options.showHidden),
    list: value,
  };
}

/** @type {Describer} */
function describeTypedArray(inspector, value, identity) {
  const size = Reflect.get(Uint8Array.prototype, 'length', value);
  const { showHidden } = inspector.options;
  return {
    open: `${identity.getLabel(String(getTypedArrayName(value)), size)} [`,
    contents: size > 0 ? () => entries.formatTypedArrayEntries(inspector, value, size) : undefined,
    slots: showHidden ? ['BYTES_PER_ELEMENT', 'length', 'byteLength', 'byteOffset', 'buffer'] : [],
    keys: getNonIndexKeys(value, showHidden),
    list: value,
  };
}

/**
 * @param {MapConstructor | SetConstructor} Kind
 * @param {typeof entries.formatMapEntries} format
 * @returns {Describer}
 */
function createCollectionDescriber(Kind, format) {
  return (inspector, value, identity) => {
    const size = Reflect.get(Kind.prototype, 'size', value);
    const items = Reflect.apply(Kind.prototype[Symbol.iterator], value, []);
    return {
      open: `${identity.getLabel(Kind.name, size)} {`,
      contents: size > 0 ? (level) => format(inspector, items, size, level) : undefined,
    };
  };
}

/** @param {string} kind @returns {Describer} */
function createIteratorDescriber(kind) {
  return (inspector, value) => {
    const { items, paired } = entries.previewEntries(value);
    return {
      open: `[${kind} ${paired ? 'Entries' : 'Iterator'}] {`,
      contents: (level) =>
        paired
          ? entries.formatPairEntries(inspector, items, level)
          : entries.formatSetEntries(inspector, items, items.length, level),
    };
  };
}

/**
 * @param {string} kind
 * @param {(inspector: Inspector, value: any, level: number) => string[]} format
 * @returns {Describer}
 */
function createContainerDescriber(kind, format) {
  return (inspector, value, identity) => ({
    open: `${identity.getLabel(kind)} {`,
    contents: (level) => format(inspector, value, level),
  });
}

/** @type {Describer} */
function describeFunction(_inspector, value, identity) {
  const { className } = identity;
  const isClass = /^class\b(?!\s*\()/.test(Function.prototype.toString.call(value));
  if (isClass) {
    const name = (Object.hasOwn(value, 'name') && value.name) || '(anonymous)';
    const constructorSuffix = className === null || className === 'Function' ? '' : ` [${className}]`;
    const parent = className === null ? '[null prototype]' : Object.getPrototypeOf(value).name;
    return {
      base: `[class ${name}${constructorSuffix}${identity.getTagSuffix()}${parent ? ` extends ${parent}` : ''}]`,
      style: 'special',
    };
  }
  const kind = `${core.isAsyncFunction(value) ? 'Async' : ''}${core.isGeneratorFunction(value) ? 'Generator' : ''}Function`;
  const name = value.name === '' ? ' (anonymous)' : `: ${String(value.name)}`;
  const text = className === null ? `[${kind} (null prototype)${name}]` : `[${kind}${name}]`;
  const constructorSuffix = className === null || className === kind ? '' : ` ${className}`;
  return { base: text + constructorSuffix + identity.getTagSuffix(), style: 'special' };
}

/** @param {string} kind @param {string} style @param {(value: any) => string} toText @returns {Describer} */
function createLiteralDescriber(kind, style, toText) {
  return (_inspector, value, identity) => {
    const label = identity.getLabel(kind);
    return { base: label === kind ? toText(value) : `${label} ${toText(value)}`, style };
  };
}

/** @param {Date} date */
function formatDate(date) {
  return Number.isNaN(Date.prototype.getTime.call(date))
    ? 'Invalid Date'
    : Date.prototype.toISOString.call(date);
}

/** @param {{ name: string, prototype: { valueOf(): unknown } }} Kind @returns {Describer} */
function createBoxedDescriber({ name, prototype }) {
  return (inspector, value, identity) => {
    const { className } = identity;
    const constructorSuffix = className === name ? '' : ` (${className ?? 'null prototype'})`;
    const text = formatPrimitive(inspector.with({ colors: false }), prototype.valueOf.call(value));
    return {
      base: `[${name}${constructorSuffix}: ${text}]${identity.getTagSuffix()}`,
      style: name.toLowerCase(),
      keys: getNonIndexKeys(value, inspector.options.showHidden),
    };
  };
}

/**
 * Inserts the error's class name in `stack`, for a subclass that has not set `name`.
 * @param {string} stack
 * @param {any} name
 * @param {Identity} identity
 */
function insertClassName(stack, name, identity) {
  if (typeof name !== 'string') return stack;
  const startsWithName =
    name.endsWith('Error') && stack.startsWith(name) && /^(?:[:\n]|$)/.test(stack.slice(name.length));
  if (!startsWithName) return stack;
  const label = identity.getLabel(name);
  if (label === name) return stack;
  return (label.includes(name) ? label : `${label} [${name}]`) + stack.slice(name.length);
}

/** @type {Describer} */
function describeError(inspector, value, identity) {
  const { showHidden } = inspector.options;
  const stack =
    typeof value.stack === 'string' && value.stack ? value.stack : Error.prototype.toString.call(value);
  const isRepeat = (/** @type {string | symbol} */ key) =>
    (key === 'name' || key === 'message' || key === 'stack') &&
    typeof value[key] === 'string' &&
    stack.includes(value[key]);
  const keys = new Set(getOwnKeys(value, showHidden).filter((key) => showHidden || !isRepeat(key)));
  if (Object.hasOwn(value, 'cause')) keys.add('cause');
  if (Object.hasOwn(value, 'errors') && Array.isArray(value.errors)) keys.add('errors');

  const text = insertClassName(stack, value.name ?? 'Error', identity);
  const message = typeof value.message === 'string' && text.includes(value.message) ? value.message : '';
  const hasFrames = text.includes(STACK_FRAME, text.indexOf(message) + message.length);
  return { base: inspector.indentText(hasFrames ? text : `[${text}]`), keys: [...keys] };
}

/** @type {Describer} */
function describeArrayBuffer(inspector, value, identity) {
  const label = identity.getLabel(core.isArrayBuffer(value) ? 'ArrayBuffer' : 'SharedArrayBuffer');
  return {
    open: `${label} {`,
    contents: () => entries.formatArrayBufferEntries(inspector, value),
    slots: ['byteLength'],
  };
}

/** @type {Describer} */
function describeDataView(_inspector, _value, identity) {
  return { open: `${identity.getLabel('DataView')} {`, slots: ['byteLength', 'byteOffset', 'buffer'] };
}

/**
 * `URLSearchParams` is the only Web class without an inspection method in deno_web.
 * @type {Describer}
 */
function describeSearchParams(inspector, value, identity) {
  const { size } = value;
  return {
    open: `${identity.className} {`,
    contents: size > 0 ? (level) => entries.formatMapEntries(inspector, value, size, level) : undefined,
    keys: [],
  };
}

/** @type {Describer} */
function describeOrdinaryObject(_inspector, value, identity) {
  if (core.isModuleNamespaceObject(value)) return { open: `${identity.getLabel('Module')} {` };
  if (identity.className !== 'Object') return { open: `${identity.plainLabel} {` };
  if (core.isArgumentsObject(value)) return { open: '[Arguments] {' };
  return { open: identity.tag ? `${identity.plainLabel} {` : '{' };
}

/**
 * Type tests and their describers. The first match is used.
 * @type {[(value: any) => boolean, Describer][]}
 */
const DESCRIBERS = [
  [Array.isArray, describeArray],
  [(value) => typeof value === 'function', describeFunction],
  [(value) => Object.getPrototypeOf(value) === Object.prototype, describeOrdinaryObject],
  [(value) => core.isNativeError(value) || value instanceof Error, describeError],
  [core.isTypedArray, describeTypedArray],
  [core.isMap, createCollectionDescriber(Map, entries.formatMapEntries)],
  [core.isSet, createCollectionDescriber(Set, entries.formatSetEntries)],
  [core.isMapIterator, createIteratorDescriber('Map')],
  [core.isSetIterator, createIteratorDescriber('Set')],
  [core.isDate, createLiteralDescriber('Date', 'date', formatDate)],
  [core.isRegExp, createLiteralDescriber('RegExp', 'regexp', (value) => String(new RegExp(value)))],
  [core.isPromise, createContainerDescriber('Promise', entries.formatPromiseEntries)],
  [core.isWeakMap, createContainerDescriber('WeakMap', entries.formatWeakEntries)],
  [core.isWeakSet, createContainerDescriber('WeakSet', entries.formatWeakEntries)],
  [core.isAnyArrayBuffer, describeArrayBuffer],
  [core.isDataView, describeDataView],
  [(value) => value[Symbol.toStringTag] === 'URLSearchParams', describeSearchParams],
  [core.isNumberObject, createBoxedDescriber(Number)],
  [core.isStringObject, createBoxedDescriber(String)],
  [core.isBooleanObject, createBoxedDescriber(Boolean)],
  [core.isBigIntObject, createBoxedDescriber(BigInt)],
  [core.isSymbolObject, createBoxedDescriber(Symbol)],
];

/** @type {Describer} */
export function getShape(inspector, value, identity) {
  const describe = DESCRIBERS.find(([test]) => test(value))?.[1] ?? describeOrdinaryObject;
  return describe(inspector, value, identity);
}
