// A form that lasts as long as the page. New data updates it in place, so no edit is lost.

import { createForm, h, setChildren, showToast } from './dom.js';
import { sendRequest } from './server.js';

/** @import { Field } from './fields.js' */
/** @import { Definition, Details } from './types.js' */
/**
 * @typedef {object} FieldSource
 * @property {Definition} definition
 * @property {unknown} value The server's value.
 * @property {(definition: Definition) => Field} createField
 */

/** The fields of every form, by key. @type {Map<string, { signature: string, field: Field }>[]} */
const fieldMaps = [];

export const hasUnsavedEdits = () =>
  fieldMaps.some((fields) =>
    fields.values().some(({ field }) => field.controls.some(({ isEdited }) => isEdited)),
  );

/**
 * @param {string} plugin
 * @param {(details: Details) => FieldSource[]} listFields
 * @param {(edits: [Definition, any][]) => Promise<unknown>} saveEdits
 * @param {string} savedMessage
 */
export function createEditor(plugin, listFields, saveEdits, savedMessage) {
  /** @type {(typeof fieldMaps)[number]} */
  const fields = new Map();
  fieldMaps.push(fields);
  /** @type {{ definition: Definition, field: Field }[]} */
  let shown = [];
  let isSaving = false;
  const list = h('div', 'fields');

  /**
   * Returns the field for `source`. A changed definition gets a new one, with the edits of the old.
   * @param {FieldSource} source
   */
  function updateField({ definition, value, createField }) {
    const previous = fields.get(definition.key);
    const signature = JSON.stringify(definition);
    const field = previous?.signature === signature ? previous.field : createField(definition);
    fields.set(definition.key, { signature, field });
    if (previous && field !== previous.field && field.controls.length === previous.field.controls.length) {
      field.update(value);
      for (const [index, { isEdited, text }] of previous.field.controls.entries()) {
        if (isEdited) field.controls[index].text = text;
      }
    }
    field.update(value);
    return { definition, field };
  }

  /** @param {Details} details */
  function update(details) {
    // `details` that arrive during a save may be stale.
    if (isSaving) return;
    shown = listFields(details).map(updateField);
    setChildren(
      list,
      shown.map(({ field }) => field.element),
    );
  }

  /** Returns the edited fields or, after it has marked the invalid ones, `undefined`. */
  function collectEdits() {
    let isValid = true;
    const edits = shown.flatMap(({ definition, field }) => {
      try {
        const edit = field.getEdit();
        field.showError('');
        return edit === undefined ? [] : [{ definition, field, edit }];
      } catch (error) {
        field.showError(/** @type {Error} */ (error).message);
        isValid = false;
        return [];
      }
    });
    /** @type {HTMLElement | null} */ (list.querySelector('[aria-invalid]'))?.focus();
    return isValid ? edits : undefined;
  }

  async function saveForm() {
    const edits = collectEdits();
    if (!edits) return;
    if (edits.length === 0) return showToast(plugin, 'There are no changes to save.');
    const submitted = edits
      .flatMap(({ field }) => field.controls)
      .map((control) => ({ control, text: control.text }));
    isSaving = true;
    try {
      await saveEdits(edits.map(({ definition, edit }) => [definition, edit]));
      // Text that was typed meanwhile differs from this baseline, and so is still an edit.
      for (const { control, text } of submitted) control.baseline = text;
    } finally {
      const details = await sendRequest('details', { plugin }).catch(() => undefined);
      isSaving = false;
      if (details) update(details);
    }
    showToast(plugin, savedMessage);
  }

  return { element: createForm(saveForm, list, h('div', 'actions', h('button', 'primary', 'Save'))), update };
}
