// `ctx.runtime.exec`.

import { processInfo } from '../../../shared/process-info.js';
import process from '../../process.js';
import { createNodeError } from '../errors.js';
import { signals } from '../process/system.js';
import { validateArray } from '../validate.js';
import { execFile } from './collecting.js';

/** The limit for each of stdout and stderr. */
const MAX_OUTPUT_BYTES = 16 << 20;

/**
 * Runs `program` without a shell. As in a shell, the exit code after a signal is 128 plus the signal's
 * number.
 * @param {string} program
 * @param {string[]} [args]
 * @param {{cwd?: string, input?: string | Uint8Array, env?: object, timeoutMs?: number, signal?:
 *   AbortSignal}} [options]
 * @returns {Promise<{code: number, stdout: string, stderr: string}>}
 */
export function exec(program, args = [], { cwd, input, env, timeoutMs, signal } = {}) {
  validateArray(args, 'args');
  const timeout = Math.ceil(timeoutMs || processInfo.callTime);
  const options = { cwd, env: { ...process.env, ...env }, timeout, signal, maxBuffer: MAX_OUTPUT_BYTES };
  return new Promise((resolve, reject) => {
    /** @param {any} error @param {string} stdout @param {string} stderr */
    function settle(error, stdout, stderr) {
      if (typeof error?.code === 'string') reject(error);
      else if (error?.killed || child.killed) {
        reject(
          createNodeError(Error, 'ETIMEDOUT', `${program} did not finish within ${timeout} ms`, {
            stdout,
            stderr,
          }),
        );
      } else resolve({ code: child.exitCode ?? 128 + signals[error.signal], stdout, stderr });
    }
    const child = execFile(program, args, options, settle);
    // A program need not read its input.
    child.stdin.on('error', () => {}).end(input);
  });
}
