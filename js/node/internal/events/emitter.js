// `EventEmitter`. `_events` keeps Node's structure, because packages read it: it maps a name to one listener
// or an array of them. The methods also work on an object whose constructor never ran.

import { load } from '../../../core/lazy.js';
import { nextTick } from '../../../core/timers.js';
import { makeCallable, takePendingReceiver } from '../callable.js';
import { createNodeError } from '../errors.js';
import { validateBoolean, validateFunction, validateNumber } from '../validate.js';

/** @typedef {string | symbol} EventName */
/** @typedef {((...args: any[]) => any) & { listener?: Listener }} Listener */

export const errorMonitor = Symbol('events.errorMonitor');
export const captureRejectionSymbol = Symbol.for('nodejs.rejection');
const capturing = Symbol('capturing');

/** The defaults for emitters that have no setting of their own. */
export const defaults = { maxListeners: 10, captureRejections: false };

export const EventEmitter = makeCallable(
  class EventEmitter {
    /** @param {any} [options] */
    constructor(options) {
      return initializeEmitter(takePendingReceiver() ?? this, options);
    }

    /** @param {number} limit */
    setMaxListeners(limit) {
      validateNumber(limit, 'setMaxListeners', 0);
      this._maxListeners = limit;
      return this;
    }

    getMaxListeners() {
      return getListenerLimit(this);
    }

    /** @param {EventName} name @param {any[]} args @returns {boolean} */
    emit(name, ...args) {
      if (name === 'error' && getEntry(this, errorMonitor)) this.emit(errorMonitor, ...args);
      const entry = getEntry(this, name);
      if (!entry) {
        if (name === 'error') throw toUnhandledError(args[0]);
        return false;
      }
      if (typeof entry === 'function') invokeListener(this, entry, name, args);
      else for (const listener of entry.slice()) invokeListener(this, listener, name, args);
      return true;
    }

    /** @param {EventName} name @param {Listener} listener */
    on(name, listener) {
      insertListener(this, name, listener, 'push');
      return this;
    }

    /** @param {EventName} name @param {Listener} listener */
    prependListener(name, listener) {
      insertListener(this, name, listener, 'unshift');
      return this;
    }

    /** @param {EventName} name @param {Listener} listener */
    once(name, listener) {
      this.on(name, wrapOnce(this, name, listener));
      return this;
    }

    /** @param {EventName} name @param {Listener} listener */
    prependOnceListener(name, listener) {
      this.prependListener(name, wrapOnce(this, name, listener));
      return this;
    }

    /** @param {EventName} name @param {Listener} listener */
    removeListener(name, listener) {
      validateFunction(listener, 'listener');
      const listeners = getListeners(this, name);
      const index = listeners.findLastIndex((candidate) => isSameListener(candidate, listener));
      if (index < 0) return this;
      const [removed] = listeners.splice(index, 1);
      setListeners(this, name, listeners);
      if (getEntry(this, 'removeListener')) this.emit('removeListener', name, unwrapListener(removed));
      return this;
    }

    /** @param {[name?: EventName]} args */
    removeAllListeners(...args) {
      const isWatched = getEntry(this, 'removeListener');
      // Remove the `removeListener` listeners last, so that they observe all other removals.
      const names =
        args.length > 0
          ? args
          : [...getEventNames(this).filter((name) => name !== 'removeListener'), 'removeListener'];
      for (const name of /** @type {EventName[]} */ (names)) {
        if (isWatched)
          for (const listener of getListeners(this, name).toReversed()) this.removeListener(name, listener);
        else if (getEntry(this, name)) setListeners(this, name, []);
      }
      return this;
    }

    /** @param {EventName} name */
    listeners(name) {
      return getListeners(this, name).map(unwrapListener);
    }

    /** @param {EventName} name */
    rawListeners(name) {
      return getListeners(this, name).slice();
    }

    /** @param {EventName} name @param {Listener} [listener] */
    listenerCount(name, listener) {
      const listeners = getListeners(this, name);
      return (listener ? listeners.filter((candidate) => isSameListener(candidate, listener)) : listeners)
        .length;
    }

    eventNames() {
      return getEventNames(this);
    }
  },
);

Object.assign(EventEmitter.prototype, { _events: undefined, _eventsCount: 0, _maxListeners: undefined });
aliasListenerMethods(EventEmitter.prototype);

/** Defines `addListener` and `off` as aliases of `on` and `removeListener`. @param {any} prototype */
export function aliasListenerMethods(prototype) {
  prototype.addListener = prototype.on;
  prototype.off = prototype.removeListener;
}

