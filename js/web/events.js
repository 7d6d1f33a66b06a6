import { saveGlobalThisReference } from 'ext:deno_web/02_event.js';
import { reportUncaught } from '../core/errors.js';

export { CustomEvent, Event, EventTarget } from 'ext:deno_web/02_event.js';
export { AbortController, AbortSignal } from 'ext:deno_web/03_abort_signal.js';

// deno_web reports a listener's exception as an event on the global object, which is not an `EventTarget`
// here.
saveGlobalThisReference({
  /** @param {ErrorEvent} event */
  dispatchEvent(event) {
    reportUncaught(event.error);
    return false;
  },
});
