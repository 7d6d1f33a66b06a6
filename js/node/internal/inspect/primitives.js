// Formats primitive values and property keys for `inspect`.

/** @import { Inspector } from '../inspect.js' */

/** Strings shorter than this are never split across lines. */
const MIN_SPLIT_LENGTH = 16;

/** @type {Record<string, string>} */
const SHORT_ESCAPES = { '\b': '\\b', '\t': '\\t', '\n': '\\n', '\f': '\\f', '\r': '\\r', '\\': '\\\\' };

/**
 * Escapes control characters and lone surrogates.
 * @param {string} text
 */
function escapeText(text) {
  return text.replace(/[\p{Cc}\p{Cs}\\]/gu, (character) => {
    const hex = character.charCodeAt(0).toString(16);
    return (
      SHORT_ESCAPES[character] ?? (hex.length > 2 ? `\\u${hex}` : `\\x${hex.toUpperCase().padStart(2, '0')}`)
    );
  });
}

/**
 * Quotes `text` with the first kind of quote that needs no escaping.
 * @param {string} text
 */
export function quoteText(text) {
  const escaped = escapeText(text);
  if (!text.includes("'")) return `'${escaped}'`;
  if (!text.includes('"')) return `"${escaped}"`;
  if (!/`|\$\{/.test(text)) return `\`${escaped}\``;
  return `'${escaped.replaceAll("'", "\\'")}'`;
}

/** @param {number} count @param {string} noun */
export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/**
 * @param {number | bigint} value
 * @param {boolean} [grouped] Whether to separate groups of three digits with `_`.
 */
export function formatNumber(value, grouped) {
  const text = Object.is(value, -0) ? '-0' : String(value);
  const suffix = typeof value === 'bigint' ? 'n' : '';
  if (!grouped || text.includes('e')) return text + suffix;
  const [integerPart, fraction] = text.split('.');
  const head = integerPart.replace(/\B(?=(?:\d{3})+$)/g, '_');
  return fraction ? `${head}.${fraction.replace(/\d{3}(?!$)/g, '$&_')}` : head + suffix;
}

/** @param {Inspector} inspector @param {string} text */
function formatString({ options, indent }, text) {
  const shown = text.slice(0, options.maxStringLength);
  const rest =
    shown.length < text.length ? `... ${formatCount(text.length - shown.length, 'more character')}` : '';
  const split =
    options.compact !== true && shown.length > Math.max(MIN_SPLIT_LENGTH, options.breakLength - indent - 4);
  const lines = split ? shown.split(/(?<=\n)/) : [shown];
  return (
    lines.map((line) => options.stylize(quoteText(line), 'string')).join(` +\n${' '.repeat(indent + 2)}`) +
    rest
  );
}

/** @param {Inspector} inspector @param {unknown} value */
export function formatPrimitive(inspector, value) {
  const { stylize, numericSeparator } = inspector.options;
  if (typeof value === 'string') return formatString(inspector, value);
  const isNumeric = typeof value === 'number' || typeof value === 'bigint';
  return stylize(
    isNumeric ? formatNumber(value, numericSeparator) : String(value),
    value === null ? 'null' : typeof value,
  );
}

/** @param {Inspector} inspector @param {string | symbol} key @param {boolean} [enumerable] */
export function formatKey({ options: { stylize } }, key, enumerable) {
  if (key === '__proto__') return "['__proto__']";
  let name;
  if (typeof key === 'symbol') name = stylize(escapeText(String(key)), 'symbol');
  else name = /^[a-z_]\w*$/i.test(key) ? stylize(key, 'name') : stylize(quoteText(key), 'string');
  return enumerable ? name : `[${name}]`;
}