/** @param {any} emitter @param {{ captureRejections?: boolean }} [options] */
export function initializeEmitter(emitter, options) {
  // A table inherited through `Child.prototype = new EventEmitter()` would be shared by all instances.
  if (!emitter._events || emitter._events === Object.getPrototypeOf(emitter)?._events) resetTable(emitter);
  emitter._maxListeners ||= undefined;
  if (options?.captureRejections) validateBoolean(options.captureRejections, 'options.captureRejections');
  if (options?.captureRejections || defaults.captureRejections) emitter[capturing] = true;
  return emitter;
}

/** @param {any} emitter @returns {number} */
export function getListenerLimit(emitter) {
  return emitter._maxListeners ?? defaults.maxListeners;
}

/** @param {any} emitter */
function resetTable(emitter) {
  emitter._events = Object.create(null);
  emitter._eventsCount = 0;
}

/** @param {any} emitter @param {EventName} name @returns {Listener | Listener[] | undefined} */
function getEntry(emitter, name) {
  return emitter._events?.[name];
}

/**
 * Returns the listeners for `name`. The result may be the array in `_events` itself.
 * @param {any} emitter
 * @param {EventName} name
 * @returns {Listener[] & { warned?: boolean }}
 */
function getListeners(emitter, name) {
  const entry = getEntry(emitter, name) ?? [];
  return typeof entry === 'function' ? [entry] : entry;
}

/** @param {any} emitter */
function getEventNames(emitter) {
  return Reflect.ownKeys(emitter._events ?? {});
}

/** @param {any} emitter @param {EventName} name @param {Listener[]} listeners */
function setListeners(emitter, name, listeners) {
  if (!emitter._events) resetTable(emitter);
  if (!emitter._events[name]) emitter._eventsCount++;
  if (listeners.length > 0) {
    emitter._events[name] = listeners.length === 1 ? listeners[0] : listeners;
  } else {
    delete emitter._events[name];
    emitter._eventsCount--;
  }
}

/**
 * @param {any} emitter
 * @param {EventName} name
 * @param {Listener} listener
 * @param {'push' | 'unshift'} method
 */
function insertListener(emitter, name, listener, method) {
  validateFunction(listener, 'listener');
  if (getEntry(emitter, 'newListener')) emitter.emit('newListener', name, unwrapListener(listener));
  const listeners = getListeners(emitter, name);
  const count = listeners[method](listener);
  setListeners(emitter, name, listeners);

  const limit = getListenerLimit(emitter);
  if (limit > 0 && count > Math.max(limit, 1) && !listeners.warned) {
    listeners.warned = true;
    const message =
      `Possible EventEmitter memory leak detected. ${count} ${String(name)} listeners added to ` +
      `[${emitter.constructor?.name}]. MaxListeners is ${limit}. Use emitter.setMaxListeners() to increase limit`;
    process.emitWarning(
      Object.assign(new Error(message), { name: 'MaxListenersExceededWarning', emitter, type: name, count }),
    );
  }
}

/** @param {any} emitter @param {EventName} name @param {Listener} listener @returns {Listener} */
function wrapOnce(emitter, name, listener) {
  validateFunction(listener, 'listener');
  let hasFired = false;
  /** @param {any[]} args */
  const wrapper = (...args) => {
    if (hasFired) return undefined;
    hasFired = true;
    emitter.removeListener(name, wrapper);
    return Reflect.apply(listener, emitter, args);
  };
  wrapper.listener = listener;
  return wrapper;
}

/** @param {Listener} listener */
function unwrapListener(listener) {
  return listener.listener ?? listener;
}

/** @param {Listener} candidate @param {Listener} listener */
function isSameListener(candidate, listener) {
  return candidate === listener || candidate.listener === listener;
}

/** @param {any} emitter @param {Listener} listener @param {EventName} name @param {any[]} args */
function invokeListener(emitter, listener, name, args) {
  const result = Reflect.apply(listener, emitter, args);
  if (!emitter[capturing] || typeof result?.then !== 'function') return;
  result.then(undefined, (/** @type {unknown} */ reason) =>
    nextTick(reportRejection, emitter, reason, name, args),
  );
}

/** @param {any} emitter @param {unknown} reason @param {EventName} name @param {any[]} args */
function reportRejection(emitter, reason, name, args) {
  if (typeof emitter[captureRejectionSymbol] === 'function') {
    emitter[captureRejectionSymbol](reason, name, ...args);
    return;
  }
  // Disable capturing, so that an `error` listener that rejects does not cause an infinite loop.
  emitter[capturing] = false;
  try {
    emitter.emit('error', reason);
  } finally {
    emitter[capturing] = true;
  }
}

/** Returns the error to throw for an `error` event that has no listener. @param {unknown} value */
function toUnhandledError(value) {
  if (value instanceof Error) return value;
  const shown = load('node/internal/inspect.js').inspect(value);
  return createNodeError(Error, 'ERR_UNHANDLED_ERROR', `Unhandled error. (${shown})`, { context: value });
}
