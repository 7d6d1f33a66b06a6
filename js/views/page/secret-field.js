// The field for a secret. A saved secret is never sent to this page.

import { createBadge, createButton, h } from './dom.js';
import { TrackedControl, createLayout } from './fields.js';

/** @import { Field } from './fields.js' */
/** @import { Definition, SecretStatus } from './types.js' */

const STORAGE_LABELS = {
  keyring: 'System keyring',
  memory: 'Memory, until exit',
  environment: 'Environment variable',
};

/** @param {Definition} definition @param {() => Promise<unknown>} removeSecret @returns {Field} */
export function createSecretField(definition, removeSecret) {
  const choices = Object.entries(STORAGE_LABELS).map(([value, label]) => h('option', { value }, label));
  const storage = new TrackedControl(h('select', { ariaLabel: 'Where the secret is kept' }, choices));
  // Two inputs, so that each keeps its text and a secret is never shown in the plain one.
  const secretInput = h('input', { type: 'password', autocomplete: 'off' });
  const variableInput = h('input', { autocomplete: 'off', spellcheck: false, placeholder: 'Its name' });
  const secret = new TrackedControl(secretInput);
  const variable = new TrackedControl(variableInput);
  const layout = createLayout(definition, secretInput, h('div', 'actions', secretInput, storage.element));
  variableInput.id = secretInput.id;
  variableInput.setAttribute('aria-describedby', secretInput.getAttribute('aria-describedby') ?? '');
  const showInput = () => {
    if (storage.text === 'environment') secretInput.replaceWith(variableInput);
    else variableInput.replaceWith(secretInput);
  };
  storage.element.addEventListener('change', showInput);

  const state = h('span');
  const remark = h('small');
  const removeButton = createButton(
    'Remove',
    () => removeSecret().then(() => storage.element.focus()),
    'quiet',
  );
  layout.element.querySelector('label')?.after(h('div', 'status', state, removeButton), remark);
  /** @type {SecretStatus['saved']} */
  let saved = null;

  const getVariableEdit = () => {
    if (secret.text && !(variable.isEdited && variable.text)) {
      throw new Error('A variable cannot store the typed secret. Pick another storage, or type a name.');
    }
    if (!variable.text && saved) throw new Error('Type the name of the variable, or remove the secret.');
    return variable.text && variable.text !== saved?.variable ? { environment: variable.text } : undefined;
  };
  const getValueEdit = () => {
    if (secret.text) return { [storage.text]: secret.text };
    if (!variable.isEdited && (!saved || saved.source === storage.text)) return undefined;
    throw new Error('Type the secret to keep it in this storage.');
  };
  return {
    ...layout,
    controls: [storage, secret, variable],
    /** @param {SecretStatus} status */
    update(status) {
      saved = status.saved;
      // The storage selection does not change while the user has typed text for it.
      if (!secret.isEdited && !variable.isEdited) storage.update(saved?.source ?? 'keyring');
      secret.update('');
      variable.update(saved?.variable ?? definition.environment ?? '');
      showInput();
      secretInput.placeholder = status.isSet ? 'Enter a new one' : '';
      state.replaceChildren(status.isSet ? createBadge('set', 'active') : createBadge('not set'));
      remark.replaceChildren(...(status.remark ? [h('span', {}, status.remark)] : []));
      removeButton.hidden = !saved;
    },
    getEdit: () => (storage.text === 'environment' ? getVariableEdit() : getValueEdit()),
  };
}
