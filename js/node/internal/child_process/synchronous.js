// The synchronous functions of `node:child_process`.

import { op_program_run } from 'ext:core/ops';
import { load } from '../../../core/lazy.js';
import buffer from '../../buffer.js';
import process from '../../process.js';
import { createArgTypeError } from '../errors.js';
import { toSignalName, toSignalNumber } from '../process/system.js';
import { validateString } from '../validate.js';
import {
  getMaxBuffer,
  normalizeArguments,
  createSpawnError,
  toSpawnError,
  toInvocation,
  toStdioTargets,
} from './options.js';

/** @typedef {import('./options.js').Options} Options */

const { Buffer } = buffer;
const loadFs = () => load('node/fs.js').default;

/** @param {Options} options @param {any} stdioTarget @returns {Uint8Array} */
function readInput({ input, encoding }, stdioTarget) {
  if (ArrayBuffer.isView(input)) return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
  if (typeof input === 'string') return Buffer.from(input, encoding === 'buffer' ? undefined : encoding);
  if (input)
    throw createArgTypeError('options.stdio[0]', ['Buffer', 'TypedArray', 'DataView', 'string'], input);
  return typeof stdioTarget === 'number' ? loadFs().readFileSync(stdioTarget) : new Uint8Array();
}

/**
 * Returns `bytes` for a piped output. Otherwise writes them to `stdioTarget`, and returns `null`.
 * @param {Uint8Array} bytes
 * @param {any} stdioTarget
 * @param {any} encoding
 */
function forwardOutput(bytes, stdioTarget, encoding) {
  const output = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (stdioTarget === 'pipe') return encoding && encoding !== 'buffer' ? output.toString(encoding) : output;
  if (typeof stdioTarget === 'number') loadFs().writeFileSync(stdioTarget, output);
  else if (stdioTarget !== 'ignore' && output.length > 0) stdioTarget.write(output);
  return null;
}

/**
 * @param {unknown} file
 * @param {any} [maybeArgs]
 * @param {Options} [maybeOptions]
 * @returns {Record<string, any>}
 */
export function spawnSync(file, maybeArgs, maybeOptions) {
  const [args, options] = normalizeArguments(maybeArgs, maybeOptions);
  const invocation = toInvocation(file, args, options);
  const stdioTargets = toStdioTargets(options.stdio);
  const input = readInput(options, stdioTargets[0]);
  const piped = stdioTargets.map(
    (stdioTarget, fd) => stdioTarget !== 'ignore' || (fd === 0 && input.length > 0),
  );
  const limits = {
    timeout: options.timeout || undefined,
    // Forwarded output is limited only by the plugin's memory limit.
    maxBuffer: stdioTargets.includes('pipe', 1) ? getMaxBuffer(options) : Infinity,
    killSignal: toSignalNumber(options.killSignal ?? 'SIGTERM'),
  };
  let finished;
  try {
    finished = op_program_run(JSON.stringify(invocation), piped, input, limits);
  } catch (cause) {
    const error = toSpawnError('spawnSync', cause, invocation);
    return { error, status: null, signal: null, output: null, pid: 0, stdout: null, stderr: null };
  }
  const { pid, exit, failure } = finished;
  const stdout = forwardOutput(finished.stdout, stdioTargets[1], options.encoding);
  const stderr = forwardOutput(finished.stderr, stdioTargets[2], options.encoding);
  const result = {
    status: exit.code,
    signal: toSignalName(exit.signal),
    output: [null, stdout, stderr],
    pid,
    stdout,
    stderr,
  };
  return failure ? { error: createSpawnError('spawnSync', failure, invocation), ...result } : result;
}

/** @param {string} file @param {any} [maybeArgs] @param {Options} [maybeOptions] */
export function execFileSync(file, maybeArgs, maybeOptions) {
  const [args, options] = normalizeArguments(maybeArgs, maybeOptions);
  const result = spawnSync(file, args, options);
  const hasErrors = result.stderr?.length > 0;
  if (hasErrors && !options.stdio) process.stderr.write(result.stderr);
  if (!result.error && result.status === 0) return result.stdout;
  const message = `Command failed: ${[options.argv0 ?? file, ...args].join(' ')}${hasErrors ? `\n${result.stderr}` : ''}`;
  throw Object.assign(result.error ?? new Error(message), result);
}

/** @param {string} command @param {Options} [options] */
export function execSync(command, options) {
  validateString(command, 'command');
  return execFileSync(command, [], { ...options, shell: options?.shell || true });
}
