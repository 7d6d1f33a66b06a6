// The form for an installed plugin's options: a field for each simple property of its schema, and
// JSON for the rest.

import { h } from './dom.js';
import { createEditor } from './editor.js';
import { TrackedControl, createLayout, createPlainField, hasLineBreak, parseNumber } from './fields.js';
import { sendMutation } from './server.js';

/** @import { FieldSource } from './editor.js' */
/** @import { Field } from './fields.js' */
/** @import { Definition, Details, Options } from './types.js' */

/** Keeps the key of a property's field apart from that of the JSON field. */
const PROPERTY_PREFIX = 'property:';
/** @type {Omit<Definition, 'key' | 'label'>} */
const BASE_DEFINITION = { type: 'string', scope: 'global', required: false, options: [] };

/** @param {string} plugin */
export function createOptionsEditor(plugin) {
  /** @param {[Definition, any][]} edits */
  const saveEdits = (edits) => {
    // A property's own field takes precedence over the JSON field, which is last in `edits`.
    const entries = edits.toReversed().flatMap(([{ key, type }, edit]) => {
      if (!key.startsWith(PROPERTY_PREFIX)) return edit;
      return [[key.slice(PROPERTY_PREFIX.length), type === 'select' ? JSON.parse(edit) : edit]];
    });
    return sendMutation('setOptions', { plugin, options: Object.fromEntries(entries) });
  };
  const listFields = (/** @type {Details} */ { form }) =>
    form && 'options' in form ? listOptionFields(form) : [];
  return createEditor(plugin, listFields, saveEdits, 'Options saved.');
}

/** @param {Options} form @returns {FieldSource[]} */
function listOptionFields({ options, overrides, requiredKeys, schema }) {
  const remaining = new Map(Object.entries({ ...options, ...overrides }));
  const fields = Object.entries(schema?.properties ?? {}).flatMap(([key, property]) => {
    const field = describeProperty(key, property ?? {}, remaining.get(key));
    if (!field) return [];
    remaining.delete(key);
    const flags = { required: requiredKeys.includes(key), isOverridden: Object.hasOwn(overrides, key) };
    return [
      { definition: { ...field.definition, ...flags }, value: field.value, createField: createPlainField },
    ];
  });
  const overridden = Object.keys(overrides).flatMap((key) => {
    if (!remaining.delete(key)) return [];
    const definition = { ...BASE_DEFINITION, key: PROPERTY_PREFIX + key, label: key, isOverridden: true };
    return [{ definition, value: JSON.stringify(overrides[key]), createField: createPlainField }];
  });
  const label = fields.length + overridden.length ? 'Other options, as JSON' : 'As JSON';
  const help = 'Options are saved as plain text. Saving restarts the plugin if it is running.';
  const json = {
    definition: { ...BASE_DEFINITION, key: 'json', label, help },
    value: remaining.size ? JSON.stringify(Object.fromEntries(remaining), null, 2) : '',
    createField: (/** @type {Definition} */ definition) => createJsonField(definition, overrides),
  };
  return [...fields, ...overridden, json];
}

/**
 * Returns `undefined` if a field cannot hold the property or its value. A select holds JSON text.
 * @param {string} key
 * @param {any} property
 * @param {unknown} value
 * @returns {{ definition: Definition, value: unknown } | undefined}
 */
function describeProperty(key, { type, title, description, minimum, maximum, enum: enumValues }, value) {
  const asText = (/** @type {unknown} */ candidate) =>
    typeof candidate === 'string' ? candidate : undefined;
  const base = {
    ...BASE_DEFINITION,
    key: PROPERTY_PREFIX + key,
    label: asText(title) ?? key,
    help: asText(description),
  };
  const choices = type === 'boolean' ? [true, false] : enumValues;
  if (Array.isArray(choices)) {
    if (value !== undefined && !choices.includes(value)) return undefined;
    const toJson = (/** @type {unknown} */ choice) => JSON.stringify(choice);
    const options = choices.map((choice) => ({
      value: toJson(choice),
      label: asText(choice) || toJson(choice),
    }));
    return { definition: { ...base, type: 'select', options }, value: toJson(value) };
  }
  const kind = type === 'integer' ? 'number' : type;
  const isSupported =
    (kind === 'string' || kind === 'number') && (value === undefined || typeof value === kind);
  return isSupported
    ? { definition: { ...base, type: kind, minimum, maximum, isMultiline: hasLineBreak(value) }, value }
    : undefined;
}

/**
 * Its edit lists only the entries that the user changed, so it reverts no change made elsewhere.
 * @param {Definition} definition
 * @param {Options['overrides']} overrides
 * @returns {Field}
 */
function createJsonField(definition, overrides) {
  const control = new TrackedControl(
    h('textarea', { rows: 4, placeholder: '{"name": "value"}', spellcheck: false }),
  );
  return {
    ...createLayout(definition, control.element),
    controls: [control],
    update: (text) => control.update(text),
    getEdit() {
      if (!control.isEdited) return undefined;
      const before = parseEntries(control.baseline);
      const after = parseEntries(control.text);
      const keys = [...new Set([...before.keys(), ...after.keys()])];
      const changedKeys = keys.filter(
        (key) => JSON.stringify(before.get(key)) !== JSON.stringify(after.get(key)),
      );
      const overriddenKey = changedKeys.find((key) => Object.hasOwn(overrides, key));
      if (overriddenKey !== undefined)
        throw new Error(`"${overriddenKey}" is set by --options or by the agent.`);
      return changedKeys.map((key) => [key, after.get(key) ?? null]);
    },
  };
}

/** @param {string} text */
function parseEntries(text) {
  /** @param {string} _key @param {unknown} value @param {{ source: string }} [context] */
  const checkNumber = (_key, value, context) =>
    typeof value === 'number' && context ? parseNumber(context.source) : value;
  const parsed = JSON.parse(text.trim() || '{}', checkNumber);
  if (parsed && typeof parsed === 'object' && !Array.isArray(parsed)) return new Map(Object.entries(parsed));
  throw new Error('The options must be a JSON object, such as {"name": "value"}.');
}
