// The approval card for a pending stage.

import { delayActivation } from './clicks.js';
import {
  buildRoute,
  createBadge,
  createButton,
  renderEntry,
  renderEntries,
  createDescriptionList,
  h,
  createNotice,
  createRegion,
  renderTerm,
} from './dom.js';
import { sendMutation, sendRequest, watchState } from './server.js';

/** @import { Entry, Stage } from './types.js' */

const MAX_LISTED_FILE_COUNT = 20;

/** The selected start option of each stage, which persists across renders. @type {Map<string, string>} */
const chosenStarts = new Map();

/** @param {string} id @param {AbortSignal} signal */
export function createReviewScreen(id, signal) {
  const createMissingNotice = () =>
    createNotice('Nothing to review', 'This stage was approved, rejected or replaced.');
  const shown = createRegion(h('div', 'screen review'), (/** @type {Stage | null} */ stage) => [
    stage
      ? [h('h1', {}, stage.changes ? 'Review an update' : 'Review a new plugin'), renderStage(stage)]
      : createMissingNotice(),
  ]);
  watchState(signal, ({ stages }) => shown.update(stages.find((stage) => stage.id === id) ?? null));
  return shown.element;
}

/** @param {Stage} stage */
function renderStage(stage) {
  const { review, changes, grants, extraGrants, revokedGrants, source, inherits, shadowedBy } = stage;
  const { keptSecrets, withheldSecrets, hostGrants, overrides } = stage;
  const {
    reason: reasons = [],
    dependency: dependencies = [],
    other: added = [],
  } = Object.groupBy(review.contributions, ({ kind }) =>
    kind === 'reason' || kind === 'dependency' ? kind : 'other',
  );
  const retainedGrants = extraGrants.map((grant) =>
    addRemark(grant, 'granted by you to the installed version'),
  );
  const fromHost = hostGrants.map((grant) => addRemark(grant, 'granted by a flag or by the agent'));
  const overridden = Object.entries(overrides).map(([key, value]) => renderTerm(key, JSON.stringify(value)));
  const shadowing = `The plugin at ${shadowedBy} has the same id, so this version will not run here.`;
  const versions = [changes?.previousVersion, review.version].filter(Boolean).join(' \u2192 ');
  const name = h('h2', {}, review.displayName ?? review.id);
  const capabilities = review.capabilities.map((name) => ({ kind: 'capability', name, detail: '' }));
  const takeover = 'It will take over the data, options and settings that are saved under this id.';
  return h(
    'section',
    'card stage',
    h('div', 'heading', name, h('span', 'muted', versions), h('p', 'muted', review.description)),
    createDescriptionList([
      ['Id', [renderTerm(review.id)]],
      ['Source', [renderTerm(source)]],
      ['Digest', [renderTerm(review.digest)]],
    ]),
    changes && [h('h3', {}, 'What changed'), renderChanges(stage, changes)],
    h('h3', {}, 'What it may reach'),
    renderEntries([...grants, ...retainedGrants, ...fromHost, ...reasons], 'Only its own files.'),
    revokedGrants.length > 0 && [
      h('h3', {}, 'What it asks for, and will not get'),
      renderEntries(revokedGrants, ''),
    ],
    h('h3', {}, 'What it adds'),
    renderEntries([...added, ...capabilities], 'Nothing that its manifest lists.'),
    dependencies.length > 0 && [h('h3', {}, 'What was fetched for it'), renderEntries(dependencies, '')],
    overridden.length > 0 && [
      h('h3', {}, 'What --options or the agent sets'),
      createDescriptionList([['Options', overridden]]),
    ],
    shadowedBy && h('p', 'callout warn', shadowing),
    review.findings.map((message) => h('p', 'callout warn', message)),
    inherits && !changes && h('p', 'callout warn', takeover),
    changes?.originChanged && h('p', 'callout warn', `It comes from another origin. ${takeover}`),
    keptSecrets.map((key) => h('p', 'callout warn', `It may read the secret that is saved as ${key}.`)),
    withheldSecrets.map((key) =>
      h('p', 'callout warn', `The secret ${key} was saved for another origin, so it must be set again.`),
    ),
    createDecisionControls(stage),
  );
}

/** @param {Entry} entry @param {string} remark */
const addRemark = (entry, remark) => ({
  ...entry,
  detail: [entry.detail, remark].filter(Boolean).join('; '),
});

/** @param {Stage} stage @param {NonNullable<Stage['changes']>} changes */
function renderChanges({ id, source }, { added, removed, changed, codeChanged, previousSource }) {
  /** @param {Entry[]} list @param {string} variant */
  const renderWithBadges = (list, variant) =>
    list
      .filter(({ kind }) => kind !== 'reason')
      .map((entry) => h('span', {}, createBadge(entry.kind, variant), renderEntry(entry)));
  return createDescriptionList([
    ['Files', [codeChanged ? renderChangedFiles(id) : 'The same as those installed.']],
    ['Source', [previousSource !== source && h('span', {}, 'It was ', renderTerm(previousSource))]],
    ['Added', renderWithBadges(added, 'added')],
    ['Changed', renderWithBadges(changed, 'warn')],
    ['Removed', renderWithBadges(removed, 'removed')],
  ]);
}

/** @param {string} stage */
function renderChangedFiles(stage) {
  const element = h('div', {}, 'They differ from the installed version.');
  /** @param {Record<string, string[]>} files */
  const list = (files) => {
    const all = Object.entries(files).flatMap(([changeKind, names]) =>
      names.map((name) => renderTerm(name, changeKind)),
    );
    const rest = all.splice(MAX_LISTED_FILE_COUNT).length;
    element.replaceChildren(...all.map((file) => h('div', {}, file)), rest ? `and ${rest} more` : '');
  };
  sendRequest('changedFiles', { stage }).then(list, (error) =>
    element.append(h('p', 'callout bad', error.message)),
  );
  return element;
}

/** @param {Stage} stage */
function createDecisionControls({ id, review, changes }) {
  const createOption = (/** @type {string} */ value, /** @type {string} */ label) =>
    h('option', { value }, label);
  const start = h(
    'select',
    { ariaLabel: 'Where it runs' },
    changes && createOption('asBefore', 'Keep it where it runs now'),
    createOption('everywhere', 'Enable in every workspace'),
    createOption('workspace', 'Enable in this workspace'),
    createOption('disabled', 'Leave it disabled'),
  );
  start.value = chosenStarts.get(id) ?? start.value;
  start.addEventListener('change', () => chosenStarts.set(id, start.value));
  const approve = async () => {
    await sendMutation('approve', { stage: id, start: start.value });
    location.replace(buildRoute('plugins', review.id));
  };
  const reject = async () => {
    await sendMutation('reject', { stage: id });
    location.replace('#/');
  };
  const buttons = [createButton('Reject', reject), createButton('Approve', approve, 'primary')];
  return h(
    'div',
    'actions',
    start,
    buttons.map((control) => delayActivation(control)),
  );
}
