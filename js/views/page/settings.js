// The form for the settings that a plugin's manifest defines, or for the secrets that it is granted.

import { createEditor } from './editor.js';
import { createPlainField, hasLineBreak } from './fields.js';
import { createSecretField } from './secret-field.js';
import { sendMutation } from './server.js';

/** @import { Definition, Details, Settings } from './types.js' */

/** @param {string} plugin @param {(details: Details) => Settings | null} selectSettings */
export function createSettingsEditor(plugin, selectSettings) {
  /** @param {Definition} definition */
  const createField = (definition) => {
    if (definition.type !== 'secret') return createPlainField(definition);
    const removal = { plugin, values: {}, secrets: { [definition.key]: 'clear' } };
    return createSecretField(definition, () => sendMutation('configure', removal));
  };
  /** @param {Details} details */
  const listFields = (details) => {
    const settings = selectSettings(details);
    if (!settings) return [];
    const values = new Map([...Object.entries(settings.values), ...Object.entries(settings.secrets)]);
    return settings.definitions.map((definition) => ({
      definition: {
        ...definition,
        isOverridden: settings.overriddenKeys.includes(definition.key),
        isMultiline: hasLineBreak(values.get(definition.key)),
      },
      value: values.get(definition.key),
      createField,
    }));
  };
  /** @param {[Definition, unknown][]} edits */
  const saveEdits = (edits) => {
    const selectEdits = (/** @type {boolean} */ isSecret) =>
      Object.fromEntries(
        edits.flatMap(([{ key, type }, edit]) => ((type === 'secret') === isSecret ? [[key, edit]] : [])),
      );
    return sendMutation('configure', { plugin, values: selectEdits(false), secrets: selectEdits(true) });
  };
  return createEditor(plugin, listFields, saveEdits, 'Settings saved.');
}
