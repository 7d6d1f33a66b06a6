// The state of a `Readable`: a buffer that `_read` fills up to the high-water mark, and that the consumer
// drains by calling `read` or in flowing mode.

import { load } from '../../../core/lazy.js';
import { nextTick } from '../../../core/timers.js';
import { Queue } from '../../../shared/queue.js';
import { createOutOfRangeError } from '../errors.js';
import { Buffer, asBuffer } from './chunks.js';
import { createPushAfterEndError, createUnshiftAfterEndError } from './errors.js';
import { Side, failStream } from './side.js';

const MAX_READ_BYTES = 2 ** 30;

export class ReadableState extends Side {
  /** `null` until the consumer selects flowing or paused mode. @type {boolean | null} */
  flowing = null;
  /** Whether `pause` was called last, not `resume`. */
  paused = false;
  /** The source has pushed `null`. */
  ended = false;
  endEmitted = false;
  dataEmitted = false;
  /** A `_read` call has not pushed yet. */
  reading = false;
  readingMore = false;
  resumeScheduled = false;
  /** The consumer found the buffer empty, so the next chunk must emit 'readable'. */
  needReadable = false;
  emittedReadable = false;
  readableListening = false;
  /** False if a duplex or its user has disabled this side. @type {boolean | undefined} */
  readable;
  /** @type {any} */
  decoder = null;
  /** @type {string | null} */
  encoding = null;
  /** @type {any[]} */
  pipes = [];
  /** The destinations in `pipes` that must drain before the flow resumes. @type {Set<unknown>} */
  awaitingDrain = new Set();
  /** @type {Queue<any>} */
  #chunks = new Queue();
  #stream;

  /** @param {any} options @param {any} stream */
  constructor(options, stream) {
    super(options ?? {}, stream, 'readable');
    this.#stream = stream;
    if (options?.encoding) this.#useDecoder(options.encoding);
  }

  get buffer() {
    return this.#chunks.slots;
  }

  get bufferIndex() {
    return this.#chunks.head;
  }

  get pipesCount() {
    return this.pipes.length;
  }

