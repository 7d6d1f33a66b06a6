// The Echo format: a module whose default export maps method names to functions. The engine validates each
// call and builds its params. This module is not in the snapshot.

import { EngineError, host, isRecord, toJson } from '../../core/host.js';

/** @param {any} namespace The backend module, or `undefined` for a plugin that has only views. */
export function adaptModule(namespace) {
  const methods = namespace === undefined ? {} : findMethods(namespace);
  /** @type {(name: string) => Function | undefined} */
  const findMethod = (name) =>
    Object.hasOwn(methods, name) && typeof methods[name] === 'function'
      ? methods[name].bind(methods)
      : undefined;
  /** The context that every method receives as its second argument. */
  let sharedContext = {};
  return {
    declaration: {},
    /** @param {Record<string, any>} context */
    async setup({ pluginId, pluginVersion, pluginDir, dataDir }) {
      const params = {
        protocol: 'echo-jsonrpc-1',
        echo: { api: 1, version: '0.1.0' },
        plugin: { id: pluginId, version: pluginVersion },
        capabilities: ['tool.invoke', 'ui.invoke', 'ui.events', 'cancellation'],
      };
      sharedContext = { emit, pluginDir, dataDir };
      await findMethod('echo.initialize')?.(params, { ...sharedContext });
      return () => findMethod('echo.shutdown')?.({}, { ...sharedContext });
    },
    /** @type {import('../../core/calls.js').Handler} */
    async invoke(params, name, call) {
      const method = findMethod(name);
      if (method === undefined) {
        throw new EngineError(
          'invalid_plugin',
          `the backend has no function "${name}"; add it to the default export`,
        );
      }
      const context = {
        ...sharedContext,
        get signal() {
          return call.signal;
        },
      };
      const result = await method(params, context);
      if (result instanceof Error)
        throw new EngineError('invalid_output', 'a method must throw an Error, not return it');
      return { json: toJson(result) ?? 'null' };
    },
    /** @param {object} change */
    settingsChanged: (change) => findMethod('echo.configChanged')?.(change, { ...sharedContext }),
  };
}

/** @param {any} namespace */
function findMethods(namespace) {
  // Transpiled CommonJS nests its exports under `default`.
  const methods = [namespace.default?.default, namespace.default].find(isRecord);
  if (methods !== undefined) return methods;
  const hint = "write `export default { 'tools.lookup'(params) {} }`";
  throw new EngineError('invalid_plugin', `the default export is not an object of methods; ${hint}`);
}

/**
 * @param {string} sessionId
 * @param {string} topic
 * @param {unknown} [data]
 */
function emit(sessionId, topic, data) {
  host.uiEvent(toJson({ sessionId, topic, data }) ?? '');
}
