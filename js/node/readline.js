// node:readline

import { nextTick } from '../core/timers.js';
import * as cursor from './internal/readline/cursor.js';
import { Interface } from './internal/readline/interface.js';
import { validateFunction } from './internal/validate.js';
import promises from './readline/promises.js';

/** @param {any} stream @param {string} sequence @param {any} callback @returns {boolean} */
function writeSequence(stream, sequence, callback) {
  if (callback !== undefined) validateFunction(callback, 'callback');
  if (stream && sequence) return stream.write(sequence, callback);
  if (callback) nextTick(callback, null);
  return true;
}

export default {
  Interface,
  promises,

  /** @param {ConstructorParameters<typeof Interface>} args */
  createInterface: (...args) => new Interface(...args),

  /** @param {any} stream @param {number} x @param {any} [y] @param {Function} [callback] */
  cursorTo: (stream, x, y, callback) =>
    writeSequence(stream, cursor.cursorTo(x, y), typeof y === 'function' ? y : callback),

  /** @param {any} stream @param {number} dx @param {number} dy @param {Function} [callback] */
  moveCursor: (stream, dx, dy, callback) => writeSequence(stream, cursor.moveCursor(dx, dy), callback),

  /** @param {any} stream @param {number} direction @param {Function} [callback] */
  clearLine: (stream, direction, callback) => writeSequence(stream, cursor.clearLine(direction), callback),

  /** @param {any} stream @param {Function} [callback] */
  clearScreenDown: (stream, callback) => writeSequence(stream, cursor.clearScreenDown(), callback),
};
