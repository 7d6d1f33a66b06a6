// `ChildProcess`, and `spawn`.

import { core } from 'ext:core/mod.js';
import {
  op_program_signal,
  op_program_signal_descendant,
  op_program_start,
  op_program_wait,
} from 'ext:core/ops';
import { load } from '../../../core/lazy.js';
import { clearTimeout, nextTick, setImmediate, setTimeout } from '../../../core/timers.js';
import { createAbortError, onAbort } from '../abort.js';
import { EventEmitter } from '../events/emitter.js';
import { signalSendersByPid } from '../process/kill.js';
import { toSignalName, toSignalNumber } from '../process/system.js';
import { normalizeArguments, toSpawnError, toInvocation, toStdioTargets } from './options.js';
import { createPipeReadable, createPipeWritable } from './pipes.js';

/** @typedef {import('./options.js').Options} Options */

/** The method that signals a child process, and then kills the rest of its process tree. */
export const stop = Symbol('stop');
const start = Symbol('start');

export class ChildProcess extends EventEmitter {
  /** @type {number | undefined} */
  pid;
  /** @type {number | null} */
  exitCode = null;
  /** @type {string | null} */
  signalCode = null;
  killed = false;
  connected = false;
  spawnfile = '';
  /** @type {string[]} */
  spawnargs = [];
  /** @type {any} */
  stdin = null;
  /** @type {any} */
  stdout = null;
  /** @type {any} */
  stderr = null;
  /** @type {any[]} */
  stdio = [];

  /** @type {number | undefined} The resource id, until the process has exited and its output has closed. */
  #program;
  #isRunning = false;
  /** @type {any[]} The streams of its pipes, including those that are not exposed to the caller. */
  #streams = [];
  /** The number of events that must precede `close`: the exit, and the closing of each output. */
  #pendingCloseCount = 1;

  /** @param {import('./options.js').Invocation} invocation @param {any[]} stdioTargets */
  [start](invocation, stdioTargets) {
    this.spawnfile = invocation.program;
    this.spawnargs = [invocation.argv0 ?? invocation.program, ...invocation.args];
    let pipes = [null, null, null];
    try {
      const piped = stdioTargets.map((stdioTarget) => stdioTarget !== 'ignore');
      ({
        pid: this.pid,
        program: this.#program,
        pipes,
      } = op_program_start(JSON.stringify(invocation), piped));
      this.#watch();
    } catch (cause) {
      const error = toSpawnError('spawn', cause, invocation);
      nextTick(() => this.#finish(error.errno, null, error));
    }
    this.stdio = stdioTargets.map((stdioTarget, fd) =>
      stdioTarget === 'ignore' ? null : this.#connect(fd, pipes[fd], stdioTarget),
    );
    [this.stdin, this.stdout, this.stderr] = this.stdio;
  }

  #watch() {
    this.#isRunning = true;
    signalSendersByPid.set(Number(this.pid), (signal, target) =>
      Math.abs(target) === this.pid
        ? this.#signal(signal, target < 0 ? 'group' : 'program')
        : op_program_signal_descendant(this.#program, signal, target),
    );
    nextTick(() => this.emit('spawn'));
    // Emit in a later event loop iteration, so that the caller can await before it listens, and a listener's
    // exception is not a rejection.
    op_program_wait(this.#program).then(
      (/** @type {any} */ { code, signal }) => setImmediate(() => this.#finish(code, toSignalName(signal))),
      (/** @type {Error} */ error) => setImmediate(() => this.#finish(null, null, error)),
    );
  }

  /** @param {number} fd @param {number | null} pipe @param {any} stdioTarget */
  #connect(fd, pipe, stdioTarget) {
    const stream = (this.#streams[fd] = fd === 0 ? createPipeWritable(pipe) : createPipeReadable(pipe));
    if (fd > 0) {
      this.#pendingCloseCount++;
      stream.once('close', () => this.#countDownClose());
    }
    if (stdioTarget === 'pipe') return stream;
    const fs = typeof stdioTarget === 'number' ? load('node/fs.js').default : undefined;
    if (fd === 0) {
      const source = fs?.createReadStream('', { fd: stdioTarget, autoClose: false }) ?? stdioTarget;
      // A program need not read its input.
      source.pipe(stream.on('error', () => {}));
    } else if (fs) {
      stream.on('data', (/** @type {Uint8Array} */ chunk) => {
        try {
          fs.writeFileSync(stdioTarget, chunk);
        } catch {
          // Close the pipe, so that the process's next write fails.
          stream.destroy();
        }
      });
    } else if (stdioTarget._isStdio)
      stream.on('data', (/** @type {Uint8Array} */ chunk) => stdioTarget.write(chunk));
    else stream.pipe(stdioTarget, { end: false });
    return null;
  }

  /** @param {number | null} code @param {string | null} signal @param {Error} [error] */
  #finish(code, signal, error) {
    this.#isRunning = false;
    this.exitCode = code;
    this.signalCode = signal;
    this.#streams[0]?.destroy();
    // Drain unread output, which would otherwise prevent the `close` event.
    nextTick(() =>
      this.stdio.slice(1).forEach((stream) => stream?.listenerCount('readable') === 0 && stream.resume()),
    );
    try {
      if (error) this.emit('error', error);
      else this.emit('exit', code, signal);
    } finally {
      this.#countDownClose();
    }
  }

  #countDownClose() {
    if (--this.#pendingCloseCount > 0) return;
    if (this.#program !== undefined) core.tryClose(this.#program);
    this.#program = undefined;
    signalSendersByPid.delete(Number(this.pid));
    this.emit('close', this.exitCode, this.signalCode);
  }

  /** @param {number} signal @param {'program' | 'group' | 'tree'} target @returns {boolean} */
  #signal(signal, target) {
    if (this.#program === undefined || (target === 'program' && !this.#isRunning)) return false;
    return signal === 0 || op_program_signal(this.#program, signal, target);
  }

  /** @param {string | number} [signal] */
  kill(signal) {
    const sent = this.#signal(toSignalNumber(signal ?? 'SIGTERM'), 'program');
    this.killed ||= sent;
    return sent;
  }

  /** @param {string | number} [signal] @returns {boolean} Whether the process itself was still running. */
  [stop](signal) {
    this.#signal(toSignalNumber(signal ?? 'SIGTERM'), 'tree');
    this.killed ||= this.#isRunning;
    return this.#isRunning;
  }

  /** A plugin runs until it is unloaded, so `ref` and `unref` have no effect. */
  ref() {}

  unref() {}

  [Symbol.dispose]() {
    if (!this.killed) this.kill();
  }
}

/** @param {unknown} file @param {any} [maybeArgs] @param {Options} [maybeOptions] */
export function spawn(file, maybeArgs, maybeOptions) {
  const [args, options] = normalizeArguments(maybeArgs, maybeOptions);
  const { killSignal, signal, timeout } = options;
  const child = new ChildProcess();
  child[start](toInvocation(file, args, options), toStdioTargets(options.stdio));

  const abort = (/** @type {Error} */ error) => child[stop](killSignal) && child.emit('error', error);
  if (signal?.aborted) nextTick(() => abort(createAbortError(signal)));
  const stopListening = onAbort(signal, abort);
  const timer = timeout > 0 ? setTimeout(() => child[stop](killSignal), timeout) : undefined;
  return child.once('close', () => {
    stopListening();
    clearTimeout(timer);
  });
}
