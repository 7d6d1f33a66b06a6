// The screen of one plugin: its state, statistics, grants, contributions, settings and log.

import {
  createBadge,
  createButton,
  createCard,
  renderEntries,
  h,
  createNotice,
  createRegion,
  setChildren,
  showToast,
} from './dom.js';
import { createOptionsEditor } from './options.js';
import { sendMutation, findPlugin, coalesceCalls, sendRequest, watchState } from './server.js';
import { createSettingsEditor } from './settings.js';

/** @import { Details, Entry, Plugin } from './types.js' */

/**
 * The forms of each plugin, which keep their edits across navigation.
 * @type {Map<string, ReturnType<typeof createFormCards>>}
 */
const formCardsByPlugin = new Map();

/** @param {string} id @param {AbortSignal} signal */
export function createPluginScreen(id, signal) {
  const heading = createRegion(h('div', 'stack'), (/** @type {Plugin | null} */ plugin) =>
    plugin ? renderHeading(plugin) : [createNotice('No such plugin', `Nothing has the id ${id}.`)],
  );
  const statistics = createRegion(h('div'), renderStatistics);
  const contributions = createListCard('Contributions', 'None.');
  const grants = createListCard('Grants', 'Only its own files.');
  const about = createListCard('Package', '');
  const log = createLogCard();
  const forms = formCardsByPlugin.get(id) ?? createFormCards(id);
  formCardsByPlugin.set(id, forms);
  const left = h('div', 'stack', contributions.element, grants.element);
  const right = h('div', 'stack', forms.element, about.element);
  const columns = h('div', 'columns', left, right);
  const body = h('div', { className: 'stack', hidden: true }, statistics.element, columns, log.element);

  const update = coalesceCalls(async () => {
    /** @type {Details} */
    const details = await sendRequest('details', { plugin: id });
    body.hidden = details.about.length === 0;
    statistics.update(details.figures);
    contributions.update(details.contributions);
    grants.update(details.grants);
    forms.update(details);
    about.update(details.about);
    log.update(details.log);
  });
  watchState(signal, (state) => {
    heading.update(findPlugin(state, id) ?? null);
    update();
  });
  return h('div', 'screen', heading.element, body);
}

/** @param {Plugin} plugin */
function renderHeading({ id, name, version, description, state, error, installed, loaded, shadowed }) {
  const enable = (/** @type {string} */ start) => () => sendMutation('enable', { plugin: id, start });
  const reload = () => sendMutation('reload', { plugin: id }).then(() => showToast(name ?? id, 'Reloaded.'));
  const actions = loaded
    ? [createButton('Reload', reload), createButton('Disable', () => sendMutation('disable', { plugin: id }))]
    : [
        installed && createButton('Enable in this workspace', enable('workspace')),
        createButton('Enable', enable(installed ? 'everywhere' : 'asBefore'), 'primary'),
      ];
  const title = [h('h1', {}, name ?? id), h('span', 'muted', version), createBadge(state, state)];
  return [
    h('div', 'heading', title, h('div', 'actions', actions), h('p', 'muted', description)),
    error && h('p', 'callout bad', error),
    shadowed && h('p', 'callout warn', describeShadowing(shadowed)),
  ];
}

/** @param {NonNullable<Plugin['shadowed']>} shadowed */
function describeShadowing({ path, installedVersion }) {
  const installed = installedVersion
    ? `The installed version, ${installedVersion},`
    : 'The installed version';
  return `This is the plugin at ${path}. ${installed} has the same id, and does not run here.`;
}

/** @param {Details['figures']} statistics */
function renderStatistics(statistics) {
  if (!statistics) return [];
  const { calls, errors, timeMs, memory, restarts } = statistics;
  const shown = {
    Calls: calls.toLocaleString(),
    Errors: errors.toLocaleString(),
    'Mean time': calls ? `${(timeMs / calls).toFixed(1)} ms` : '\u2013',
    Memory: memory ? `${(memory / 2 ** 20).toFixed(1)} MiB` : '\u2013',
    Restarts: restarts.toLocaleString(),
  };
  const cells = Object.entries(shown).map(([label, value]) =>
    h('div', {}, h('dt', {}, label), h('dd', {}, value)),
  );
  return [h('dl', 'card figures', cells)];
}

/** @param {string} title @param {string} emptyText */
const createListCard = (title, emptyText) =>
  createRegion(h('div'), (/** @type {Entry[]} */ list) => [
    createCard(title, renderEntries(list, emptyText)),
  ]);

/** @param {string} plugin */
function createFormCards(plugin) {
  const secrets = createSettingsEditor(plugin, (details) => details.secrets);
  const settings = createSettingsEditor(plugin, ({ form }) => (form && 'definitions' in form ? form : null));
  const options = createOptionsEditor(plugin);
  const error = createRegion(h('div'), (/** @type {string} */ message) => [
    message && createCard('Settings', h('p', 'callout bad', message)),
  ]);
  const secretsCard = createCard('Secrets', secrets.element);
  const settingsCard = createCard('Settings', settings.element);
  const optionsCard = createCard('Options', options.element);
  const element = h('div', 'stack');
  return {
    element,
    /** @param {Details} details */
    update(details) {
      const form = details.form ?? {};
      error.update('error' in form ? String(form.error) : '');
      for (const editor of [secrets, settings, options]) editor.update(details);
      const cards = [
        error.element,
        details.secrets?.definitions.length ? secretsCard : undefined,
        'definitions' in form ? settingsCard : undefined,
        'options' in form ? optionsCard : undefined,
      ];
      setChildren(
        element,
        cards.filter((shown) => shown !== undefined),
      );
    },
  };
}

function createLogCard() {
  const pane = h('div', { className: 'log', tabIndex: 0, role: 'log', ariaLabel: 'Log', ariaLive: 'off' });
  // A record's continuation lines are indented.
  const lines = createRegion(pane, (/** @type {string} */ text) =>
    text
      .trimEnd()
      .split(/\n(?! )/)
      .map(renderLogRecord),
  );
  return {
    element: createCard('Log', pane),
    /** @param {string} text */
    update(text) {
      const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
      lines.update(text);
      if (isAtEnd) pane.scrollTop = pane.scrollHeight;
    },
  };
}

/** @param {string} record */
function renderLogRecord(record) {
  const [, time, level, text] = /^(\S+Z) (\w+) (.*)$/s.exec(record) ?? [];
  if (!time) return record && h('div', {}, record);
  const localTime = new Date(time).toLocaleTimeString([], { hour12: false });
  return h(
    'div',
    level.toLowerCase(),
    h('time', { dateTime: time, title: `${time} ${level}` }, localTime),
    text,
  );
}
