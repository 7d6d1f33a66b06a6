// The fields of a form. A field follows the server's value until the user edits it.

import { h } from './dom.js';

/** @import { Definition } from './types.js' */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */
/**
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {TrackedControl[]} controls
 * @property {(value: any) => void} update Shows the server's value in the controls that are not edited.
 * @property {() => unknown} getEdit Returns what to save, or `undefined`. It throws if the input is invalid.
 * @property {(message: string) => void} showError An empty `message` removes the error.
 */

/** A control, and the text that it had before the user edited it. */
export class TrackedControl {
  /** @param {Control} element */
  constructor(element) {
    this.element = element;
    this.baseline = this.text;
  }

  get text() {
    const { element } = this;
    return 'checked' in element && element.type === 'checkbox' ? String(element.checked) : element.value;
  }

  set text(text) {
    const { element } = this;
    if ('checked' in element && element.type === 'checkbox') element.checked = text === 'true';
    else if (element.value !== text) element.value = text;
  }

  get isEdited() {
    return this.text !== this.baseline || this.element.validity.badInput;
  }

  /** Shows the server's `text`, unless that would replace an edit. @param {string} text */
  update(text) {
    if (this.isEdited) return;
    this.text = text;
    // The browser may have normalized it, which is not an edit.
    this.baseline = this.text;
  }
}

let lastControlId = 0;

/**
 * Puts a label, the help text and an error message around `control`.
 * @param {Definition} definition
 * @param {HTMLElement} control
 * @param {HTMLElement} [row] An element that contains `control`.
 */
export function createLayout({ type, label, help, scope, required, isOverridden }, control, row = control) {
  const id = (control.id = `control-${++lastControlId}`);
  const remarks = [required && 'required', scope === 'workspace' && 'this workspace']
    .filter(Boolean)
    .join(', ');
  const name = h('label', { htmlFor: id }, label, remarks && h('small', {}, ` (${remarks})`));
  const override = isOverridden && 'Set by --options or by the agent, which overrides the saved value.';
  const hint = h('small', { id: `${id}-help` }, [override, help].filter(Boolean).join(' '));
  const error = h('p', { id: `${id}-error`, className: 'field-error', role: 'alert' });
  control.setAttribute('aria-describedby', `${hint.id} ${error.id}`);
  const element = h(
    'div',
    'field',
    type === 'boolean' ? h('div', {}, control, name) : [name, row],
    hint,
    error,
  );
  /** @param {string} message */
  const showError = (message) => {
    error.replaceChildren(...(message ? [h('span', {}, message)] : []));
    const shownControl = element.querySelector(`#${id}`);
    if (shownControl) shownControl.ariaInvalid = message ? 'true' : null;
  };
  element.addEventListener('input', () => showError(''));
  element.addEventListener('paste', (event) => {
    // An `input` would drop the line breaks, which corrupts a private key.
    if (
      !(event.target instanceof HTMLInputElement) ||
      !/[\r\n]/.test(event.clipboardData?.getData('text').trim() ?? '')
    )
      return;
    event.preventDefault();
    showError('This field holds one line. Set text with line breaks through isoplug config.');
  });
  return { element, showError };
}

/**
 * A field for any setting but a secret. Its edit is `null` once it is cleared.
 * @param {Definition} definition
 * @returns {Field}
 */
export function createPlainField(definition) {
  const { type, label, required, isOverridden } = definition;
  const control = new TrackedControl(createControl(definition));
  control.element.disabled = Boolean(isOverridden);
  let hasValue = false;
  return {
    ...createLayout(definition, control.element),
    controls: [control],
    update(value) {
      hasValue = value !== undefined;
      control.update(String(value ?? ''));
    },
    getEdit() {
      const { text, isEdited } = control;
      // An unchecked box that was never saved has no value, which a required setting needs.
      if (type === 'boolean') return isEdited || (required && !hasValue) ? text === 'true' : undefined;
      if (!isEdited) return undefined;
      if (required && !text.trim() && definition.default === undefined) {
        throw new Error(`${label} is required, so it cannot be empty.`);
      }
      if (text === '') return null;
      return type === 'number' ? parseNumber(text) : text;
    },
  };
}

/** Throws for a number that JavaScript would silently change. @param {string} text */
export function parseNumber(text) {
  const number = Number(text);
  if (Number.isFinite(number) && (!/^-?\d+$/.test(text) || Number.isSafeInteger(number))) return number;
  throw new Error(`The number ${text} is too large to be saved exactly.`);
}

/** @param {unknown} value */
export const hasLineBreak = (value) => typeof value === 'string' && value.includes('\n');

/** @param {Definition} definition */
function createControl({ type, options, minimum, maximum, default: defaultValue, isMultiline }) {
  if (type === 'string' && isMultiline) return h('textarea', { rows: 4 });
  if (type === 'boolean') return h('input', { type: 'checkbox' });
  if (type === 'select') {
    const choices = options.map(({ value, label }) => h('option', { value }, label));
    return h('select', {}, defaultValue === undefined && h('option', { value: '' }, 'Not set'), choices);
  }
  const bounds = type === 'number' && { min: String(minimum ?? ''), max: String(maximum ?? ''), step: 'any' };
  const placeholder = String(defaultValue ?? '');
  return h('input', { type: type === 'string' ? 'text' : type, ...bounds, placeholder });
}
