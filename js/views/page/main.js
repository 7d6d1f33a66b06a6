// The page of `isoplug ui`: connects, and shows the screen that the URL fragment selects.

import { filterClicks } from './clicks.js';
import { findElement, h, createNotice } from './dom.js';
import { hasUnsavedEdits } from './editor.js';
import { createOverviewScreen } from './overview.js';
import { createPluginScreen } from './plugin.js';
import { createReviewScreen } from './review.js';
import { refreshState, connectToServer, takeToken } from './server.js';
import { markCurrentLink, showSidebar } from './sidebar.js';
import { watchTheme } from './theme.js';
import { createViewScreen, restyleViews } from './view.js';
import { closeWindows } from './windows.js';

const main = findElement('main');
const connected = new AbortController();
let screenController = new AbortController();

/** @param {AbortSignal} signal Aborts when the user leaves the screen. */
function createScreen(signal) {
  const [section, id, view] = location.hash.split('/').slice(1).map(decodeSegment);
  if (section === 'plugins' && id)
    return view ? createViewScreen(id, view, signal) : createPluginScreen(id, signal);
  return section === 'review' && id ? createReviewScreen(id, signal) : createOverviewScreen(signal);
}

/** @param {string} part */
function decodeSegment(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function navigate() {
  screenController.abort();
  screenController = new AbortController();
  main.replaceChildren(createScreen(screenController.signal));
  main.scrollTo(0, 0);
  markCurrentLink()?.scrollIntoView({ block: 'nearest', inline: 'nearest' });
}

addEventListener('hashchange', () => {
  if (takeToken()) return location.reload();
  if (connected.signal.aborted) return;
  navigate();
  main.focus();
});
// Calls from other clients change a plugin's statistics without a notification.
addEventListener('focus', () => refreshState(), { signal: connected.signal });
findElement('#skip').addEventListener('click', () => main.focus());
addEventListener('beforeunload', (event) => hasUnsavedEdits() && event.preventDefault());

filterClicks();
watchTheme(restyleViews);
takeToken();
connectToServer(() => {
  connected.abort();
  screenController.abort();
  closeWindows();
  findElement('nav').replaceChildren();
  const message = createNotice('Not connected', 'Run isoplug ui, and open the address that it prints.');
  // Unsaved text stays on the screen, so that it can be copied.
  const forms = hasUnsavedEdits() ? [...main.querySelectorAll('.card:has(form)')] : [];
  main.replaceChildren(forms.length ? h('div', 'screen', message, forms) : message);
});
showSidebar(connected.signal);
navigate();
