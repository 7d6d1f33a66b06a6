// A plugin's view in the page. It is remounted after a reload or a change of settings.

import { mountView } from '../bridge.js';
import { buildRoute, showDialog, createButton, h, createNotice, showToast } from './dom.js';
import { findPlugin, sendRequest, watchState } from './server.js';
import { getThemeTokens } from './theme.js';

/** @type {Set<ReturnType<typeof mountView>>} */
const mounted = new Set();

export const restyleViews = () => mounted.forEach((view) => view.setTheme(getThemeTokens()));

/**
 * Creates the screen for a full-page view.
 * @param {string} plugin
 * @param {string} view
 * @param {AbortSignal} signal
 */
export function createViewScreen(plugin, view, signal) {
  const title = h('h1');
  const setTitle = (/** @type {string} */ text) => title.replaceChildren(h('span', {}, text));
  const close = () => void (location.hash = '#/');
  const header = h(
    'header',
    'heading',
    title,
    h('a', { className: 'muted', href: buildRoute('plugins', plugin) }, plugin),
  );
  return h('div', 'page-view', header, showView(plugin, view, { close, setTitle }, signal));
}

/**
 * @param {string} plugin
 * @param {string} view
 * @param {{ close: () => void, setTitle: (title: string) => void }} frame
 * @param {AbortSignal} signal Aborting it unmounts the view.
 */
export function showView(plugin, view, frame, signal) {
  const element = h('div', 'view');
  /** @type {AbortController | undefined} Set from the request for a session until the session ends. */
  let sessionController;
  let state = '';
  let shownReason = '';
  let isBlocked = false;

  /**
   * The user can block prompts, because a view that prompts repeatedly would make the page unusable.
   * @param {string} url
   */
  async function confirmLink(url) {
    if (isBlocked) return false;
    const answer = await showDialog(`${plugin} wants to open a link`, url, [
      'Cancel',
      'Block its links',
      'Open',
    ]);
    isBlocked ||= answer === 'Block its links';
    return answer === 'Open';
  }

  /** @param {string} reason */
  function stopView(reason) {
    sessionController?.abort();
    sessionController = undefined;
    if (reason === shownReason) return;
    shownReason = reason;
    element.replaceChildren(
      createNotice('This view is not running', reason, createButton('Try again', syncWithPluginState)),
    );
  }

  function syncWithPluginState() {
    if (signal.aborted) return;
    // Any frame can take the keyboard focus, even a hidden one.
    if (document.activeElement?.matches('[type=password]')) stopView('It waits while you type a secret.');
    else if (sessionController) return;
    else if (state === 'active') openSession((sessionController = new AbortController()).signal);
    else stopView(`The plugin is ${state}.`);
  }

  /** @param {AbortSignal} ended */
  async function openSession(ended) {
    const session = await sendRequest('openView', { plugin, view }).catch((error) => {
      if (!ended.aborted) stopView(error.message);
    });
    if (ended.aborted) return;
    shownReason = '';
    element.replaceChildren();
    frame.setTitle(session.title);
    const mountedView = mountView(element, session, {
      ...frame,
      theme: getThemeTokens(),
      notify: (message) => showToast(plugin, message, 'foreign'),
      confirmLink,
      ended(reason) {
        stopView(reason ? 'The plugin has stopped.' : 'The connection was lost.');
        if (reason === 'changed') syncWithPluginState();
      },
    });
    mounted.add(mountedView);
    ended.addEventListener('abort', () => {
      mountedView.unmount();
      mounted.delete(mountedView);
    });
  }

  watchState(signal, (serverState) => {
    state = findPlugin(serverState, plugin)?.state ?? 'not installed';
    syncWithPluginState();
  });
  addEventListener('focusin', syncWithPluginState, { signal });
  addEventListener('focusout', () => setTimeout(syncWithPluginState), { signal });
  signal.addEventListener('abort', () => sessionController?.abort());
  return element;
}
