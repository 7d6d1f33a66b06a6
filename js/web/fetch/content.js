// The body of a request or a response. A `ReadableStream` is created only if the plugin asks for one.

import { core } from 'ext:core/mod.js';
import { load } from '../../core/lazy.js';
import { isBlob, getToStringTag } from './interface.js';

/**
 * `read` returns non-empty chunks that the caller owns, and then `undefined`.
 * @typedef {{read(): Promise<Uint8Array<ArrayBuffer> | undefined>, close(): void}} Reader
 * @typedef {Uint8Array<ArrayBuffer> | Blob | Reader} Source
 */

/** @param {ReadableStream} stream @returns {boolean} */
const isDisturbed = (stream) => load('ext:deno_web/06_streams.js').isReadableStreamDisturbed(stream);

export class Content {
  /** @type {Source | undefined} */
  #source;
  /** @type {ReadableStream | undefined} */
  #stream;
  #isTaken = false;

  /**
   * If both are given, `stream` yields the bytes of `source`.
   * @param {Source | undefined} source
   * @param {ReadableStream} [stream]
   */
  constructor(source, stream) {
    this.#source = source;
    this.#stream = stream;
  }

  /**
   * Converts a `BodyInit` to its content and its media type.
   * @param {any} body
   * @returns {[Content, string?]}
   */
  static from(body) {
    if (ArrayBuffer.isView(body)) {
      return [new Content(new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice())];
    }
    if (isBlob(body)) return [new Content(body), body.type];
    switch (getToStringTag(body)) {
      case 'ArrayBuffer':
        return Content.from(new Uint8Array(body));
      case 'URLSearchParams':
        return [new Content(core.encode(`${body}`)), 'application/x-www-form-urlencoded;charset=UTF-8'];
      case 'FormData':
        return Content.from(load('web/fetch/multipart.js').encodeForm(body));
      case 'ReadableStream':
        if (body.locked || isDisturbed(body)) throw new TypeError('the stream is locked or has been read');
        return [new Content(undefined, body)];
      default:
        if (body[Symbol.asyncIterator]) return [new Content(undefined, createIterableStream(body))];
        return [new Content(core.encode(`${body}`)), 'text/plain;charset=UTF-8'];
    }
  }

  get isUsed() {
    return this.#isTaken || (this.#stream !== undefined && isDisturbed(this.#stream));
  }

  /** Whether the content is fully in memory, so that it has a length and can be sent twice. */
  get isInMemory() {
    return this.#source instanceof Uint8Array || isBlob(this.#source);
  }

  get stream() {
    if (this.#stream !== undefined) return this.#stream;
    const source = this.#isTaken ? new Uint8Array() : /** @type {Source} */ (this.#source);
    if (source instanceof Uint8Array) this.#stream = createReaderStream(createBytesReader(source));
    else this.#stream = isBlob(source) ? source.stream() : createReaderStream(source);
    if (this.#isTaken) this.#stream.getReader().read();
    return this.#stream;
  }

  #requireUsable() {
    if (this.isUsed || this.#stream?.locked)
      throw new TypeError('Body is unusable: Body has already been read');
  }

  /** Moves the content into a new object, and leaves this one used. */
  take() {
    this.#requireUsable();
    this.#isTaken = true;
    const stream = this.isInMemory ? undefined : this.#stream?.pipeThrough(new TransformStream());
    return new Content(this.#source, stream);
  }

  clone() {
    this.#requireUsable();
    if (this.isInMemory)
      return new Content(this.#source instanceof Uint8Array ? this.#source.slice() : this.#source);
    const [ownBranch, clonedBranch] = this.stream.tee();
    this.#stream = ownBranch;
    return new Content(undefined, clonedBranch);
  }

  /** @returns {Promise<Uint8Array<ArrayBuffer>>} An array that spans its whole buffer. */
  async collect() {
    this.#requireUsable();
    this.#isTaken = true;
    const source = /** @type {Source} */ (this.#source);
    const chunks = [];
    if (this.#stream !== undefined) {
      const reader = this.#stream.getReader();
      for (let next; !(next = await reader.read()).done;) chunks.push(requireBytes(next.value));
      return concatChunks(chunks);
    }
    if (source instanceof Uint8Array) return source;
    if (isBlob(source)) return new Uint8Array(await source.arrayBuffer());
    for (let chunk; (chunk = await source.read());) chunks.push(chunk);
    return chunks.length === 1 ? chunks[0] : concatChunks(chunks);
  }
}

/** @param {unknown} chunk */
export function requireBytes(chunk) {
  if (chunk instanceof Uint8Array) return chunk;
  throw new TypeError("a body's stream must yield Uint8Arrays");
}

/** @param {Uint8Array[]} chunks */
function concatChunks(chunks) {
  const output = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    output.set(chunk, offset);
    offset += chunk.length;
  }
  return output;
}

/**
 * @param {Uint8Array} bytes
 * @returns {Reader}
 */
function createBytesReader(bytes) {
  const remaining = bytes.length > 0 ? [bytes] : [];
  return { read: async () => remaining.pop()?.slice(), close() {} };
}

/** @param {Reader} reader */
function createReaderStream(reader) {
  let cancelled = false;
  return new ReadableStream({
    type: 'bytes',
    async pull(controller) {
      const chunk = await reader.read();
      if (cancelled) return;
      if (chunk !== undefined) return controller.enqueue(chunk);
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel() {
      cancelled = true;
      reader.close();
    },
  });
}

/**
 * @param {AsyncIterable<unknown>} chunks
 * @returns {ReadableStream}
 */
function createIterableStream(chunks) {
  async function* encodeChunks() {
    for await (const chunk of chunks) yield typeof chunk === 'string' ? core.encode(chunk) : chunk;
  }
  return /** @type {any} */ (ReadableStream).from(encodeChunks());
}
