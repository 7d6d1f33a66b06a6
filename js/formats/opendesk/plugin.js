// The OpenDesk format: an entry object with `setup(ctx)`.

import { toCleanupFunction, findExport } from '../../core/entry.js';
import { EngineError, isRecord } from '../../core/host.js';
import { parseOrThrow, toParser } from '../../core/schema.js';
import { createRuntime } from '../runtime.js';
import { registerCommand } from './commands.js';
import { registerHook, registerListener } from './listeners.js';
import { registerMcpServer, registerSkill } from './skills.js';
import { registerTool } from './tools.js';

const DECLARATION_FIELDS = [
  'id',
  'displayName',
  'description',
  'version',
  'apiVersion',
  'capabilities',
  'platforms',
  'minOpenDeskVersion',
  'maxOpenDeskVersion',
  'failureMode',
  'permissions',
];

/** @param {any} namespace The entry module, or `undefined` for a plugin that has only static files. */
export function adaptModule(namespace) {
  const plugin = namespace === undefined ? { setup() {} } : findPlugin(namespace);
  return {
    declaration: Object.fromEntries(DECLARATION_FIELDS.map((field) => [field, plugin[field]])),
    /** @param {Record<string, any>} context */
    async setup({ pluginId, pluginDir, configDir, dataDir, options }) {
      const returned = await plugin.setup({
        pluginId,
        pluginDir,
        configDir,
        dataDir,
        options: readOptions(plugin.configSchema, options),
        runtime: createRuntime(),
        hooks: { on: registerHook },
        tools: { register: registerTool },
        skills: { register: registerSkill },
        mcps: { registerServer: registerMcpServer },
        commands: { register: registerCommand },
        events: { onApplication: registerListener },
      });
      return toCleanupFunction(returned);
    },
  };
}

/** @param {any} namespace */
function findPlugin(namespace) {
  const plugin = findExport(namespace, 'setup');
  if (typeof plugin?.id === 'string') return plugin;
  const message = plugin ? 'the plugin has no id' : 'no object with a setup function is exported';
  const hint = "write `export default { id: 'my-plugin', setup(ctx) {} }`";
  throw new EngineError('invalid_plugin', `${message}; ${hint}`);
}

/**
 * @param {unknown} schema
 * @param {unknown} input
 */
function readOptions(schema, input) {
  const messagePrefix = 'plugin.config_invalid: the options do not fit configSchema';
  const options = schema === undefined ? input : parseOrThrow(toParser(schema), input, messagePrefix);
  if (isRecord(options)) return Object.freeze({ ...options });
  throw new EngineError('invalid_input', 'plugin.config_invalid: the options must be an object');
}
