// The OpenDesk plugin SDK, for plugins that do not include their own copy.

import { entry } from '../core/entry.js';
import { host } from '../core/host.js';
import { importSync } from '../core/lazy.js';

/** @param {string} names */
const toFrozenList = (names) => Object.freeze(names.split(/\s+/));

export const OPENDESK_PLUGIN_API_VERSION = 1;
export const OPENDESK_PLUGIN_CAPABILITIES = toFrozenList('hook tool skill mcp command event');
export const OPENDESK_PLUGIN_PLATFORMS = toFrozenList('win32 darwin linux android openharmony');
export const OPENDESK_PLUGIN_HOOK_NAMES = toFrozenList(`chat.headers chat.params task.review
  skill.load.before skill.load.after skill.list.after skill.install.before skill.install.after
  permission.ask shell.env shell.execute.before shell.execute.after
  tool.definition tool.validate.before tool.execute.before tool.execute.after`);

/** @type {<T>(plugin: T) => T} */
export const definePlugin = (plugin) => plugin;

function loadPluginZod() {
  try {
    return importSync(host.resolve('zod', entry.url, 'import')).z;
  } catch (cause) {
    const hint = 'run `npm install zod` in the plugin directory, or give `parameters` as JSON Schema';
    throw new Error(`a tool with arguments needs the plugin's own Zod: ${hint}`, { cause });
  }
}

/** @param {{args?: object, parameters?: unknown}} definition */
export function tool({ args = {}, ...definition }) {
  if (Object.keys(args).length > 0) return { ...definition, parameters: loadPluginZod().object(args) };
  return { parameters: { type: 'object', properties: {} }, ...definition };
}

Object.defineProperty(tool, 'schema', { get: loadPluginZod });

/** @param {string} content */
export const textHint = (content) => ({ kind: 'text', content });

/** @type {(name: string, description: string, args: object, functionStr: string) => object} */
export const actionHint = (name, description, args, functionStr) => ({
  kind: 'action',
  name,
  description,
  args: { ...args },
  functionStr,
});

/** @param {string} locale */
export const localePrimaryTag = (locale) => locale.trim().toLowerCase().split(/[-_]/)[0];

/**
 * @param {string | Record<string, string> | undefined} text
 * @param {string} [locale]
 */
export function resolvePluginLocalizedText(text, locale = '') {
  if (typeof text === 'string') return text.trim() || undefined;
  const choices = Object.entries(text ?? {}).filter(([, choice]) => choice?.trim());
  const inLocale = choices.find(([tag]) => localePrimaryTag(tag) === localePrimaryTag(locale));
  return (inLocale ?? choices[0])?.[1].trim();
}

export const resolvePluginDisplayName = resolvePluginLocalizedText;
