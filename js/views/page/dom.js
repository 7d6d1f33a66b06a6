// Creates DOM elements. Strings always become text nodes, never HTML.

import { ACTIVATION_DELAY_MS, delayActivation } from './clicks.js';

/** @import { Entry } from './types.js' */
/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties A string is the class name.
 * @param {...(Child | Child[])} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? { className: properties } : properties);
  element.append(...toNodes(children));
  return element;
}

/** @param {(Child | Child[])[]} children */
const toNodes = (children) => children.flat().flatMap((child) => (child ? [escapeBidiControls(child)] : []));

/**
 * Escapes bidirectional control characters, with which one name could be displayed as another.
 * @param {Node | string} child
 */
function escapeBidiControls(child) {
  if (typeof child !== 'string') return child;
  return child.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`);
}

/** Returns the URL fragment of the screen with the path `parts`. @param {...string} parts */
export const buildRoute = (...parts) => `#/${parts.map(encodeURIComponent).join('/')}`;

/** @param {string} selector */
export const findElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Replaces the children of `parent` only if they differ, and keeps the focus.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function setChildren(parent, children) {
  const current = parent.children;
  if (children.length === current.length && children.every((child, index) => child === current[index]))
    return;
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  parent.replaceChildren(...children);
  if (parent.contains(focused)) focused?.focus();
}

/**
 * Wraps `element` so that it is rendered again only when its data changes. Focus moves only to a control with
 * the same target or label, and a button with a new label is delayed, so a repeated press has no other
 * effect.
 * @template Data
 * @param {HTMLElement} element
 * @param {(data: Data) => (Child | Child[])[]} render
 */
export function createRegion(element, render) {
  let renderedJson = '';
  /** When each button starts to accept clicks, by identity. @type {Map<string, number>} */
  let activationTimes = new Map();
  const getIdentity = (/** @type {Element} */ control) =>
    control.getAttribute('href') ?? `${control.getAttribute('title')} ${control.textContent}`;
  return {
    element,
    /** @param {Data} data */
    update(data) {
      const json = JSON.stringify(data);
      if (json === renderedJson) return;
      const now = performance.now();
      const delayMs = renderedJson ? ACTIVATION_DELAY_MS : 0;
      renderedJson = json;
      const focused = /** @type {HTMLElement | null} */ (document.activeElement);
      const hadFocus = focused && element.contains(focused);
      element.replaceChildren(...toNodes(render(data)));
      activationTimes = new Map(
        [...element.querySelectorAll('button')].map((control) => {
          const activationTime = activationTimes.get(getIdentity(control)) ?? now + delayMs;
          delayActivation(control, activationTime - now);
          return [getIdentity(control), activationTime];
        }),
      );
      if (!hadFocus) return;
      const controls = /** @type {HTMLElement[]} */ ([...element.querySelectorAll('a, button')]);
      const matchingControl = focused.isConnected
        ? focused
        : controls.find((control) => getIdentity(control) === getIdentity(focused));
      if (!matchingControl && !element.hasAttribute('tabindex')) element.tabIndex = -1;
      (matchingControl ?? element).focus();
    },
  };
}

/**
 * Creates a button that ignores clicks while `action` runs, and shows a toast if `action` fails.
 * @param {string} label
 * @param {() => unknown} action
 */
export function createButton(label, action, className = '') {
  const element = h('button', { type: 'button', className }, label);
  const onError = (/** @type {string} */ message) => showToast(`${label} failed`, message, 'bad');
  element.addEventListener('click', () => runAction(element, action, onError));
  return element;
}

/**
 * Creates a form that runs `action` on submit, and shows its error.
 * @param {() => unknown} action
 * @param {...Child} children
 */
export function createForm(action, ...children) {
  const errorContainer = h('div', { role: 'alert' });
  const element = h('form', {}, children, errorContainer);
  element.addEventListener('submit', (event) => {
    event.preventDefault();
    errorContainer.replaceChildren();
    runAction(element, action, (message) => {
      // The user has left the screen.
      if (!element.isConnected) showToast('Something went wrong', message, 'bad');
      errorContainer.append(h('p', 'callout bad', message));
      errorContainer.scrollIntoView({ block: 'nearest' });
    });
  });
  return element;
}

/** @param {HTMLElement} element @param {() => unknown} action @param {(message: string) => void} onError */
async function runAction(element, action, onError) {
  if (element.ariaBusy) return;
  element.ariaBusy = 'true';
  try {
    await action();
  } catch (error) {
    onError(/** @type {Error} */ (error).message);
  }
  element.ariaBusy = null;
}

/** @param {string} text */
export const createBadge = (text, variant = '') => h('span', `badge ${variant}`, text);

/** @param {string} title @param {...(Child | Child[])} children */
export const createCard = (title, ...children) => h('section', 'card', h('h2', {}, title), ...children);

/** Creates a description list of the non-empty `rows`. @param {[string, Child[]][]} rows */
export function createDescriptionList(rows) {
  const nonEmptyRows = rows.filter(([, items]) => toNodes(items).length);
  const render = (/** @type {[string, Child[]]} */ [label, items]) => [
    h('dt', {}, label),
    h('dd', {}, ...toNodes(items).map((item) => h('div', {}, item))),
  ];
  return nonEmptyRows.length > 0 && h('dl', 'facts', nonEmptyRows.flatMap(render));
}

/** @type {Record<string, string | undefined>} */
const KIND_LABELS = {
  dependency: 'Packages',
  env: 'Variables',
  exec: 'Programs',
  mcp: 'MCP servers',
  reason: 'Its reasons',
  rpc: 'Methods',
  ui: 'In the page',
  capability: 'Capabilities',
};
const PLURALIZED_KINDS = /^(channel|command|event|hook|provider|secret|setting|skill|tool|view)$/;

/** @param {string} kind */
const getKindLabel = (kind) =>
  KIND_LABELS[kind] ?? kind.replace(PLURALIZED_KINDS, '$&s').replace(/^./, (first) => first.toUpperCase());

/** @param {Entry} entry */
export const renderEntry = ({ kind, name, detail }) =>
  h(
    'span',
    /^(exec|bytecode|intercept)$/.test(kind) ? 'unconfined' : '',
    name ? renderTerm(name, detail) : detail,
  );

/**
 * Renders `list`, grouped by kind. Shows `emptyText` if it is empty.
 * @param {Entry[]} list
 * @param {string} emptyText
 */
export function renderEntries(list, emptyText) {
  const kinds = [...Map.groupBy(list, ({ kind }) => kind)];
  return (
    createDescriptionList(kinds.map(([kind, all]) => [getKindLabel(kind), all.map(renderEntry)])) ||
    h('p', 'muted', emptyText)
  );
}

/** Renders `name` as code, followed by `remark`. @param {string} name @param {string | null} [remark] */
export const renderTerm = (name, remark) =>
  h('span', {}, h('code', {}, name), remark ? h('span', 'muted', ` ${remark}`) : null);

/** @param {string} title @param {string} text @param {Child} [action] */
export const createNotice = (title, text, action) =>
  h('div', 'notice', h('h2', {}, title), h('p', 'muted', text), action);

/** @param {string} sender @param {string} message */
export function showToast(sender, message, variant = '') {
  const element = h('div', `toast ${variant}`, h('strong', {}, sender), h('p', {}, message));
  const toasts = findElement('#toasts');
  toasts.append(element);
  if (toasts.children.length > 3) toasts.firstElementChild?.remove();
  setTimeout(() => element.remove(), variant === 'bad' ? 15_000 : 5000);
}

/**
 * Shows a modal dialog, unless another dialog or an approval card is open.
 * @param {string} question
 * @param {string} detail
 * @param {string[]} answers The first answer gets the focus, so it should have no side effects.
 * @returns {Promise<string>} The chosen answer, or an empty string.
 */
export async function showDialog(question, detail, answers) {
  if (document.querySelector('dialog, .review')) return '';
  const dialog = h('dialog', { ariaLabel: question }, h('h2', {}, question), h('p', {}, renderTerm(detail)));
  const buttons = answers.map((answer) => createButton(answer, () => dialog.close(answer)));
  buttons.at(-1)?.classList.add('primary');
  // A view controls when this dialog appears, and could place it under a click that was meant for the view.
  for (const control of buttons.slice(1)) delayActivation(control);
  dialog.append(h('div', 'actions', buttons));
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener('close', resolve));
  dialog.remove();
  return dialog.returnValue;
}
