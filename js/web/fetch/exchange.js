// One HTTP request. `ops/src/fetch` implements the permission checks, redirects and decompression.

import { core } from 'ext:core/mod.js';
import { op_fetch_head, op_fetch_start } from 'ext:core/ops';
import { requireBytes } from './content.js';

/**
 * @typedef {object} Head
 * @property {number} status
 * @property {string} statusText
 * @property {string} url
 * @property {boolean} redirected
 * @property {[string, string][]} headers
 * @property {number | null} size The length of the body in bytes, if known.
 */

const CHUNK_BYTES = 64 << 10;
const EMPTY_BYTES = new Uint8Array();

/** Closes the connections of responses that were garbage-collected unread. */
const unreadResponseRegistry = new FinalizationRegistry((/** @type {number} */ id) => core.tryClose(id));

export class Exchange {
  #id;
  #signal;
  #remainingBytes = Infinity;
  /** @type {Uint8Array<ArrayBuffer> | undefined} */
  #buffer;
  /** @type {Promise<Uint8Array<ArrayBuffer> | undefined> | undefined} */
  #firstChunk;
  /** @type {ReadableStreamDefaultReader | undefined} */
  #upload;
  /** @type {unknown} The error that stopped the upload of the request body. */
  #uploadFailure;

  /**
   * @param {Record<string, any>} settings
   * @param {[string, string][]} headers
   * @param {Uint8Array | ReadableStream | undefined} body
   */
  constructor({ method, url, redirect, signal }, headers, body = EMPTY_BYTES) {
    const lines = headers.map(([name, value]) => `${name}:${value}`).join('\n');
    const isInMemory = body instanceof Uint8Array;
    try {
      this.#id = op_fetch_start(method, url, lines, redirect, isInMemory ? body : EMPTY_BYTES, !isInMemory);
    } catch (cause) {
      throw createFetchError('fetch failed', cause);
    }
    this.#signal = /** @type {AbortSignal | undefined} */ (signal);
    this.#signal?.addEventListener('abort', this.close);
    if (!isInMemory) this.#send((this.#upload = body.getReader()));
  }

  /** @returns {Promise<Head>} */
  async head() {
    try {
      const head = await op_fetch_head(this.#id);
      this.#signal?.throwIfAborted();
      return JSON.parse(head);
    } catch (cause) {
      throw this.#fail('fetch failed', cause);
    }
  }

  /**
   * Reads the first chunk immediately, so that a small body releases its connection even if it is never read.
   * @param {number | null} size
   */
  expectBody(size) {
    this.#remainingBytes = size ?? Infinity;
    this.#firstChunk = this.#receive();
    const registerFinalizer = () =>
      this.#remainingBytes > 0 && unreadResponseRegistry.register(this, this.#id);
    // A rejection is reported when the body is read.
    this.#firstChunk.then(registerFinalizer, () => {});
  }

  async read() {
    this.#signal?.throwIfAborted();
    const first = this.#firstChunk;
    this.#firstChunk = undefined;
    return await (first ?? this.#receive());
  }

  close = () => {
    this.#remainingBytes = 0;
    core.tryClose(this.#id);
    this.#signal?.removeEventListener('abort', this.close);
    this.#upload?.cancel(this.#signal?.reason).catch(() => {});
  };

  async #receive() {
    if (this.#remainingBytes === 0) return void this.close();
    const buffer = this.#buffer ?? new Uint8Array(Math.min(this.#remainingBytes, CHUNK_BYTES));
    let length;
    try {
      length = await core.read(this.#id, buffer);
    } catch (cause) {
      throw this.#fail('terminated', cause);
    }
    this.#remainingBytes -= length;
    if (length === 0 || this.#remainingBytes <= 0) this.close();
    this.#buffer = length < buffer.length && this.#remainingBytes > 0 ? buffer : undefined;
    if (length === 0) return undefined;
    return length < buffer.length ? buffer.slice(0, length) : buffer;
  }

  /** @param {ReadableStreamDefaultReader} reader */
  async #send(reader) {
    // A write fails only after the exchange has ended, and the response then reports the error.
    const didSucceed = (/** @type {Promise<unknown>} */ write) =>
      write.then(
        () => true,
        () => false,
      );
    try {
      for (let next; !(next = await reader.read()).done;) {
        if (!(await didSucceed(core.writeAll(this.#id, requireBytes(next.value))))) return;
      }
      await didSucceed(core.shutdown(this.#id));
    } catch (cause) {
      this.#uploadFailure = cause;
      core.tryClose(this.#id);
    }
  }

  /**
   * @param {string} message
   * @param {unknown} cause
   */
  #fail(message, cause) {
    this.close();
    return this.#signal?.aborted
      ? this.#signal.reason
      : createFetchError(message, this.#uploadFailure ?? cause);
  }
}

/**
 * Packages detect a network error by Node's `message`. A permission error keeps its own message, so that they
 * do not retry it.
 * @param {string} message
 * @param {any} cause
 */
export function createFetchError(message, cause) {
  if (cause?.code !== 'ERR_ACCESS_DENIED') return new TypeError(message, { cause });
  return Object.assign(new TypeError(cause.message, { cause }), { code: cause.code });
}
