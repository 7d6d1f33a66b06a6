// The page's connection to the server. The server sends only change notifications; the page then requests the
// state.

import { connect } from '../bridge.js';
import { showToast } from './dom.js';

/** @import { State } from './types.js' */

/** @type {State | undefined} */
let state;
/** @type {Set<(state: State) => void>} */
const watchers = new Set();
/** @type {ReturnType<typeof connect>} */
let server;

/** Moves the token from the URL fragment to local storage, and returns whether there was one. */
export function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return false;
  // A cookie would also be sent to every other port of this host.
  localStorage.token = token;
  history.replaceState(null, '', '#/');
  return true;
}

/** @param {() => void} closed */
export function connectToServer(closed) {
  server = connect(`/live/${localStorage.token}`, {
    pushed: refreshState,
    closed() {
      watchers.clear();
      closed();
    },
  });
  refreshState();
}

/** @param {string} method @param {object} [params] */
export const sendRequest = (method, params) => server.request({ method, ...params });

/**
 * Sends a mutating request, and resolves once the page shows the new state.
 * @param {string} method
 * @param {object} params
 */
export const sendMutation = (method, params) => sendRequest(method, params).finally(refreshState);

export const refreshState = coalesceCalls(async () => {
  const currentState = (state = await sendRequest('state'));
  watchers.forEach((watcher) => watcher(currentState));
});

/**
 * Wraps `update` so that runs are serialized, and calls during a run are coalesced into the next run.
 * @param {() => Promise<void>} update
 */
export function coalesceCalls(update) {
  let last = Promise.resolve();
  let isQueued = false;
  const run = () => {
    isQueued = false;
    return update().catch((error) => {
      if (watchers.size) showToast('The page is out of date', error.message, 'bad');
    });
  };
  return () => {
    if (!isQueued) last = last.then(run);
    isQueued = true;
    return last;
  };
}

/**
 * Calls `watcher` with the current state and each later one, until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {(state: State) => void} watcher
 */
export function watchState(signal, watcher) {
  watchers.add(watcher);
  signal.addEventListener('abort', () => watchers.delete(watcher));
  if (state) watcher(state);
}

/**
 * Returns the plugin with `id`. A failed plugin may have the same id as a running one, which takes
 * precedence.
 * @param {State} state
 * @param {string} id
 */
export function findPlugin({ plugins }, id) {
  const candidates = plugins.filter((plugin) => plugin.id === id);
  return candidates.find((plugin) => plugin.state !== 'failed') ?? candidates.at(0);
}
