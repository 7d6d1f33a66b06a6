// A child process's pipes, as streams.

import { core } from 'ext:core/mod.js';
import { yieldToEventLoop } from '../../../shared/jobs.js';
import buffer from '../../buffer.js';
import stream from '../../stream.js';

const CHUNK_BYTES = 64 << 10;

/** @param {number | null} pipe `null` if the process did not start. */
const createDestroyHook = (pipe) => (/** @type {unknown} */ error, /** @type {Function} */ done) => {
  if (pipe !== null) core.tryClose(pipe);
  done(error);
};

/**
 * Adds `ref` and `unref`, which have no effect because a plugin runs until it is unloaded.
 * @param {any} end
 */
const addRefMethods = (end) => Object.assign(end, { ref: () => end, unref: () => end });

/** @param {number | null} pipe */
export function createPipeReadable(pipe) {
  /** @type {Uint8Array | undefined} */
  let readBuffer;
  async function readChunk() {
    // The process may have exited already, so let the caller add its listeners first.
    if (readBuffer === undefined) await yieldToEventLoop();
    readBuffer ??= new Uint8Array(CHUNK_BYTES);
    const length = pipe === null || output.destroyed ? 0 : await core.read(pipe, readBuffer);
    return length === 0 ? null : buffer.Buffer.from(readBuffer.subarray(0, length));
  }
  const read = () =>
    readChunk().then(
      (chunk) => output.destroyed || output.push(chunk),
      (error) => output.destroy(error),
    );
  const output = addRefMethods(new stream.Readable({ read, destroy: createDestroyHook(pipe) }));
  // Reading ahead detects the end of an output that has no listener.
  output.read(0);
  return output;
}

/** @param {number | null} pipe */
export function createPipeWritable(pipe) {
  /** @param {Uint8Array} chunk @param {string} _encoding @param {(error?: unknown) => void} done */
  const write = (chunk, _encoding, done) => {
    if (pipe === null) done();
    else core.writeAll(pipe, chunk).then(() => done(), done);
  };
  return addRefMethods(new stream.Writable({ write, destroy: createDestroyHook(pipe) }));
}
