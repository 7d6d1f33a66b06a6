// `process.kill`. It can signal only the plugin itself, its child processes and their descendants.

import { setImmediate } from '../../../core/timers.js';
import { createArgTypeError } from '../errors.js';
import { toSignalName, toSignalNumber, createSystemError } from './system.js';

/** The signals whose default action does not terminate a process. */
const NON_FATAL_SIGNALS = /^SIG(?:CHLD|CONT|PIPE|STOP|TSTP|TTIN|TTOU|URG|USR1|WINCH)$/;

/**
 * The function that signals each running child process, by pid. It returns whether it signaled `target`: the
 * process, its group or one of its descendants.
 * @type {Map<number, (signal: number, target: number) => boolean>}
 */
export const signalSendersByPid = new Map();

/** @param {any} process @param {(how: string) => never} terminate @param {any} pid @param {unknown} signal */
export function kill(process, terminate, pid, signal) {
  const target = pid | 0;
  if (String(target) !== String(pid)) throw createArgTypeError('pid', 'number', pid);
  const number = toSignalNumber(signal ?? 'SIGTERM');
  if (target !== 0 && Math.abs(target) !== process.pid) {
    const sendSignal = signalSendersByPid.get(Math.abs(target));
    if (
      sendSignal
        ? sendSignal(number, target)
        : signalSendersByPid.values().some((signal) => signal(number, target))
    )
      return true;
    throw createSystemError('kill', 'ESRCH');
  }
  const name = toSignalName(number);
  if (name === null) return true;
  if (name !== 'SIGKILL' && process.listenerCount(name) > 0)
    setImmediate(() => process.emit(name, name, number));
  else if (!NON_FATAL_SIGNALS.test(name)) terminate(`the plugin sent itself ${name}`);
  return true;
}
