// `exec` and `execFile`, which buffer a process's output, with a size limit and a timeout.

import { clearTimeout, setTimeout } from '../../../core/timers.js';
import { processInfo } from '../../../shared/process-info.js';
import buffer from '../../buffer.js';
import { createNodeError } from '../errors.js';
import { validateFunction, validateString } from '../validate.js';
import { spawn, stop } from './child.js';
import { getMaxBuffer, normalizeArguments } from './options.js';

const { Buffer } = buffer;

/**
 * @param {any} output A readable stream.
 * @param {{encoding: any, maxBuffer: number}} options
 * @param {() => void} onOverflow
 * @returns {() => any} A function that returns the collected output.
 */
function collectOutput(output, { encoding, maxBuffer }, onOverflow) {
  /** @type {Uint8Array[]} */
  const chunks = [];
  let remainingBytes = maxBuffer;
  if (encoding !== 'buffer' && Buffer.isEncoding(encoding)) output.setEncoding(encoding);
  output.on('data', (/** @type {any} */ data) => {
    const chunk = typeof data === 'string' ? Buffer.from(data, output.readableEncoding) : data;
    chunks.push(chunk.subarray(0, Math.max(remainingBytes, 0)));
    if ((remainingBytes -= chunk.length) < 0) onOverflow();
  });
  return () =>
    output.readableEncoding ? Buffer.concat(chunks).toString(output.readableEncoding) : Buffer.concat(chunks);
}

/** @param {string} file @param {...any} rest Arguments, options and a callback, each optional. */
export function execFile(file, ...rest) {
  const index = rest.findIndex((argument) => typeof argument === 'function');
  const callback = index < 0 ? rest[2] : rest.splice(index)[0];
  if ((callback ?? null) !== null) validateFunction(callback, 'callback');
  const [args, options] = normalizeArguments(rest[0], rest[1]);
  const { encoding = 'utf8', killSignal, timeout } = options;
  const maxBuffer = getMaxBuffer(options);
  const child = spawn(file, args, { ...options, stdio: 'pipe', timeout: 0 });
  const cmd = [file, ...args].join(' ');

  /** @type {Error | undefined} */
  let failure;
  let isTerminated = false;
  /** @param {Error} [error] */
  function terminate(error) {
    failure ??= error;
    isTerminated = true;
    child[stop](killSignal);
    child.stdout.destroy();
    child.stderr.destroy();
  }
  const timer = setTimeout(terminate, Math.min(timeout || processInfo.callTime, 2 ** 31 - 1));
  const outputs = ['stdout', 'stderr'].map((name) =>
    collectOutput(Reflect.get(child, name), { encoding, maxBuffer }, () =>
      terminate(
        createNodeError(RangeError, 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER', `${name} maxBuffer length exceeded`),
      ),
    ),
  );

  child.on('error', terminate);
  return child.once('close', (/** @type {number | null} */ code, /** @type {string | null} */ signal) => {
    clearTimeout(timer);
    const [stdout, stderr] = outputs.map((collected) => collected());
    if (code !== 0) {
      failure ??= Object.assign(new Error(`Command failed: ${cmd}\n${stderr}`), {
        code,
        killed: child.killed || isTerminated,
        signal,
      });
    }
    callback?.(failure ? Object.assign(failure, { cmd }) : null, stdout, stderr);
  });
}

/** @param {string} command @param {any} [options] @param {Function} [callback] */
export function exec(command, options, callback) {
  validateString(command, 'command');
  if (typeof options === 'function') return exec(command, undefined, options);
  return execFile(command, [], { ...options, shell: options?.shell || true }, callback);
}

for (const run of /** @type {Function[]} */ ([exec, execFile])) {
  const promisified = (/** @type {unknown[]} */ ...args) => {
    const { promise, resolve, reject } = Promise.withResolvers();
    /** @param {Error | null} error @param {unknown} stdout @param {unknown} stderr */
    const settle = (error, stdout, stderr) =>
      error ? reject(Object.assign(error, { stdout, stderr })) : resolve({ stdout, stderr });
    return Object.assign(promise, { child: run(...args, settle) });
  };
  Object.defineProperty(run, Symbol.for('nodejs.util.promisify.custom'), { value: promisified });
}
