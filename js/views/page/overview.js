// The overview screen: pending reviews, plugins, and a form to stage a plugin.

import { buildRoute, createBadge, createCard, createForm, h, createNotice, createRegion } from './dom.js';
import { sendMutation, watchState } from './server.js';

/** @import { Child } from './dom.js' */
/** @import { State } from './types.js' */

/** Created once, so that a typed source persists across navigation. */
const stageCard = createStageForm();

/** @param {AbortSignal} signal */
export function createOverviewScreen(signal) {
  const lists = createRegion(h('div', 'stack'), renderLists);
  watchState(signal, lists.update);
  return h('div', 'screen', h('h1', {}, 'Overview'), lists.element, stageCard);
}

/** @param {State} state */
function renderLists({ plugins, stages }) {
  const pending = stages.map(({ id, review, changes, source }) => {
    const kind = createBadge(changes ? 'Review update' : 'Review', 'pending');
    return createRow(buildRoute('review', id), review.displayName ?? review.id, review.version, source, kind);
  });
  const pluginRows = plugins.map(({ id, name, version, description, error, state }) =>
    createRow(
      buildRoute('plugins', id),
      name ?? id,
      version,
      error ?? description,
      createBadge(state, state),
    ),
  );
  const emptyNotice = createNotice(
    'No plugins yet',
    'Stage one below, or name its directory on the command line.',
  );
  return [
    pending.length > 0 && [h('h2', {}, 'Waiting for approval'), h('div', 'card rows stage', pending)],
    h('h2', {}, 'Plugins'),
    h('div', 'card rows', pluginRows.length > 0 ? pluginRows : emptyNotice),
  ];
}

/**
 * @param {string} href
 * @param {string} name
 * @param {string | null} version
 * @param {string | null} remark
 * @param {Child} status
 */
function createRow(href, name, version, remark, status) {
  const text = h(
    'div',
    {},
    h('strong', {}, name),
    h('span', 'muted', version),
    h('p', 'muted label', remark),
  );
  return h('a', { href }, text, status);
}

function createStageForm() {
  const placeholder = 'A path, a URL, git+URL or npm:NAME';
  const source = h('input', { ariaLabel: 'Source', placeholder, required: true, spellcheck: false });
  const stageSource = async () => {
    const submitted = source.value;
    const id = await sendMutation('stage', { source: submitted.trim() });
    if (source.value === submitted) source.value = '';
    if (source.isConnected) location.hash = buildRoute('review', id);
  };
  const help = 'Staging copies and checks a plugin. None of its code runs until you approve it.';
  const controls = h('div', 'actions', source, h('button', {}, 'Stage'));
  return createCard(
    'Add a plugin',
    createForm(stageSource, h('div', 'field', controls, h('small', {}, help))),
  );
}
