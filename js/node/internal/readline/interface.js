// Reads a stream line by line. A plugin has no terminal, so there is no line editing, completion or history.

import stringDecoder from '../../string_decoder.js';
import { onAbort, throwIfAborted } from '../abort.js';
import { makeCallable } from '../callable.js';
import { createArgValueError, createNodeError } from '../errors.js';
import { EventIterator } from '../events/awaiting.js';
import { EventEmitter } from '../events/emitter.js';
import { Subscriptions } from '../events/subscriptions.js';
import { validateAbortSignal, validateString } from '../validate.js';

const LINE_BREAK = /\r\n|[\n\r\u2028\u2029]/;
const MIN_CRLF_DELAY = 100;
/** The number of lines that are buffered for a slow `for await` before the input is paused. */
const MAX_BUFFERED_LINE_COUNT = 1024;

const splitter = Symbol('splitter');
const question = Symbol('question');
const lines = Symbol('lines');

class LineSplitter {
  /** @type {any} */
  #decoder = new stringDecoder.StringDecoder('utf8');
  #partial = '';
  /** The time at which a chunk ended in CR, whose LF may start the next chunk. @type {number | undefined} */
  #returnSeenAt;

  /** @param {any} chunk @param {number} crlfDelay @returns {string[]} The lines that `chunk` completes. */
  split(chunk, crlfDelay) {
    let text = this.#decoder.write(chunk);
    if (text === '') return [];
    if (this.#returnSeenAt !== undefined && text[0] === '\n' && Date.now() - this.#returnSeenAt <= crlfDelay)
      text = text.slice(1);
    this.#returnSeenAt = text.endsWith('\r') ? Date.now() : undefined;
    const parts = text.split(LINE_BREAK);
    parts[0] = this.#partial + parts[0];
    this.#partial = parts.pop() ?? '';
    return parts;
  }

  get rest() {
    return this.#partial;
  }
}

export const Interface = makeCallable(
  class Interface extends EventEmitter {
    line = '';
    cursor = 0;
    /** @type {string[]} */
    history = [];
    paused = false;
    closed = false;
    [splitter] = new LineSplitter();
    /**
     * The question that the next line answers.
     * @type {{ query: string, answer: (line: string) => void } | undefined}
     */
    [question] = undefined;
    /** @type {EventIterator | undefined} */
    [lines] = undefined;

    /**
     * @param {any} input A stream, or an options object.
     * @param {any} [output]
     * @param {Function} [completer]
     * @param {boolean} [terminal]
     */
    constructor(input, output, completer, terminal) {
      super();
      const options = input?.input ? input : { input, output, completer, terminal };
      if (options.completer !== undefined && typeof options.completer !== 'function')
        throw createArgValueError('completer', options.completer);
      validateAbortSignal(options.signal, 'options.signal');
      this.input = options.input;
      this.output = options.output;
      this.completer = options.completer;
      this.terminal = Boolean(options.terminal ?? options.output?.isTTY);
      this.crlfDelay = Math.max(MIN_CRLF_DELAY, options.crlfDelay || 0);
      this._prompt = options.prompt ?? '> ';

      const subscriptions = new Subscriptions();
      subscriptions.on(this.input, 'error', (error) => this.emit('error', error));
      subscriptions.on(this.input, 'data', (chunk) => processInput(this, chunk));
      subscriptions.on(this.input, 'end', () => {
        if (this[splitter].rest) this.emit('line', this[splitter].rest);
        this.close();
      });
      subscriptions.onAbort(options.signal, () => this.close());
      if (options.signal?.aborted) queueMicrotask(() => this.close());
      this.once('close', () => subscriptions.clear());
      this.input.resume();
    }

    /** @param {string} prompt */
    setPrompt(prompt) {
      this._prompt = prompt;
    }

    getPrompt() {
      return this[question]?.query ?? this._prompt;
    }

    prompt() {
      this.resume();
      this.output?.write(this.getPrompt());
    }

    /** @param {string} query @param {any} [options] @param {any} [callback] @returns {any} */
    question(query, options, callback) {
      const answer = typeof options === 'function' ? options : callback;
      if (typeof answer === 'function') askQuestion(this, query, options?.signal, answer, () => {});
    }

    /** Processes `data` as input. @param {any} data */
    write(data) {
      this.resume();
      if (data !== undefined && data !== null) processInput(this, data);
    }

    pause() {
      return setPaused(this, true);
    }

    resume() {
      return setPaused(this, false);
    }

    close() {
      if (this.closed) return;
      this.pause();
      this.closed = true;
      this.emit('close');
    }

    getCursorPos() {
      return { cols: this.getPrompt().length, rows: 0 };
    }

    [Symbol.dispose]() {
      this.close();
    }

    [Symbol.asyncIterator]() {
      this[lines] ??= new EventIterator(
        this,
        'line',
        { close: ['close'], highWaterMark: MAX_BUFFERED_LINE_COUNT },
        ([line]) => line,
      );
      if (this.closed) this[lines].return();
      return this[lines];
    }
  },
);

/** @param {any} reader */
function assertOpen(reader) {
  if (reader.closed) throw createNodeError(Error, 'ERR_USE_AFTER_CLOSE', 'readline was closed');
}

/** @template Reader @param {Reader & Record<string, any>} reader @param {boolean} paused @returns {Reader} */
function setPaused(reader, paused) {
  assertOpen(reader);
  if (reader.paused === paused) return reader;
  const action = paused ? 'pause' : 'resume';
  reader.input[action]();
  Object.assign(reader, { paused }).emit(action);
  return reader;
}

/** @param {any} reader @param {unknown} chunk */
function processInput(reader, chunk) {
  for (const line of reader[splitter].split(chunk, reader.crlfDelay)) {
    const pendingQuestion = reader[question];
    reader[question] = undefined;
    if (pendingQuestion) pendingQuestion.answer(line);
    else reader.emit('line', line);
  }
}

/**
 * Writes `query`, and passes the next line to `answer`. If a question is pending, only repeats that one's
 * prompt.
 * @param {any} reader @param {string} query @param {AbortSignal | undefined} signal
 * @param {(line: string) => void} answer @param {(error: Error) => void} cancel
 */
export function askQuestion(reader, query, signal, answer, cancel) {
  validateString(query, 'query');
  validateAbortSignal(signal, 'options.signal');
  if (signal?.aborted) return;
  assertOpen(reader);
  if (!reader[question]) {
    const stopWatching = onAbort(signal, (error) => {
      reader[question] = undefined;
      cancel(error);
    });
    reader[question] = {
      query,
      answer(/** @type {string} */ line) {
        stopWatching();
        answer(line);
      },
    };
  }
  reader.prompt();
}

/**
 * @param {any} reader
 * @param {string} query
 * @param {{ signal?: AbortSignal }} [options]
 * @returns {Promise<string>}
 */
export function askQuestionAsync(reader, query, options) {
  return new Promise((resolve, reject) => {
    throwIfAborted(options?.signal);
    askQuestion(reader, query, options?.signal, resolve, reject);
  });
}

/** @this {unknown} @param {string} query @param {{ signal?: AbortSignal }} [options] */
function promisifiedQuestion(query, options) {
  return askQuestionAsync(this, query, options);
}
Object.defineProperty(Interface.prototype.question, Symbol.for('nodejs.util.promisify.custom'), {
  value: promisifiedQuestion,
});
