// Line breaking for `inspect`. The constants reproduce Node's layout.

import { getDisplayWidth, stripVTControlCharacters } from '../ansi.js';

/** @import { Inspector } from '../inspect.js' */
/** @import { Shape } from './shapes.js' */

/** The width of the comma and space between two entries. */
const SEPARATOR_WIDTH = 2;
const MAX_UNGROUPED = 6;
const MAX_COLUMNS = 15;
/** The approximate height-to-width ratio of a character, used to make a block of entries square. */
const CHARACTER_ASPECT = 2.5;

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
/** @param {number[]} numbers */
const max = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

/** @param {Inspector} inspector @param {string} text */
export function getVisibleLength({ options }, text) {
  return (options.colors ? stripVTControlCharacters(text) : text).length;
}

/**
 * Returns the column count for entries with these `widths`, or 1 if they are too long or too uneven.
 * @param {Inspector} inspector
 * @param {number[]} widths
 * @param {number} entryCount
 */
function getColumnCount({ options, indent }, widths, entryCount) {
  const total = sum(widths) + SEPARATOR_WIDTH * widths.length;
  const cell = max(widths) + SEPARATOR_WIDTH;
  if (cell * 3 + indent >= options.breakLength || (total / cell <= 5 && cell > 6 + SEPARATOR_WIDTH)) return 1;
  const typicalCell = Math.max(cell - 3 - Math.sqrt(cell - total / entryCount), 1);
  const square = Math.round(Math.sqrt(CHARACTER_ASPECT * typicalCell * widths.length) / typicalCell);
  return Math.min(
    square,
    Math.floor((options.breakLength - indent) / cell),
    Number(options.compact) * 4,
    MAX_COLUMNS,
  );
}

/**
 * Groups the short `entries` of `list` into rows. Numbers are right-aligned.
 * @param {Inspector} inspector
 * @param {string[]} entries
 * @param {any} list
 */
function groupIntoRows(inspector, entries, list) {
  // The last entry of a truncated list is the "more items" notice, which gets its own row.
  const cells = entries.length > inspector.options.maxArrayLength ? entries.slice(0, -1) : entries;
  const widths = cells.map(getDisplayWidth);
  const columns = getColumnCount(inspector, widths, entries.length);
  if (columns <= 1) return entries;

  const columnWidths = Array.from({ length: columns }, (_, column) =>
    max(widths.filter((_, i) => i % columns === column)),
  );
  const isRightAligned = entries.every((_, i) => typeof list[i] === 'number' || typeof list[i] === 'bigint');
  const rows = [];
  for (let start = 0; start < cells.length; start += columns) {
    const row = cells.slice(start, start + columns).map((cell, column, { length }) => {
      const padding = ' '.repeat(columnWidths[column] - widths[start + column]);
      if (column === length - 1) return isRightAligned ? padding + cell : cell;
      return isRightAligned ? `${padding}${cell}, ` : `${cell}, ${padding}`;
    });
    rows.push(row.join(''));
  }
  return [...rows, ...entries.slice(cells.length)];
}

/**
 * Joins an object's formatted entries, on one line where they fit.
 * @param {Inspector} inspector
 * @param {Pick<Shape, 'base' | 'open' | 'list'>} shape
 * @param {string[]} entries
 * @param {number} level
 */
export function layOutEntries(inspector, { base = '', open = '{', list }, entries, level) {
  const { compact, breakLength } = inspector.options;
  const close = open.endsWith('[') ? ']' : '}';
  const newline = `\n${' '.repeat(inspector.indent)}`;
  const width = entries.length + sum(entries.map((entry) => getVisibleLength(inspector, entry)));
  const fitsAfter = (/** @type {number} */ used) => used + width <= breakLength && !base.includes('\n');

  if (compact === true) {
    const head = base ? `${open} ${base}` : open;
    if (fitsAfter(0)) return `${head} ${entries.join(', ')} ${close}`;
    return `${head}${head.length === 1 ? ' ' : `${newline}  `}${entries.join(`,${newline}  `)} ${close}`;
  }

  const head = base ? `${base} ${open}` : open;
  const mayJoin = Number(compact) >= 1;
  const rows =
    mayJoin && list && entries.length > MAX_UNGROUPED ? groupIntoRows(inspector, entries, list) : entries;
  const isInnermost = mayJoin && inspector.lastOpenedLevel - level < Number(compact);
  if (
    isInnermost &&
    rows === entries &&
    fitsAfter(entries.length + inspector.indent + open.length + base.length + 10)
  ) {
    const line = entries.join(', ');
    if (!line.includes('\n')) return `${head} ${line} ${close}`;
  }
  return `${head}${newline}  ${rows.join(`,${newline}  `)}${newline}${close}`;
}
