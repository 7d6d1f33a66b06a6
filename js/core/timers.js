// Node's timers, over deno_core's event loop.

import { core } from 'ext:core/mod.js';
import { host } from './host.js';
import { injected } from './injected.js';

const MAX_DELAY_MS = 2 ** 31 - 1;

/**
 * @type {Map<number, Timeout>} The timers that plugin code has converted to a numeric id, keyed by that id.
 */
const timeoutsById = new Map();
let lastTimeoutId = 0;
let areTimeoutsStopped = false;

/** Prevents every timeout and interval from firing, because the isolate is about to terminate. */
export function stopTimeouts() {
  areTimeoutsStopped = true;
}

/** @param {unknown} callback */
function checkCallback(callback) {
  if (typeof callback === 'function') return;
  const error = new TypeError('The "callback" argument must be of type function');
  throw Object.assign(error, { code: 'ERR_INVALID_ARG_TYPE' });
}

/**
 * Makes `callback` run in the asynchronous context in which it was scheduled.
 * @param {Function} callback
 * @param {object} self
 * @param {unknown[]} args
 */
function bindAsyncContext(callback, self, args) {
  checkCallback(callback);
  const context = core.getAsyncContext();
  return () => {
    const outerContext = core.getAsyncContext();
    core.setAsyncContext(context);
    try {
      Reflect.apply(callback, self, args);
    } finally {
      core.setAsyncContext(outerContext);
    }
  };
}

/** @returns {number} The id of the call that the running code belongs to, or 0. */
function getCallId() {
  return core.getAsyncContext()?.callId ?? 0;
}

/** A plugin runs until it is unloaded, so `ref` and `unref` have no effect on its lifetime. */
class Handle {
  #isReferenced = true;

  ref() {
    this.#isReferenced = true;
    return this;
  }

  unref() {
    this.#isReferenced = false;
    return this;
  }

  hasRef() {
    return this.#isReferenced;
  }
}

class Timeout extends Handle {
  /** @type {(() => void) | undefined} */
  #run;
  #delay;
  #isRepeating;
  #timerId = -1;
  #id = 0;
  #callId = getCallId();

  /**
   * @param {Function} callback
   * @param {unknown} delay
   * @param {unknown[]} args
   * @param {boolean} isRepeating
   */
  constructor(callback, delay, args, isRepeating) {
    super();
    this.#run = bindAsyncContext(callback, this, args);
    this.#delay = Number(delay) >= 1 && Number(delay) <= MAX_DELAY_MS ? Math.trunc(Number(delay)) : 1;
    this.#isRepeating = isRepeating;
    this.refresh();
  }

  refresh() {
    return this.#schedule(this.#isRepeating, this.#delay);
  }

  /**
   * @param {boolean} isRepeating
   * @param {number} delay
   */
  #schedule(isRepeating, delay) {
    if (this.#timerId >= 0) core.cancelTimer(this.#timerId);
    if (this.#run === undefined) return this;
    this.#timerId = core.queueUserTimer(0, isRepeating, delay, () => {
      if (!host.startTimerCallback(this.#callId, this.#delay)) return void this.#schedule(false, 0);
      if (!this.#isRepeating) timeoutsById.delete(this.#id);
      else if (!isRepeating) this.#schedule(true, this.#delay);
      if (!areTimeoutsStopped) this.#run?.();
    });
    return this;
  }

  close() {
    this.#run = undefined;
    timeoutsById.delete(this.#id);
    return this.refresh();
  }

  [Symbol.toPrimitive]() {
    this.#id ||= ++lastTimeoutId;
    timeoutsById.set(this.#id, this);
    return this.#id;
  }

  [Symbol.dispose]() {
    this.close();
  }
}

/** deno_core's immediate queue uses the fields that start with an underscore. */
class Immediate extends Handle {
  _destroyed = false;
  /** @type {Immediate | null} */
  _idleNext = null;
  /** @type {Immediate | null} */
  _idlePrev = null;
  /** The id of the timer to which this immediate was deferred, or -1. */
  #timerId = -1;

  /**
   * @param {Function} callback
   * @param {unknown[]} args
   */
  constructor(callback, args) {
    super();
    const run = bindAsyncContext(callback, this, args);
    const callId = getCallId();
    const runWithTicks = () => {
      if (!host.startTimerCallback(callId, 0)) {
        this.#timerId = core.queueUserTimer(0, false, 0, runWithTicks);
        return;
      }
      run();
      // After the last immediate of an event loop iteration, deno_core would run microtasks before `nextTick`
      // callbacks.
      core.runNextTicks();
    };
    this._onImmediate = runWithTicks;
    Reflect.set(this, core.kRefed, true);
    core.immediateRefCount(true);
    core.queueImmediate(this);
  }

  [Symbol.dispose]() {
    if (this.#timerId >= 0) core.cancelTimer(this.#timerId);
    core.clearImmediate(this);
  }
}

/** @type {(callback: Function, delay?: unknown, ...args: unknown[]) => Timeout} */
export const setTimeout = (callback, delay, ...args) => new Timeout(callback, delay, args, false);

/** @type {(callback: Function, delay?: unknown, ...args: unknown[]) => Timeout} */
export const setInterval = (callback, delay, ...args) => new Timeout(callback, delay, args, true);

/** @type {(callback: Function, ...args: unknown[]) => Immediate} */
export const setImmediate = (callback, ...args) => new Immediate(callback, args);

/** @param {unknown} timer */
export function clearTimeout(timer) {
  if (timer instanceof Timeout) timer.close();
  else if (typeof timer === 'number' || typeof timer === 'string') timeoutsById.get(Number(timer))?.close();
}

export const clearInterval = clearTimeout;

/** @param {unknown} immediate */
export function clearImmediate(immediate) {
  if (immediate instanceof Immediate) immediate[Symbol.dispose]();
}

/** @type {(callback: Function, ...args: unknown[]) => void} */
export const nextTick = (callback, ...args) => {
  checkCallback(callback);
  core.queueNextTick({ callback, args, snapshot: core.getAsyncContext() });
};

for (const [name, schedule] of Object.entries({ setTimeout, setImmediate })) {
  const get = () => injected.loadNodeModule('timers/promises')[name];
  Object.defineProperty(schedule, Symbol.for('nodejs.util.promisify.custom'), { get });
}
