// The entry point of the snapshot, and the composition root. It runs at build time; each isolate then calls
// `start`.

import * as denoCore from 'ext:core/mod.js';
import * as calls from '../core/calls.js';
import * as context from '../core/context.js';
import * as entryModule from '../core/entry.js';
import * as errors from '../core/errors.js';
import * as hostModule from '../core/host.js';
import * as injectedModule from '../core/injected.js';
import * as lazy from '../core/lazy.js';
import * as metering from '../core/metering.js';
import * as modules from '../core/modules.js';
import * as registrations from '../core/registrations.js';
import * as schema from '../core/schema.js';
import * as shutdown from '../core/shutdown.js';
import * as timers from '../core/timers.js';
import { ADAPTERS } from '../formats/adapters.js';
import * as runtime from '../formats/runtime.js';
import { defineGlobals, meterLateGlobals } from './globals.js';
import { warmUp } from './warm-up.js';
import { meteredOps } from './web-ops.js';

const { core } = denoCore;
const { host, toJson } = hostModule;

/** @type {import('../formats/adapters.js').AdaptedPlugin} */
let plugin;
/** @type {Function} */
let cleanUpPlugin;

// These implement `BuiltinCallback` of `src/protocol/messages.rs`.
calls.exposeBuiltin('import', async ({ format, url }) => {
  entryModule.entry.url = url ?? '';
  plugin = ADAPTERS[format](url === null ? undefined : await modules.importModule(url, ''));
  return { json: toJson({ declaration: plugin.declaration }) };
});
calls.exposeBuiltin('setUp', async (input) => {
  cleanUpPlugin = await plugin.setup(input);
  return {};
});
calls.exposeBuiltin('cleanUp', async () => {
  await shutdown.shutDownPlugin(cleanUpPlugin);
  return {};
});

// `validate`, `build` and `stage` parse here, where a stack overflow is contained.
calls.exposeBuiltin('analyze', (task) => ({ json: host.analyze(task) }));

// These two serve a plugin whose manifest declares methods and settings.
calls.exposeBuiltin('invoke', (params, method, call) => plugin.invoke?.(params, method, call) ?? {});
calls.exposeBuiltin('settingsChanged', async (change) => {
  await plugin.settingsChanged?.(change);
  return {};
});

Object.assign(
  injectedModule.injected,
  /** @satisfies {injectedModule.Injected} */ ({
    createAbortController: () => new (lazy.load('web/events.js').AbortController)(),
    loadNodeModule(name) {
      const url = `ext:isoplug/node/${name}.js`;
      return host.hasBuiltin(url) ? lazy.load(url).default : undefined;
    },
    getLookupPaths: (specifier, referrer) => lazy.load('node/module.js').getLookupPaths(specifier, referrer),
    loadConsoleClass: () => lazy.load('node/internal/console.js').Console,
  }),
);

Object.assign(modules.snapshotModules, {
  'ext:core/mod.js': denoCore,
  'ext:core/ops': Object.assign(core.ops, meteredOps),
  // `performance.mark` clones through this module, so the memory limit must apply to it too.
  'ext:deno_web/02_structured_clone.js': {
    structuredClone: (/** @type {unknown} */ value) =>
      lazy.load('web/structured-clone.js').structuredClone(value),
  },
  'ext:isoplug/core/calls.js': calls,
  'ext:isoplug/core/context.js': context,
  'ext:isoplug/core/entry.js': entryModule,
  'ext:isoplug/core/errors.js': errors,
  'ext:isoplug/core/host.js': hostModule,
  'ext:isoplug/core/injected.js': injectedModule,
  'ext:isoplug/core/lazy.js': lazy,
  'ext:isoplug/core/metering.js': metering,
  'ext:isoplug/core/modules.js': modules,
  'ext:isoplug/core/registrations.js': registrations,
  'ext:isoplug/core/schema.js': schema,
  'ext:isoplug/core/shutdown.js': shutdown,
  'ext:isoplug/core/timers.js': timers,
  'ext:isoplug/formats/runtime.js': runtime,
});

defineGlobals();
core.setReportExceptionCallback((/** @type {unknown} */ thrown) => errors.reportUncaught(thrown));
core.setUnhandledPromiseRejectionHandler(
  (/** @type {Promise<unknown>} */ promise, /** @type {unknown} */ reason) => {
    errors.reportUncaught(reason, promise);
    return true;
  },
);

/**
 * The global that `src/isolate/bindings.rs` reads. That populates `host`, and then calls `start`.
 * @type {Record<string, any>}
 */
const engine = {
  ...calls,
  ...modules,
  formatStack: errors.formatStack,
  host,
  /** @param {any} global */
  start(global) {
    meterLateGlobals(global);
    // deno_core needs its globals until the isolate has started.
    for (const name of ['engine', 'Deno', '__bootstrap']) Reflect.deleteProperty(global, name);
  },
};

warmUp(engine.start).then((callbackIds) => {
  callbackIds.forEach(calls.releaseCallback);
  Object.assign(globalThis, { engine });
});
