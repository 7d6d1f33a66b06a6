// node:readline/promises

import { nextTick } from '../../core/timers.js';
import { createArgTypeError } from '../internal/errors.js';
import * as cursor from '../internal/readline/cursor.js';
import { Interface as CallbackInterface, askQuestionAsync } from '../internal/readline/interface.js';
import { validateInteger } from '../internal/validate.js';

class Interface extends CallbackInterface {
  /** @override @param {string} query @param {{ signal?: AbortSignal }} [options] */
  question(query, options) {
    return askQuestionAsync(this, query, options);
  }
}

/** Collects cursor actions until they are committed. */
class Readline {
  #pending = '';
  #stream;
  #autoCommit;

  /** @param {any} stream @param {{ autoCommit?: boolean }} [options] */
  constructor(stream, options) {
    if (typeof stream?.write !== 'function') throw createArgTypeError('stream', 'Writable', stream);
    this.#stream = stream;
    this.#autoCommit = options?.autoCommit;
  }

  /** @param {number} x @param {number} [y] */
  cursorTo(x, y) {
    validateInteger(x, 'x');
    validateInteger(y ?? 0, 'y');
    return this.#add(cursor.cursorTo(x, y));
  }

  /** @param {number} dx @param {number} dy */
  moveCursor(dx, dy) {
    validateInteger(dx, 'dx');
    validateInteger(dy, 'dy');
    return this.#add(cursor.moveCursor(dx, dy));
  }

  /** @param {number} direction */
  clearLine(direction) {
    validateInteger(direction, 'dir', -1, 1);
    return this.#add(cursor.clearLine(direction));
  }

  clearScreenDown() {
    return this.#add(cursor.clearScreenDown());
  }

  commit() {
    const sequence = this.#pending;
    this.rollback();
    return new Promise((resolve) => {
      this.#stream.write(sequence, resolve);
    });
  }

  rollback() {
    this.#pending = '';
    return this;
  }

  /** @param {string} sequence */
  #add(sequence) {
    if (this.#autoCommit) nextTick(() => this.#stream.write(sequence));
    else this.#pending += sequence;
    return this;
  }
}

export default {
  Interface,
  Readline,
  /** @param {ConstructorParameters<typeof Interface>} args */
  createInterface: (...args) => new Interface(...args),
};
