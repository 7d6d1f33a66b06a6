// The system's signals and error numbers, by name and by number.

import { op_process_info } from 'ext:core/ops';
import { createArgTypeError, createNodeError, createOutOfRangeError } from '../errors.js';

/** The fallback for Windows, which has no such numbers. Each of these signals terminates a process there. */
const PORTABLE = { signals: { SIGHUP: 1, SIGINT: 2, SIGKILL: 9, SIGTERM: 15 }, errno: {}, messages: {} };

/**
 * @type {{signals: Record<string, number>, errno: Record<string, number>, messages: Record<string, string>}}
 */
const tables = op_process_info('constants') ?? PORTABLE;

export const { signals, errno } = tables;

/** @param {Record<string, number>} table @param {unknown} number */
const findName = (table, number) => Object.keys(table).find((name) => table[name] === number);

/** @param {number | null} number */
export const toSignalName = (number) => findName(signals, number) ?? null;

/** @param {unknown} signal A name or a number. Signal 0 only tests whether the process exists. */
export function toSignalNumber(signal) {
  if (typeof signal === 'number' && (signal === 0 || toSignalName(signal))) return signal;
  const name = typeof signal === 'string' ? signal.toUpperCase() : '';
  if (Object.hasOwn(signals, name)) return signals[name];
  throw createNodeError(TypeError, 'ERR_UNKNOWN_SIGNAL', `Unknown signal: ${String(signal)}`);
}

/** @param {string} syscall @param {string} code @returns {Error & Record<string, any>} */
export function createSystemError(syscall, code) {
  return Object.assign(new Error(`${syscall} ${code}`), { errno: -errno[code], code, syscall });
}

/** @returns {Map<number, [name: string, message: string]>} */
export function getSystemErrorMap() {
  const map = new Map();
  for (const [name, number] of Object.entries(errno)) {
    if (!map.has(-number)) map.set(-number, [name, tables.messages[name]]);
  }
  return map;
}

/** @param {unknown} number @param {0 | 1} part */
function describeErrno(number, part) {
  if (typeof number !== 'number') throw createArgTypeError('err', 'number', number);
  if (number >= 0 || !Number.isSafeInteger(number))
    throw createOutOfRangeError('err', 'a negative integer', number);
  return getSystemErrorMap().get(number)?.[part] ?? `Unknown system error ${number}`;
}

/** @param {unknown} number */
export const getSystemErrorName = (number) => describeErrno(number, 0);

/** @param {unknown} number */
export const getSystemErrorMessage = (number) => describeErrno(number, 1);
