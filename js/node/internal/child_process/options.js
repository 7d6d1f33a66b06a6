// Converts the arguments of `node:child_process` to those of the ops. Rust checks the permission to start a
// program.

import { load } from '../../../core/lazy.js';
import process from '../../process.js';
import { createArgTypeError, createArgValueError, createNodeError } from '../errors.js';
import { toSignalNumber, createSystemError } from '../process/system.js';
import {
  validateAbortSignal,
  validateInteger,
  validateNumber,
  validateObject,
  validateString,
} from '../validate.js';

/**
 * @typedef {Record<string, any>} Options
 * @typedef {{program: string, args: string[], argv0?: string, cwd: string, env: object, shell: boolean}}
 *   Invocation
 */

/** Returns the validated `maxBuffer` option, in bytes. @param {Options} options @returns {number} */
export function getMaxBuffer({ maxBuffer }) {
  const bytes = maxBuffer ?? 1 << 20;
  validateNumber(bytes, 'options.maxBuffer', 0);
  return bytes;
}

/** The spawn error codes that Node reports as events or results. It throws all others. */
const REPORTED_ERROR_CODES = /^(?:EACCES|EAGAIN|EMFILE|ENFILE|ENOENT)$/;

/** @param {string} feature */
const createUnsupportedError = (feature) =>
  createNodeError(Error, 'ERR_NOT_SUPPORTED', `${feature} is not supported in an isoplug plugin`);

/** @param {unknown} value @param {string} name */
function toCheckedString(value, name) {
  validateString(value, name);
  if (value.includes('\0')) throw createArgValueError(name, value, 'must be a string without null bytes');
  return value.toWellFormed();
}

/**
 * Validates `args` and `options`, either of which may be omitted.
 * @param {any} args @param {any} options
 * @returns {[args: unknown[], options: Options]}
 */
export function normalizeArguments(args, options) {
  if (args !== undefined && typeof args !== 'object') throw createArgTypeError('args', 'object', args);
  const [list, rest] = args && !Array.isArray(args) ? [[], args] : [args ?? [], options ?? {}];
  validateObject(rest, 'options');
  if ((rest.timeout ?? null) !== null) validateInteger(rest.timeout, 'timeout', 0);
  validateAbortSignal(rest.signal, 'options.signal');
  toSignalNumber(rest.killSignal ?? 'SIGTERM');
  return [list, rest];
}

/** @param {unknown} id @param {() => number} [getCurrentId] */
const isDifferentId = (id, getCurrentId) => id !== undefined && id !== null && id !== getCurrentId?.();

/** @param {unknown} file @param {unknown[]} list @param {Options} options @returns {Invocation} */
export function toInvocation(file, list, { argv0, cwd, env, shell, uid, gid }) {
  let program = toCheckedString(file, 'file');
  if (program === '') throw createArgValueError('file', program, 'cannot be empty');
  if (isDifferentId(uid, process.getuid) || isDifferentId(gid, process.getgid)) {
    throw createUnsupportedError('Starting a program as another user');
  }
  let args = list.map((arg, index) => toCheckedString(`${arg}`, `args[${index}]`));
  if (shell) {
    const line = [program, ...args].join(' ');
    const defaultShell = process.platform === 'win32' ? 'cmd.exe' : '/bin/sh';
    program = shell === true ? defaultShell : toCheckedString(shell, 'options.shell');
    args = /(?:^|\\)cmd(?:\.exe)?$/i.test(program) ? ['/d', '/s', '/c', line] : ['-c', line];
  }

  /** @type {Record<string, string>} */
  const variables = {};
  const environment = env || process.env;
  // As in Node, inherited properties are included.
  for (const name in environment) {
    const label = `options.env['${name}']`;
    if (environment[name] !== undefined)
      variables[toCheckedString(name, label)] = toCheckedString(`${environment[name]}`, label);
  }
  const directory = cwd?.href === undefined ? (cwd ?? '') : load('node/url.js').default.fileURLToPath(cwd);
  return {
    program,
    args,
    argv0: (argv0 ?? null) === null ? undefined : toCheckedString(argv0, 'options.argv0'),
    cwd: load('node/path.js').default.resolve(toCheckedString(directory, 'options.cwd')).toWellFormed(),
    env: variables,
    shell: Boolean(shell),
  };
}

/**
 * Returns the target of each standard stream: `'pipe'`, `'ignore'`, a file descriptor or a stream.
 * `'inherit'` selects the plugin's own streams, so output goes to its log and there is no input.
 * @param {any} stdio
 * @returns {any[]}
 */
export function toStdioTargets(stdio = 'pipe') {
  const targets = typeof stdio === 'string' || stdio === null ? [stdio, stdio, stdio] : stdio;
  if (!Array.isArray(targets)) throw createArgValueError('stdio', stdio);
  if (targets.includes('ipc')) throw createUnsupportedError('An IPC channel');
  if (targets.slice(3).some((target) => (target ?? 'ignore') !== 'ignore'))
    throw createUnsupportedError('A fourth stdio stream');
  return [0, 1, 2].map((fd) => {
    const target = targets[fd] === 'inherit' ? fd : (targets[fd] ?? 'pipe');
    if (target === 'pipe' || target === 'overlapped') return 'pipe';
    if (target === 'ignore' || target === 0) return 'ignore';
    if (target === 1 || target === 2)
      return fd === 0 ? 'ignore' : process[target === 1 ? 'stdout' : 'stderr'];
    if (typeof target === 'number' || typeof target.pipe === 'function') return target;
    if (typeof target.fd === 'number') return target.fd;
    throw createArgValueError('stdio', target);
  });
}

/** @param {string} call @param {string} code @param {Invocation} invocation */
export function createSpawnError(call, code, { program, args }) {
  return Object.assign(createSystemError(`${call} ${program}`, code), { path: program, spawnargs: args });
}

/**
 * Converts an op's spawn `error` to Node's form. Throws a permission error, as for an invalid argument.
 * @param {string} call @param {any} error @param {Invocation} invocation
 */
export function toSpawnError(call, error, invocation) {
  if (REPORTED_ERROR_CODES.test(error.code)) return createSpawnError(call, error.code, invocation);
  throw error;
}
