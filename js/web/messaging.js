// `MessageChannel`. Both ports are in one isolate, so a message is a clone that is delivered in a later event
// loop iteration.

import { MessageEvent, defineEventHandler } from 'ext:deno_web/02_event.js';
import { setImmediate } from '../core/timers.js';
import { Queue } from '../shared/queue.js';
import { markUncloneable } from './cloning.js';
import { EventTarget } from './events.js';

export { MessageEvent };

/** @type {(a: MessagePort, b: MessagePort) => void} */
let entangle;

/** @type {(port: MessagePort) => {message: unknown} | undefined} */
let receiveMessageOnPort;

export class MessagePort extends EventTarget {
  /** @type {MessagePort | undefined} */
  #peer;
  /** @type {Queue<{message: unknown}>} */
  #messageQueue = new Queue();
  #isStarted = false;
  /**
   * @type {WeakMap<Function, (event: any) => void>} The event listener that wraps each listener passed to
   *   `on`.
   */
  #adapters = new WeakMap();

  static {
    entangle = (a, b) => void ([a.#peer, b.#peer] = [b, a]);
    receiveMessageOnPort = (port) => (port.#messageQueue.length > 0 ? port.#messageQueue.shift() : undefined);
  }

  /** @param {unknown} value @param {any} [options] A transfer list, or `{transfer}`. */
  postMessage(value, options) {
    const message = structuredClone(value, Array.isArray(options) ? { transfer: options } : options);
    if (this.#peer === undefined) return;
    this.#peer.#messageQueue.push({ message });
    if (this.#peer.#isStarted) this.#peer.#scheduleDelivery();
  }

  #scheduleDelivery() {
    setImmediate(() => {
      const received = receiveMessageOnPort(this);
      if (received)
        this.dispatchEvent(Object.assign(new MessageEvent('message'), { data: received.message }));
    });
  }

  start() {
    if (this.#isStarted) return;
    this.#isStarted = true;
    for (let count = this.#messageQueue.length; count > 0; count--) this.#scheduleDelivery();
  }

  close() {
    for (const port of this.#peer ? [this, this.#peer] : []) {
      port.#peer = undefined;
      setImmediate(() => port.dispatchEvent(new Event('close')));
    }
  }

  /** As in Node, listening for messages starts the port. @param {string} type @param {unknown[]} rest */
  addEventListener(type, ...rest) {
    super.addEventListener(type, ...rest);
    if (type === 'message') this.start();
  }

  /**
   * Node's variant, whose `listener` receives the message instead of an event.
   * @param {string} type
   * @param {Function} listener
   */
  on(type, listener, once = false) {
    if (!this.#adapters.has(listener))
      this.#adapters.set(listener, (event) => listener.call(this, event.data));
    this.addEventListener(type, this.#adapters.get(listener), { once });
    return this;
  }

  /** @param {string} type @param {Function} listener */
  once(type, listener) {
    return this.on(type, listener, true);
  }

  /** @param {string} type @param {Function} listener */
  off(type, listener) {
    this.removeEventListener(type, this.#adapters.get(listener) ?? null);
    return this;
  }

  // A plugin runs until it is unloaded, so `ref` and `unref` have no effect.
  ref() {}
  unref() {}
}

Object.assign(MessagePort.prototype, {
  addListener: MessagePort.prototype.on,
  removeListener: MessagePort.prototype.off,
});
markUncloneable(MessagePort.prototype);
for (const type of ['message', 'messageerror']) defineEventHandler(MessagePort.prototype, type);

export class MessageChannel {
  port1 = new MessagePort();
  port2 = new MessagePort();

  constructor() {
    entangle(this.port1, this.port2);
  }
}

export { receiveMessageOnPort };
