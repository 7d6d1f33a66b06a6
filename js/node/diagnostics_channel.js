// node:diagnostics_channel. The engine itself publishes nothing.

import { nextTick } from '../core/timers.js';
import { createArgTypeError } from './internal/errors.js';
import { validateFunction } from './internal/validate.js';

/** @typedef {string | symbol} Name */
/** @typedef {Record<string, any>} Context */

const TRACE_EVENTS = ['start', 'end', 'asyncStart', 'asyncEnd', 'error'];

/** @type {Map<Name, Channel>} */
const channels = new Map();

/**
 * Rethrows a subscriber's `error` as an uncaught exception, so that it does not affect the publisher.
 * @param {unknown} error
 */
function throwLater(error) {
  nextTick(() => {
    throw error;
  });
}

class Channel {
  /** Copy-on-write, so that a publication in progress is unaffected by changes. @type {Function[]} */
  #subscribers = [];
  /**
   * Maps each `AsyncLocalStorage` to the function that converts a message to its store.
   * @type {Map<any, Function>}
   */
  #stores = new Map();

  /** @param {Name} name */
  constructor(name) {
    this.name = name;
    channels.set(name, this);
  }

  get hasSubscribers() {
    return this.#subscribers.length + this.#stores.size > 0;
  }

  /** @param {Function} subscriber */
  subscribe(subscriber) {
    validateFunction(subscriber, 'subscription');
    this.#subscribers = [...this.#subscribers, subscriber];
  }

  /** @param {Function} subscriber */
  unsubscribe(subscriber) {
    const index = this.#subscribers.indexOf(subscriber);
    if (index >= 0) this.#subscribers = this.#subscribers.toSpliced(index, 1);
    return index >= 0;
  }

  /** @param {unknown} message */
  publish(message) {
    for (const subscriber of this.#subscribers) {
      try {
        subscriber(message, this.name);
      } catch (error) {
        throwLater(error);
      }
    }
  }

  /** @param {any} storage @param {Function} [transform] */
  bindStore(storage, transform = (/** @type {unknown} */ message) => message) {
    this.#stores.set(storage, transform);
  }

  /** @param {any} storage */
  unbindStore(storage) {
    return this.#stores.delete(storage);
  }

  /**
   * @param {unknown} message
   * @param {Function} fn
   * @param {unknown} [thisArg]
   * @param {unknown[]} args
   * @returns {any}
   */
  runStores(message, fn, thisArg, ...args) {
    let run = () => {
      this.publish(message);
      return Reflect.apply(fn, thisArg, args);
    };
    for (const [storage, transform] of this.#stores) {
      try {
        run = storage.run.bind(storage, transform(message), run);
      } catch (error) {
        throwLater(error);
      }
    }
    return run();
  }
}

/** @param {Name} name */
function channel(name) {
  if (typeof name !== 'string' && typeof name !== 'symbol')
    throw createArgTypeError('channel', ['string', 'symbol'], name);
  return channels.get(name) ?? new Channel(name);
}

/** Five channels that trace one action from start to end. */
class TracingChannel {
  /** @type {Record<string, Channel>} */
  #channels = {};

  /** @param {string | Record<string, Channel>} source A name, or an object with the five channels. */
  constructor(source) {
    if (typeof source !== 'string' && typeof source !== 'object') {
      throw createArgTypeError('nameOrChannels', ['string', 'object', 'TracingChannel'], source);
    }
    for (const event of TRACE_EVENTS) {
      const value = typeof source === 'string' ? channel(`tracing:${source}:${event}`) : source[event];
      if (!(value instanceof Channel)) throw createArgTypeError(`nameOrChannels.${event}`, 'Channel', value);
      this.#channels[event] = value;
      Object.defineProperty(this, event, { value });
    }
  }

  get hasSubscribers() {
    return TRACE_EVENTS.some((event) => this.#channels[event].hasSubscribers);
  }

  /** @param {Record<string, Function>} handlers */
  subscribe(handlers) {
    for (const event of TRACE_EVENTS) if (handlers[event]) this.#channels[event].subscribe(handlers[event]);
  }

  /** @param {Record<string, Function>} handlers */
  unsubscribe(handlers) {
    return TRACE_EVENTS.map(
      (event) => !handlers[event] || this.#channels[event].unsubscribe(handlers[event]),
    ).every(Boolean);
  }

  /** @param {Function} fn @param {Context} [context] @param {unknown} [thisArg] @param {unknown[]} args */
  traceSync(fn, context = {}, thisArg = undefined, ...args) {
    if (!this.hasSubscribers) return Reflect.apply(fn, thisArg, args);
    return this.#trace(context, () => {
      context.result = Reflect.apply(fn, thisArg, args);
      return context.result;
    });
  }

  /** @param {Function} fn @param {Context} [context] @param {unknown} [thisArg] @param {unknown[]} args */
  tracePromise(fn, context = {}, thisArg = undefined, ...args) {
    if (!this.hasSubscribers) return Reflect.apply(fn, thisArg, args);
    /** @param {unknown} promise */
    const traceSettlement = async (promise) => {
      try {
        context.result = await promise;
        return context.result;
      } catch (error) {
        this.#publishError(context, error);
        throw error;
      } finally {
        this.#channels.asyncStart.publish(context);
        this.#channels.asyncEnd.publish(context);
      }
    };
    return this.#trace(context, () => traceSettlement(Reflect.apply(fn, thisArg, args)));
  }

  /**
   * @param {Function} fn
   * @param {number} [position]
   * @param {Context} [context]
   * @param {unknown} [thisArg]
   * @param {any[]} args
   */
  traceCallback(fn, position = -1, context = {}, thisArg = undefined, ...args) {
    if (!this.hasSubscribers) return Reflect.apply(fn, thisArg, args);
    const callback = args.at(position);
    validateFunction(callback, 'callback');
    const tracer = this;
    /** @this {unknown} @param {unknown[]} callbackArgs */
    function traced(...callbackArgs) {
      if (callbackArgs[0]) tracer.#publishError(context, callbackArgs[0]);
      else context.result = callbackArgs[1];
      try {
        return tracer.#channels.asyncStart.runStores(context, callback, this, ...callbackArgs);
      } finally {
        tracer.#channels.asyncEnd.publish(context);
      }
    }
    return this.#trace(context, () => Reflect.apply(fn, thisArg, args.with(position, traced)));
  }

  /** @param {Context} context @param {() => unknown} action */
  #trace(context, action) {
    return this.#channels.start.runStores(context, () => {
      try {
        return action();
      } catch (error) {
        this.#publishError(context, error);
        throw error;
      } finally {
        this.#channels.end.publish(context);
      }
    });
  }

  /** @param {Context} context @param {unknown} error */
  #publishError(context, error) {
    context.error = error;
    this.#channels.error.publish(context);
  }
}

export default {
  Channel,
  channel,
  /** @param {Name} name */
  hasSubscribers: (name) => channels.get(name)?.hasSubscribers ?? false,
  /** @param {Name} name @param {Function} subscriber */
  subscribe: (name, subscriber) => channel(name).subscribe(subscriber),
  /** @param {Name} name @param {Function} subscriber */
  unsubscribe: (name, subscriber) => channel(name).unsubscribe(subscriber),
  /** @param {string | Record<string, Channel>} source */
  tracingChannel: (source) => new TracingChannel(source),
};
