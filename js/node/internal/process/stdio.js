// A plugin's standard streams. It has no input, and its output goes to its log, a line at a time.

import { outputFlushers } from '../../../core/errors.js';
import { host } from '../../../core/host.js';
import { setTimeout } from '../../../core/timers.js';
import stream from '../../stream.js';

/** An incomplete line is logged after this delay. */
const FLUSH_DELAY_MS = 100;
/**
 * The log truncates a line at this length. The rest is dropped, because it could contain part of a secret
 * that the redactor would not match.
 */
const MAX_LINE_LENGTH = 16 << 10;

class LineLog {
  #level;
  #decoder = new TextDecoder();
  #partialLine = '';
  /** Whether the current line has been logged and truncated. */
  #isTruncated = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {number} level */
  constructor(level) {
    this.#level = level;
  }

  /** @param {Uint8Array} bytes */
  write(bytes) {
    const lines = (this.#partialLine + this.#decoder.decode(bytes, { stream: true })).split(/\r?\n/);
    this.#partialLine = lines.pop() ?? '';
    for (const line of lines) {
      this.#log(line);
      this.#isTruncated = false;
    }
    if (this.#partialLine.length > MAX_LINE_LENGTH) {
      this.flush();
      this.#isTruncated = true;
    } else if (this.#partialLine) {
      this.#timer = this.#timer?.refresh() ?? setTimeout(() => this.flush(), FLUSH_DELAY_MS);
    }
  }

  flush() {
    if (this.#partialLine) this.#log(this.#partialLine);
    this.#partialLine = '';
  }

  /** @param {string} line */
  #log(line) {
    if (!this.#isTruncated) host.log(this.#level, line);
  }
}

/** @param {1 | 2} fd */
export function openOutput(fd) {
  // The levels of `console.log` and `console.error`.
  const log = new LineLog(fd === 1 ? 1 : 3);
  outputFlushers.push(() => log.flush());
  /** @param {Uint8Array} chunk @param {string} _encoding @param {() => void} done */
  const write = (chunk, _encoding, done) => {
    log.write(chunk);
    done();
  };
  return Object.assign(new stream.Writable({ write, highWaterMark: 2 ** 30 }), { fd, _isStdio: true });
}

export function openInput() {
  const input = new stream.Readable({ read: () => input.push(null) });
  return Object.assign(input, { fd: 0 });
}
