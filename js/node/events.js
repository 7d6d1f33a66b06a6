// node:events

import { load } from '../core/lazy.js';
import { createArgTypeError } from './internal/errors.js';
import { EventIterator, once } from './internal/events/awaiting.js';
import {
  EventEmitter,
  captureRejectionSymbol,
  defaults,
  errorMonitor,
  initializeEmitter,
  getListenerLimit,
} from './internal/events/emitter.js';
import {
  validateAbortSignal,
  validateBoolean,
  validateFunction,
  validateNumber,
} from './internal/validate.js';

/**
 * Event targets never emit leak warnings, but `getMaxListeners` returns the limit that was set.
 * @type {WeakMap<object, number>}
 */
const targetLimits = new WeakMap();

const loadWebEvents = () => load('ext:deno_web/02_event.js');

/**
 * Returns whether `source` is an emitter or, if false, an event target. Throws if it is neither.
 * @param {any} source
 * @param {string} name
 */
function isEmitter(source, name) {
  if (typeof source?.listeners === 'function') return true;
  if (source instanceof EventTarget) return false;
  throw createArgTypeError(name, ['EventEmitter', 'EventTarget'], source);
}

/** @param {any} source @param {string | symbol} name @returns {Function[]} */
function getEventListeners(source, name) {
  if (isEmitter(source, 'emitter')) return source.listeners(name);
  const records = source[loadWebEvents().eventTargetData].listeners[name] ?? [];
  return records.map((/** @type {{ callback: Function }} */ record) => record.callback);
}

/** @param {any} source */
function getMaxListeners(source) {
  if (isEmitter(source, 'emitter')) return getListenerLimit(source);
  return targetLimits.get(source) ?? (source instanceof AbortSignal ? 0 : defaults.maxListeners);
}

/** @param {number} limit @param {any[]} sources */
function setMaxListeners(limit = defaults.maxListeners, ...sources) {
  validateNumber(limit, 'setMaxListeners', 0);
  if (sources.length === 0) defaults.maxListeners = limit;
  for (const source of sources) {
    if (isEmitter(source, 'eventTargets')) source.setMaxListeners(limit);
    else targetLimits.set(source, limit);
  }
}

/** @param {AbortSignal} signal @param {(event?: Event) => void} listener @returns {Disposable} */
function addAbortListener(signal, listener) {
  validateAbortSignal(signal ?? null, 'signal');
  validateFunction(listener, 'listener');
  if (signal.aborted) queueMicrotask(listener);
  else
    signal.addEventListener('abort', listener, {
      once: true,
      [loadWebEvents().kResistStopImmediatePropagation]: true,
    });
  return { [Symbol.dispose]: () => signal.removeEventListener('abort', listener) };
}

const statics = {
  EventEmitter,
  addAbortListener,
  captureRejectionSymbol,
  errorMonitor,
  getEventListeners,
  getMaxListeners,
  once,
  setMaxListeners,
  usingDomains: false,

  /**
   * @param {any} emitter
   * @param {string | symbol} name
   * @param {import('./internal/events/awaiting.js').Options} [options]
   */
  on: (emitter, name, options) => new EventIterator(emitter, name, options),

  /** @param {any} source @param {string | symbol} name */
  listenerCount: (source, name) => getEventListeners(source, name).length,

  /** @param {object} [options] */
  init(options) {
    initializeEmitter(this, options);
  },

  get defaultMaxListeners() {
    return defaults.maxListeners;
  },
  set defaultMaxListeners(limit) {
    validateNumber(limit, 'defaultMaxListeners', 0);
    defaults.maxListeners = limit;
  },

  get captureRejections() {
    return defaults.captureRejections;
  },
  set captureRejections(value) {
    validateBoolean(value, 'EventEmitter.captureRejections');
    defaults.captureRejections = value;
  },

  get EventEmitterAsyncResource() {
    return load('node/internal/events/async-resource.js').EventEmitterAsyncResource;
  },
};

export default /** @type {typeof EventEmitter & typeof statics} */ (
  Object.defineProperties(EventEmitter, Object.getOwnPropertyDescriptors(statics))
);
