// Events as promises and as async iterators.

import { Queue } from '../../../shared/queue.js';
import { throwIfAborted } from '../abort.js';
import { createArgTypeError } from '../errors.js';
import { validateAbortSignal, validateInteger, validateObject } from '../validate.js';
import { Subscriptions } from './subscriptions.js';

/**
 * @typedef {{ signal?: AbortSignal, close?: string[], highWaterMark?: number, lowWaterMark?: number }}
 *   Options
 */

/**
 * Calls `receive` for each `name` event, and `fail` if `emitter` emits an error or `options.signal` aborts.
 * @param {any} emitter @param {string | symbol} name @param {Options} options
 * @param {(args: any[]) => void} receive @param {(error: unknown) => void} fail
 */
function subscribe(emitter, name, options, receive, fail) {
  validateObject(options, 'options');
  validateAbortSignal(options.signal, 'options.signal');
  throwIfAborted(options.signal);
  const subscriptions = new Subscriptions();
  subscriptions.on(emitter, name, (...args) => receive(args));
  if (name !== 'error' && typeof emitter.on === 'function') subscriptions.on(emitter, 'error', fail);
  subscriptions.onAbort(options.signal, fail);
  return subscriptions;
}

/** @param {any} emitter @param {string | symbol} name @param {Options} [options] @returns {Promise<any[]>} */
export function once(emitter, name, options = {}) {
  return new Promise((resolve, reject) => {
    /** @param {(outcome: any) => void} settle @returns {(outcome: any) => void} */
    const finish = (settle) => (outcome) => {
      subscriptions.clear();
      settle(outcome);
    };
    const subscriptions = subscribe(emitter, name, options, finish(resolve), finish(reject));
  });
}

/** An async iterator that queues events, and pauses the emitter above `highWaterMark`. */
export class EventIterator {
  /** @type {Queue<unknown>} */
  #values = new Queue();
  /** @type {Queue<PromiseWithResolvers<IteratorResult<any>>>} */
  #requests = new Queue();
  /** Reported once, after the values that preceded it. @type {{ error: unknown } | undefined} */
  #failure;
  #isOpen = true;
  #isPaused = false;
  #emitter;
  #lowWaterMark;
  #subscriptions;

  /**
   * @param {any} emitter @param {string | symbol} name @param {Options} [options]
   * @param {(args: any[]) => unknown} [toValue]
   */
  constructor(emitter, name, options = {}, toValue = (args) => args) {
    const { close = [], highWaterMark = Number.MAX_SAFE_INTEGER, lowWaterMark = 1 } = options ?? {};
    validateInteger(highWaterMark, 'options.highWaterMark', 1);
    validateInteger(lowWaterMark, 'options.lowWaterMark', 1);
    this.#emitter = emitter;
    this.#lowWaterMark = lowWaterMark;
    const receive = (/** @type {any[]} */ args) => this.#receive(toValue(args), highWaterMark);
    this.#subscriptions = subscribe(emitter, name, options, receive, (error) => this.#fail(error));
    for (const closing of close) this.#subscriptions.on(emitter, closing, () => this.return());
  }

  /** @returns {Promise<IteratorResult<any>>} */
  next() {
    if (this.#values.length > 0) {
      const value = this.#values.shift();
      if (this.#isPaused && this.#isOpen && this.#values.length < this.#lowWaterMark) {
        this.#isPaused = false;
        this.#emitter.resume();
      }
      return Promise.resolve({ value, done: false });
    }
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) return Promise.reject(failure.error);
    if (!this.#isOpen) return this.return();
    const request = Promise.withResolvers();
    this.#requests.push(request);
    return request.promise;
  }

  /** @returns {Promise<IteratorResult<any>>} */
  return() {
    this.#isOpen = false;
    this.#subscriptions.clear();
    for (const request of this.#requests.drain()) request.resolve({ value: undefined, done: true });
    return Promise.resolve({ value: undefined, done: true });
  }

  /** @param {unknown} error @returns {any} */
  throw(error) {
    if (!(error instanceof Error)) throw createArgTypeError('EventEmitter.AsyncIterator', 'Error', error);
    this.#fail(error);
  }

  [Symbol.asyncIterator]() {
    return this;
  }

  /** @param {unknown} value @param {number} highWaterMark */
  #receive(value, highWaterMark) {
    if (this.#requests.length > 0) {
      this.#requests.shift().resolve({ value, done: false });
      return;
    }
    this.#values.push(value);
    if (!this.#isPaused && this.#values.length > highWaterMark) {
      this.#isPaused = true;
      this.#emitter.pause();
    }
  }

  /** @param {unknown} error */
  #fail(error) {
    if (this.#requests.length > 0) this.#requests.shift().reject(error);
    else this.#failure = { error };
    this.return();
  }
}
