import { parseContext } from './calls.js';

/** The context object that a tool or a command receives with each call. */
export class CallContext {
  #call;

  /**
   * One getter is shared, so that all contexts have the same hidden class. It is an own property, so that
   * spreading copies it.
   */
  static #signal = /** @this {CallContext} */ function () {
    return this.#call.signal;
  };

  /**
   * @param {string} json
   * @param {{signal: AbortSignal}} call
   * @param {string} signalName The format's property name for the call's `AbortSignal`.
   */
  constructor(json, call, signalName) {
    const { taskId, callId, agentId, workspace } = parseContext(json);
    this.#call = call;
    this.taskId = taskId;
    this.callId = callId;
    this.agentId = agentId;
    this.workspace = workspace;
    // Faster than `defineProperty`, which has to read a descriptor.
    /** @type {any} */ (this).__defineGetter__(signalName, CallContext.#signal);
  }
}