  get #hasCapacity() {
    return !this.ended && (this.length < this.highWaterMark || this.length === 0);
  }

  /** Called when `_construct` has completed. */
  start() {
    if (this.needReadable) this.#readAhead();
  }

  /** @override */
  reset() {
    super.reset();
    this.reading = false;
    this.ended = this.endEmitted = this.readable === false;
  }

  /** @param {string} encoding */
  decodeAs(encoding) {
    this.#useDecoder(encoding);
    const texts = this.#chunks.drain().map((chunk) => this.decoder.write(chunk));
    const text = texts.join('');
    if (text) this.#chunks.push(text);
    this.length = text.length;
  }

  /** @param {any} value @param {string} [encoding] */
  append(value, encoding) {
    if (value === null) return this.#endInput();
    const chunk = this.#toChunk(value, encoding, false);
    if (chunk === null) return false;
    if (this.#isEmpty(chunk)) return this.#handleEmptyChunk();
    if (this.ended) return this.#rejectChunk(createPushAfterEndError());
    if (this.destroyed || this.errored) return false;

    this.reading = false;
    const decoded =
      this.decoder && (!encoding || typeof chunk !== 'string') ? this.decoder.write(chunk) : chunk;
    return this.#isEmpty(decoded) ? this.#handleEmptyChunk() : this.#addChunk(decoded, 'push');
  }

  /** @param {any} value @param {string} [encoding] */
  prepend(value, encoding) {
    if (value === null) return this.#endInput();
    const chunk = this.#toChunk(value, encoding, true);
    if (chunk === null) return false;
    if (this.#isEmpty(chunk)) return this.#hasCapacity;
    if (this.endEmitted) return this.#rejectChunk(createUnshiftAfterEndError());
    return !this.destroyed && !this.errored && this.#addChunk(chunk, 'unshift');
  }

  /** @param {number} size 0 only refills the buffer, and NaN reads what is available. */
  read(size) {
    if (size > this.highWaterMark) {
      if (size > MAX_READ_BYTES) throw createOutOfRangeError('size', '<= 1GiB', size);
      this.highWaterMark = 2 ** Math.ceil(Math.log2(size));
    }
    if (size !== 0) this.emittedReadable = false;

    const isExhausted = this.ended && this.length === 0;
    if (size === 0 && this.needReadable && !this.#hasCapacity && !isExhausted) {
      this.scheduleReadable();
      return null;
    }
    let amount = this.#getReadableLength(size);
    if (this.ended && amount === 0) {
      if (isExhausted) this.#scheduleEnd();
      return null;
    }
    if (this.#refill(this.length - amount)) amount = this.#getReadableLength(size);
    return this.#deliver(amount, size);
  }

  /** Schedules one 'readable' event for the next tick. Repeated calls are coalesced. */
  scheduleReadable() {
    this.needReadable = false;
    if (this.emittedReadable) return;
    this.emittedReadable = true;
    nextTick(() => this.#emitReadable());
  }

  /** Prepares for the first 'readable' listener, which takes precedence over flowing mode. */
  listenForReadable() {
    if (this.endEmitted || this.readableListening) return;
    this.readableListening = this.needReadable = true;
    this.flowing = this.emittedReadable = false;
    if (this.length > 0) this.scheduleReadable();
    else if (!this.reading) nextTick(() => this.#stream.read(0));
  }

  /** Selects the mode again after 'readable' listeners were removed. */
  updateReadableListening() {
    this.readableListening = this.#stream.listenerCount('readable') > 0;
    if (this.resumeScheduled && !this.paused) this.flowing = true;
    else if (this.#stream.listenerCount('data') > 0) this.#stream.resume();
    else if (!this.readableListening) this.flowing = null;
  }

  resume() {
    this.paused = false;
    if (this.flowing) return;
    this.flowing = !this.readableListening;
    if (this.resumeScheduled) return;
    this.resumeScheduled = true;
    nextTick(() => {
      if (!this.reading) this.#stream.read(0);
      this.resumeScheduled = false;
      this.#stream.emit('resume');
      this.#flow();
      if (this.flowing && !this.reading) this.#stream.read(0);
    });
  }

  pause() {
    if (this.flowing !== false) {
      this.flowing = false;
      this.#stream.emit('pause');
    }
    this.paused = true;
  }

  /** @param {string} encoding */
  #useDecoder(encoding) {
    const { StringDecoder } = load('node/string_decoder.js').default;
    this.decoder = new StringDecoder(encoding);
    this.encoding = this.decoder.encoding;
  }

  /**
   * Destroys the stream and returns `null` if `value` is not a valid chunk.
   * @param {any} value @param {string | undefined} encoding @param {boolean} isDecoded Whether the chunk will
   *   bypass the decoder.
   */
  #toChunk(value, encoding, isDecoded) {
    if (this.objectMode || value === undefined) return value;
    if (typeof value === 'string') {
      const inputEncoding = encoding || this.defaultEncoding;
      if (inputEncoding === this.encoding) return value;
      const bytes = Buffer.from(value, inputEncoding);
      return isDecoded && this.encoding ? bytes.toString(this.encoding) : bytes;
    }
    try {
      return asBuffer(value);
    } catch (error) {
      failStream(this.#stream, error);
      return null;
    }
  }

  /** @param {any} chunk */
  #isEmpty(chunk) {
    return !this.objectMode && !chunk?.length;
  }

  /** @param {Error} error */
  #rejectChunk(error) {
    failStream(this.#stream, error);
    return false;
  }

  /** An empty push still completes the pending `_read`. */
  #handleEmptyChunk() {
    this.reading = false;
    this.#readAhead();
    return this.#hasCapacity;
  }

  /** @param {any} chunk @param {'push' | 'unshift'} method */
  #addChunk(chunk, method) {
    if (this.flowing && !this.sync && this.length === 0 && this.#stream.listenerCount('data') > 0) {
      this.awaitingDrain.clear();
      this.#emitData(chunk);
    } else {
      this.length += this.objectMode ? 1 : chunk.length;
      this.#chunks[method](chunk);
      if (this.needReadable) this.scheduleReadable();
    }
    this.#readAhead();
    return this.#hasCapacity;
  }

  #endInput() {
    this.reading = false;
    if (this.ended) return false;
    const rest = this.decoder?.end();
    if (rest) {
      this.#chunks.push(rest);
      this.length += this.objectMode ? 1 : rest.length;
    }
    this.ended = true;
    if (this.sync) {
      this.scheduleReadable();
    } else {
      this.emittedReadable = true;
      this.#emitReadable();
    }
    return false;
  }

  /** Returns the length that a read of `size` gets from the buffer. @param {number} size */
  #getReadableLength(size) {
    if (size <= 0 || this.length === 0) return 0;
    if (this.objectMode) return 1;
    if (Number.isNaN(size)) return this.decoder && !this.flowing ? this.length : this.#chunks.peek().length;
    if (size <= this.length) return size;
    return this.ended ? this.length : 0;
  }

  /**
   * Calls `_read` if the buffer will have capacity, and returns whether it pushed synchronously.
   * @param {number} remaining
   */
  #refill(remaining) {
    const isNeeded = this.needReadable || this.length === 0 || remaining < this.highWaterMark;
    if (!isNeeded || this.ended || this.reading || this.destroyed || this.errored || !this.constructed)
      return false;
    this.reading = this.sync = true;
    this.needReadable ||= this.length === 0;
    try {
      this.#stream._read(this.highWaterMark);
    } catch (error) {
      failStream(this.#stream, error);
    }
    this.sync = false;
    return !this.reading;
  }

  /** @param {number} amount @param {number} size The requested size. */
  #deliver(amount, size) {
    const chunk = amount > 0 ? this.#take(amount) : null;
    if (chunk === null) this.needReadable ||= this.length <= this.highWaterMark;
    else this.awaitingDrain.clear();

    if (this.length === 0 && !this.ended) this.needReadable = true;
    else if (this.length === 0 && amount !== size) this.#scheduleEnd();

    if (chunk !== null && !this.errorEmitted && !this.closeEmitted) this.#emitData(chunk);
    return chunk;
  }

  /** @param {number} amount */
  #take(amount) {
    this.length -= amount;
    if (this.objectMode || this.#chunks.peek().length === amount) return this.#chunks.shift();
    const parts = [];
    for (let missing = amount; missing > 0; missing -= parts[parts.length - 1].length) {
      const chunk = this.#chunks.shift();
      parts.push(chunk.slice(0, missing));
      if (chunk.length > missing) this.#chunks.unshift(chunk.slice(missing));
    }
    if (this.decoder) return parts.join('');
    return parts.length === 1 ? parts[0] : Buffer.concat(parts, amount);
  }

  /** @param {unknown} chunk */
  #emitData(chunk) {
    this.dataEmitted = true;
    this.#stream.emit('data', chunk);
  }

  #emitReadable() {
    if (!this.destroyed && !this.errored && (this.length > 0 || this.ended)) {
      this.#stream.emit('readable');
      this.emittedReadable = false;
    }
    this.needReadable = !this.flowing && !this.ended && this.length <= this.highWaterMark;
    this.#flow();
  }

  #flow() {
    while (this.flowing) if (this.#stream.read() === null) break;
  }

  /** Fills the buffer on the next tick, for as long as the source pushes synchronously. */
  #readAhead() {
    if (this.readingMore || this.reading || !this.constructed) return;
    this.readingMore = true;
    nextTick(() => {
      while (
        !this.ended &&
        !this.reading &&
        (this.length < this.highWaterMark || (this.flowing && this.length === 0))
      ) {
        const previousLength = this.length;
        this.#stream.read(0);
        if (this.length === previousLength) break;
      }
      this.readingMore = false;
    });
  }

  #scheduleEnd() {
    if (!this.endEmitted) nextTick(() => this.#emitEnd());
  }

  #emitEnd() {
    // The consumer may have called `unshift` since this was scheduled.
    if (this.endEmitted || this.length > 0 || this.errored || this.closeEmitted) return;
    const stream = this.#stream;
    this.endEmitted = true;
    stream.emit('end');

    const other = stream._writableState;
    if (stream.writable && stream.allowHalfOpen === false) nextTick(() => stream.writable && stream.end());
    else if (
      this.autoDestroy &&
      (!other || (other.autoDestroy && (other.finished || other.writable === false)))
    )
      stream.destroy();
  }
}
