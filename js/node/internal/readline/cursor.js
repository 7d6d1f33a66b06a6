// The ANSI sequences that move a cursor and clear text.

import { createArgValueError, createNodeError } from '../errors.js';

const CSI = '\u001b[';

/** @param {number} x @param {number} [y] */
export function cursorTo(x, y) {
  if (Number.isNaN(x)) throw createArgValueError('x', x);
  if (Number.isNaN(y)) throw createArgValueError('y', y);
  if (typeof x === 'number') return typeof y === 'number' ? `${CSI}${y + 1};${x + 1}H` : `${CSI}${x + 1}G`;
  if (typeof y !== 'number') return '';
  throw createNodeError(
    TypeError,
    'ERR_INVALID_CURSOR_POS',
    'Cannot set cursor row without setting its column',
  );
}

/** @param {number} distance @param {string} back @param {string} forward */
const formatMove = (distance, back, forward) =>
  distance ? `${CSI}${Math.abs(distance)}${distance < 0 ? back : forward}` : '';

/** @param {number} dx @param {number} dy */
export const moveCursor = (dx, dy) => formatMove(dx, 'D', 'C') + formatMove(dy, 'A', 'B');

/**
 * @param {number} direction Negative to clear left of the cursor, positive for right of it, zero for the
 *   whole line.
 */
export function clearLine(direction) {
  if (direction < 0) return `${CSI}1K`;
  return direction > 0 ? `${CSI}0K` : `${CSI}2K`;
}

export const clearScreenDown = () => `${CSI}0J`;
