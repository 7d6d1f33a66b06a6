// `node:async_hooks`, built on the context that V8 propagates through promises. Lifecycle hooks are not
// implemented.

import { core } from 'ext:core/mod.js';
import { createNodeError } from './internal/errors.js';
import { validateFunction, validateObject, validateString } from './internal/validate.js';

/** The `AsyncResource` in whose scope the current code runs. */
const currentResource = new core.AsyncVariable();
const rootResource = {};
const ROOT_ID = 1;
let lastId = ROOT_ID;

/**
 * Calls `action`, and then restores the async context.
 * @template T @param {() => T} action
 */
function runAndRestoreContext(action) {
  const previous = core.getAsyncContext();
  try {
    return action();
  } finally {
    core.setAsyncContext(previous);
  }
}

const executionAsyncResource = () => currentResource.get() ?? rootResource;
/** @returns {number} */
const executionAsyncId = () => currentResource.get()?.asyncId() ?? ROOT_ID;
/** @returns {number} */
const triggerAsyncId = () => currentResource.get()?.triggerAsyncId() ?? 0;

class AsyncResource {
  #context = core.getAsyncContext();
  #id = ++lastId;
  #triggerId;

  /** @param {string} type @param {number | { triggerAsyncId?: number }} [options] */
  constructor(type, options = {}) {
    validateString(type, 'type');
    this.#triggerId = typeof options === 'number' ? options : (options.triggerAsyncId ?? executionAsyncId());
    if (!Number.isSafeInteger(this.#triggerId) || this.#triggerId < -1) {
      throw createNodeError(
        RangeError,
        'ERR_INVALID_ASYNC_ID',
        `Invalid triggerAsyncId value: ${this.#triggerId}`,
      );
    }
  }

  /** @param {Function} fn @param {string} [type] @param {unknown} [thisArg] */
  static bind(fn, type, thisArg) {
    return new AsyncResource(type || fn?.name || 'bound-anonymous-fn').bind(fn, thisArg);
  }

  /** @param {Function} fn @param {unknown} [thisArg] @param {unknown[]} args @returns {any} */
  runInAsyncScope(fn, thisArg, ...args) {
    return runAndRestoreContext(() => {
      core.setAsyncContext(this.#context);
      currentResource.enter(this);
      return Reflect.apply(fn, thisArg, args);
    });
  }

  /** @param {Function} fn @param {unknown} [thisArg] Defaults to the caller's `this`. */
  bind(fn, thisArg) {
    validateFunction(fn, 'fn');
    const run = this.runInAsyncScope.bind(this, fn);
    /** @this {unknown} @param {unknown[]} args */
    function bound(...args) {
      return run(thisArg === undefined ? this : thisArg, ...args);
    }
    return Object.defineProperty(bound, 'length', { value: fn.length });
  }

  emitDestroy() {
    return this;
  }

  asyncId() {
    return this.#id;
  }

  triggerAsyncId() {
    return this.#triggerId;
  }
}

class AsyncLocalStorage {
  /** Holds `{ store }`, to distinguish a store of `undefined` from no store. */
  #variable = new core.AsyncVariable();
  #defaultValue;
  #name;

  /** @param {{ defaultValue?: unknown, name?: string }} [options] */
  constructor(options = {}) {
    validateObject(options, 'options');
    this.#defaultValue = options.defaultValue;
    this.#name = String(options.name ?? '');
  }

  /** @param {Function} fn */
  static bind(fn) {
    return AsyncResource.bind(fn);
  }

  static snapshot() {
    return AsyncResource.bind((/** @type {Function} */ fn, /** @type {unknown[]} */ ...args) => fn(...args));
  }

  get name() {
    return this.#name;
  }

  getStore() {
    const boxedStore = this.#variable.get();
    return boxedStore ? boxedStore.store : this.#defaultValue;
  }

  /** @param {unknown} store */
  enterWith(store) {
    this.#variable.enter({ store });
  }

  /** @param {unknown} store @param {Function} fn @param {unknown[]} args */
  run(store, fn, ...args) {
    return runAndRestoreContext(() => {
      this.enterWith(store);
      return Reflect.apply(fn, null, args);
    });
  }

  /** @param {Function} fn @param {unknown[]} args */
  exit(fn, ...args) {
    return this.run(undefined, fn, ...args);
  }

  /** Enters `store` until the result is disposed. @param {unknown} store */
  withScope(store) {
    const previous = this.getStore();
    const scope = new DisposableStack();
    scope.defer(() => this.enterWith(previous));
    this.enterWith(store);
    return scope;
  }

  disable() {
    this.#variable = new core.AsyncVariable();
  }
}

export default { AsyncLocalStorage, AsyncResource, executionAsyncId, executionAsyncResource, triggerAsyncId };
