// The Nexa format: an entry object with `activate(api)`. It is not in the snapshot.

import { CallContext } from '../../core/context.js';
import { toCleanupFunction, findExport } from '../../core/entry.js';
import { describeError } from '../../core/errors.js';
import { EngineError } from '../../core/host.js';
import { load } from '../../core/lazy.js';
import { parseOrThrow, toParser } from '../../core/schema.js';
import { createRuntime } from '../runtime.js';
import { registerDefinition } from './definition.js';
import { toReply } from './results.js';
import { registerTool } from './tools.js';

/** @param {any} namespace */
export function adaptModule(namespace) {
  const plugin = findExport(namespace, 'activate') ?? findExport({ default: namespace }, 'activate');
  if (plugin === undefined) {
    const hint = "write `export default definePlugin({ id: 'my-plugin', activate(api) {} })`";
    throw new EngineError('invalid_plugin', `no object with an activate function is exported; ${hint}`);
  }
  return {
    // The manifest declares all other fields.
    declaration: { id: plugin.id },
    /** @param {Record<string, any>} context */
    async setup({ pluginId, pluginDir, dataDir, options, settings, declaresExec }) {
      const runtime = createRuntime();
      if (!declaresExec) Reflect.deleteProperty(runtime, 'exec');
      let hasServices = false;
      /** @param {string} file Loaded lazily, because few plugins register channels or providers. */
      const loadServiceModule = (file) => {
        hasServices = true;
        return load(`formats/nexa/${file}`);
      };
      const returned = await plugin.activate({
        id: pluginId,
        pluginDir,
        dataDir,
        config: checkConfig(options, settings),
        runtime,
        registerTool,
        registerCommand,
        registerHook,
        registerChannel: (/** @type {unknown} */ channel) =>
          loadServiceModule('channels.js').registerChannel(channel),
        registerProvider: (/** @type {unknown} */ provider) =>
          loadServiceModule('providers.js').registerProvider(provider),
      });
      return async () => {
        if (hasServices) await loadServiceModule('references.js').releaseAllReferences();
        await toCleanupFunction(returned)();
        await plugin.deactivate?.();
      };
    },
  };
}

/**
 * @param {object} config
 * @param {{schema: object | null, source: string}} settings
 */
function checkConfig(config, { schema, source }) {
  let parser;
  try {
    parser = schema && toParser(schema);
  } catch (thrown) {
    throw new EngineError('invalid_plugin', `the manifest's configSchema: ${describeError(thrown).message}`);
  }
  if (parser) parseOrThrow(parser, config, `${source} does not fit the plugin's configSchema`);
  return Object.freeze(config);
}

/** @param {any} command */
function registerCommand(command) {
  return registerDefinition(
    'command',
    command,
    { name: 'text', description: 'text', execute: 'function' },
    (expose) => ({
      description: command.description,
      callback: expose(async ({ args }, context, call) => {
        const result = await command.execute(args, new CallContext(context, call, 'signal'));
        return { text: toReply(result?.status === undefined ? (result?.text ?? result) : result).text };
      }),
    }),
  );
}

/**
 * @param {string} name
 * @param {Function} callback
 */
function registerHook(name, callback) {
  return registerDefinition('hook', { name, callback }, { name: 'text', callback: 'function' }, (expose) => ({
    callback: expose(async (event, output) => {
      await callback({ type: name, ...event });
      return { json: output };
    }),
  }));
}
