// The list of views and plugins at the side of every screen.

import { buildRoute, createBadge, findElement, h, createRegion } from './dom.js';
import { sendRequest, watchState } from './server.js';
import { openWindow } from './windows.js';

/** @import { Plugin, State, View } from './types.js' */

/** @type {Map<string, Promise<string | null>>} */
const icons = new Map();

/** @param {AbortSignal} signal */
export function showSidebar(signal) {
  const list = createRegion(findElement('nav'), renderSidebar);
  watchState(signal, (state) => {
    list.update(state);
    markCurrentLink();
    const directory = state.workspace.split(/[\\/]/).at(-1);
    Object.assign(findElement('#workspace'), {
      textContent: directory,
      title: `Workspace: ${state.workspace}`,
    });
  });
}

/** Marks the link to the current screen, if there is one, and returns it. */
export function markCurrentLink() {
  const links = [...findElement('nav').querySelectorAll('a')];
  const current = links.find((link) => link.hash === (location.hash || '#/'));
  for (const link of links) link.ariaCurrent = link === current ? 'page' : null;
  const name = current?.querySelector('.label')?.textContent;
  document.title = name ? `${name} \u00b7 isoplug` : 'isoplug';
  return current;
}

/** @param {State} state */
function renderSidebar({ plugins, stages }) {
  const views = plugins.flatMap((plugin) => plugin.views.map((view) => createViewItem(plugin, view)));
  const pendingBadge = stages.length > 0 && createBadge(`${stages.length} to review`, 'pending');
  return [
    h('a', { href: '#/' }, h('span', 'label', 'Overview'), pendingBadge),
    views.length > 0 && h('h2', {}, 'Views'),
    views,
    plugins.length > 0 && h('h2', {}, 'Plugins'),
    plugins.map(({ id, name, state }) => {
      const dot = h('span', { className: `dot ${state}`, role: 'img', ariaLabel: state, title: state });
      return h('a', { href: buildRoute('plugins', id) }, dot, h('span', 'label', name ?? id));
    }),
  ];
}

/** @param {Plugin} plugin @param {View} view */
function createViewItem(plugin, view) {
  const title = `A view of ${plugin.id}`;
  const label = [createIcon(plugin, view), h('span', 'label', view.title)];
  if (view.kind === 'page') return h('a', { href: buildRoute('plugins', plugin.id, view.id), title }, label);
  const onclick = () => openWindow(plugin.id, view);
  return h('button', { title, onclick }, label, h('span', 'muted', 'window'));
}

/** @param {Plugin} plugin @param {View} view */
function createIcon(plugin, view) {
  const placeholder = h('span', 'icon');
  if (!view.icon) return placeholder;
  const key = JSON.stringify([plugin.id, plugin.version, view.icon]);
  const url = icons.get(key) ?? sendRequest('icon', { plugin: plugin.id, view: view.id }).catch(() => null);
  icons.set(key, url);
  url.then((src) => src && placeholder.replaceWith(h('img', { className: 'icon', src, alt: '' })));
  return placeholder;
}
