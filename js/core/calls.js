// The callbacks that the engine references by numeric id, and the dispatch of calls to them.

import { core } from 'ext:core/mod.js';
import { describeError, reportUncaught } from './errors.js';
import { EngineError, host } from './host.js';
import { injected } from './injected.js';

/**
 * @typedef {'import' | 'setUp' | 'cleanUp' | 'analyze' | 'invoke' | 'settingsChanged'} BuiltinCallback
 * @typedef {BuiltinCallback | number} CallTarget
 * @typedef {{text?: string, json?: string}} Reply
 * @typedef {(input: any, extra: string, call: Call) => Reply | Promise<Reply>} Handler
 */

const { parse } = JSON;
const { Promise } = globalThis;

/** @type {Map<CallTarget, Handler>} */
const handlers = new Map();
let nextCallbackId = 0;

/**
 * The most recent pending call. Most calls end before the next begins, so this avoids a map insertion for
 * each call.
 * @type {Call | undefined}
 */
let latestCall;
/** @type {Map<number, Call>} */
const earlierCalls = new Map();
let lastExtra = '';

/**
 * Removes `call` from the pending calls, and returns whether it was pending.
 * @param {Call} call
 */
function removePendingCall(call) {
  if (call !== latestCall) return earlierCalls.delete(call.id);
  latestCall = undefined;
  return true;
}

/**
 * Registers `handler`, and returns the id by which the engine calls it.
 * @param {Handler} handler
 */
export function exposeCallback(handler) {
  handlers.set(nextCallbackId, handler);
  return nextCallbackId++;
}

/**
 * Lets the engine call `handler` by `name`.
 * @param {BuiltinCallback} name
 * @param {Handler} handler
 */
export function exposeBuiltin(name, handler) {
  handlers.set(name, handler);
}

/** @param {number} callback */
export function releaseCallback(callback) {
  handlers.delete(callback);
}

export class Call {
  /** @type {AbortController | undefined} */
  #controller;
  #isAborted = false;
  /** @type {(() => void) | undefined} */
  onAbort;
  /**
   * @type {((returned: any, draft: any) => Reply) | undefined} Converts the handler's result to a reply,
   *   which saves the handler an `await`.
   */
  toReply;
  /** @type {unknown} The output that the plugin mutates during the call. It is passed to `toReply`. */
  draft;
  /** @type {((call: Call) => void) | undefined} Runs just before the call fails. */
  onFailure;

  /**
   * @param {number} id
   * @param {number} replyLimit
   */
  constructor(id, replyLimit) {
    this.id = id;
    this.replyLimit = replyLimit;
  }

  /** Created lazily, because it loads a Web API that most calls do not use. */
  get signal() {
    const controller = (this.#controller ??= injected.createAbortController());
    if (this.#isAborted) controller.abort();
    return controller.signal;
  }

  abort() {
    this.#isAborted = true;
    this.#controller?.abort();
    this.onAbort?.();
  }
}

/**
 * @param {number} id
 * @param {CallTarget} callback
 * @param {number} replyLimit
 * @param {string} json
 * @param {string | undefined} extra `undefined` if it equals the value of the previous call.
 * @param {string[]} longFields Alternating keys and values of the input that are omitted from `json`.
 */
export function dispatch(id, callback, replyLimit, json, extra, ...longFields) {
  lastExtra = extra ?? lastExtra;
  if (latestCall !== undefined) earlierCalls.set(latestCall.id, latestCall);
  const call = (latestCall = new Call(id, replyLimit));
  try {
    // A new async context keeps one call's `AsyncLocalStorage.enterWith` from affecting the next. The
    // watchdog reads `callId`.
    core.setAsyncContext({ callId: id });
    const handler = handlers.get(callback);
    if (handler === undefined)
      throw new EngineError('not_found', `the plugin has unregistered callback ${callback}`);
    const input = parse(json);
    for (let index = 0; index < longFields.length; index += 2)
      input[longFields[index]] = longFields[index + 1];
    /** @type {any} */
    let returned = handler(input, lastExtra, call);
    // Most calls complete once their microtasks have run, and then need no `await`.
    core.runMicrotasks();
    // A `Promise` subclass may be fulfilled immediately and do its work in `then`, so it is not peeked.
    if (returned?.constructor === Promise) returned = host.peek(returned);
    if (typeof returned?.then === 'function') return replyWhenSettled(call, returned);
    sendReply(call, returned);
  } catch (thrown) {
    sendFailure(call, thrown);
  }
}

/**
 * @param {Call} call
 * @param {unknown} promise
 */
async function replyWhenSettled(call, promise) {
  try {
    sendReply(call, await promise);
  } catch (thrown) {
    sendFailure(call, thrown);
  }
}

/**
 * @param {Call} call
 * @param {any} returned
 */
function sendReply(call, returned) {
  const { text, json } = call.toReply?.(returned, call.draft) ?? returned;
  if (removePendingCall(call)) host.reply(call.id, call.replyLimit, text, json);
}

/**
 * @param {Call} call
 * @param {unknown} thrown
 */
function sendFailure(call, thrown) {
  const { kind, message, location } = describeError(thrown);
  call.onFailure?.(call);
  if (removePendingCall(call)) host.fail(call.id, kind, message, location);
}

/** @param {number} id */
export function cancel(id) {
  const call = latestCall?.id === id ? latestCall : earlierCalls.get(id);
  if (call === undefined) return;
  removePendingCall(call);
  host.fail(id, 'aborted', 'the call was cancelled', undefined);
  try {
    call.abort();
  } catch (thrown) {
    reportUncaught(thrown);
  }
}

let lastContextJson = '{}';
let lastContext = {};

/**
 * Parses the agent's context for a call. The last result is cached, because `json` rarely changes.
 * @param {string} json
 * @returns {Readonly<Record<string, any>>}
 */
export function parseContext(json) {
  if (json !== lastContextJson) {
    lastContext = parse(json);
    lastContextJson = json;
  }
  return lastContext;
}
