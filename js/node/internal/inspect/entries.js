// Formats the entries of collections and other containers for `inspect`.

import { core } from 'ext:core/mod.js';
import { op_preview_entries } from 'ext:core/ops';
import { layOutEntries } from './layout.js';
import { formatCount, formatPrimitive } from './primitives.js';

/** @import { Inspector } from '../inspect.js' */

const PENDING = 0;
const REJECTED = 2;

/** @param {string[]} entries @param {number} omitted */
function appendOmittedCount(entries, omitted) {
  return omitted > 0 ? [...entries, `... ${formatCount(omitted, 'more item')}`] : entries;
}

/**
 * @template T
 * @param {Inspector} inspector
 * @param {Iterable<T>} items
 * @param {number} size
 * @param {(item: T) => string} format
 */
function formatFirstEntries(inspector, items, size, format) {
  const entries = Iterator.from(items)
    .take(Math.max(inspector.options.maxArrayLength, 0))
    .map(format)
    .toArray();
  return appendOmittedCount(entries, size - entries.length);
}

/** @param {Inspector} inspector @param {unknown[]} array @param {number} level */
export function formatArrayEntries(inspector, array, level) {
  const entries = [];
  /**
   * The populated indices in descending order, computed at the first hole.
   * @type {number[] | undefined}
   */
  let populatedIndices;
  let index = 0;
  while (index < array.length && entries.length < inspector.options.maxArrayLength) {
    if (Object.hasOwn(array, index)) {
      entries.push(inspector.formatElement(array, index++, level));
      continue;
    }
    populatedIndices ??= Object.keys(array)
      .filter((key) => /^\d+$/.test(key))
      .map(Number)
      .reverse();
    while (Number(populatedIndices.at(-1)) <= index) populatedIndices.pop();
    const next = Math.min(populatedIndices.at(-1) ?? Infinity, array.length);
    entries.push(inspector.options.stylize(`<${formatCount(next - index, 'empty item')}>`, 'undefined'));
    index = next;
  }
  return appendOmittedCount(entries, array.length - index);
}

/** @param {Inspector} inspector @param {Uint8Array} array @param {number} size */
export function formatTypedArrayEntries(inspector, array, size) {
  const items = size === 0 ? [] : Uint8Array.prototype.values.call(array);
  return formatFirstEntries(inspector, items, size, (item) => formatPrimitive(inspector, item));
}

/**
 * @param {Inspector} inspector
 * @param {Iterable<unknown>} values
 * @param {number} size
 * @param {number} level
 */
export function formatSetEntries(inspector, values, size, level) {
  return formatFirstEntries(inspector, values, size, (value) => inspector.formatNested(value, level));
}

/**
 * @param {Inspector} inspector
 * @param {Iterable<unknown[]>} pairs
 * @param {number} size
 * @param {number} level
 */
export function formatMapEntries(inspector, pairs, size, level) {
  return formatFirstEntries(inspector, pairs, size, (pair) =>
    pair.map((part) => inspector.formatNested(part, level)).join(' => '),
  );
}

/**
 * Returns the entries of a weak collection or an iterator, without consuming it.
 * @param {object} value
 * @returns {{ items: any[], paired: boolean }}
 */
export function previewEntries(value) {
  const [flat, paired] = op_preview_entries(value, true);
  return {
    paired,
    items: paired ? Array.from({ length: flat.length / 2 }, (_, i) => flat.slice(2 * i, 2 * i + 2)) : flat,
  };
}

/** @param {Inspector} inspector @param {unknown[][]} pairs @param {number} level */
export function formatPairEntries(inspector, pairs, level) {
  return formatFirstEntries(inspector, pairs, pairs.length, (pair) =>
    layOutEntries(
      inspector,
      { open: '[' },
      pair.map((part) => inspector.formatNested(part, level)),
      level,
    ),
  );
}

/** @param {Inspector} inspector @param {object} collection @param {number} level */
export function formatWeakEntries(inspector, collection, level) {
  if (!inspector.options.showHidden) return [inspector.options.stylize('<items unknown>', 'special')];
  const { items, paired } = previewEntries(collection);
  return (paired ? formatMapEntries : formatSetEntries)(inspector, items, items.length, level).sort();
}

/** @param {Inspector} inspector @param {Promise<unknown>} promise @param {number} level */
export function formatPromiseEntries(inspector, promise, level) {
  const { stylize } = inspector.options;
  const [state, result] = core.getPromiseDetails(promise);
  if (state === PENDING) return [stylize('<pending>', 'special')];
  const text = inspector.formatNested(result, level);
  return [state === REJECTED ? `${stylize('<rejected>', 'special')} ${text}` : text];
}

/** @param {Inspector} inspector @param {ArrayBuffer} buffer */
export function formatArrayBufferEntries({ options: { stylize, maxArrayLength } }, buffer) {
  if (buffer.detached) return [stylize('(detached)', 'special')];
  const bytes = new Uint8Array(buffer);
  const shown = bytes.subarray(0, Math.max(maxArrayLength, 0));
  const rest =
    shown.length < bytes.length ? ` ... ${formatCount(bytes.length - shown.length, 'more byte')}` : '';
  return [`${stylize('[Uint8Contents]', 'special')}: <${shown.toHex().replace(/..(?!$)/g, '$& ')}${rest}>`];
}
