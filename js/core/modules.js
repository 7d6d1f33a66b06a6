// `require`, `import()` and `import.meta`. Rust resolves, checks, reads and compiles.

import { host } from './host.js';
import { injected } from './injected.js';
import { defineLazily, importSync } from './lazy.js';

/** @type {Record<string, any>} CommonJS modules by path, as in Node's `require.cache`. */
const cache = { __proto__: null };

/** @type {Record<string, any>} */
const builtins = { __proto__: null };

/** @type {Record<string, object>} Internal modules that are in the snapshot, by URL. */
export const snapshotModules = {};

/**
 * @param {string} url
 * @param {string} name
 */
function createUnsupportedStub(url, name) {
  // Not an arrow function, so that a module with a class that extends it still loads.
  return function () {
    const message = `${name} of ${url} is not supported in an isoplug plugin`;
    throw Object.assign(new Error(message), { code: 'ERR_NOT_SUPPORTED' });
  };
}

/**
 * Returns the exports of the `node:` module `url`. Unimplemented exports are stubs that throw when called.
 * @param {string} url
 * @returns {any}
 */
function requireBuiltin(url) {
  if (url in builtins) return builtins[url];
  const exports = injected.loadNodeModule(url === 'node:sys' ? 'util' : url.slice('node:'.length)) ?? {};
  // Packages use the fields of `process` for feature detection, so it gets no stubs.
  if (url !== 'node:process') {
    for (const name of host.builtinExports(url)) {
      if (name in exports) continue;
      const createValue = () =>
        name === 'promises' ? requireBuiltin(`${url}/promises`) : createUnsupportedStub(url, name);
      defineLazily(exports, name, createValue, true);
    }
  }
  return (builtins[url] = exports);
}

/**
 * Returns the value of `require` for the ES module at `url`.
 * @param {string} url
 */
function requireEsModule(url) {
  const namespace = importSync(url);
  if ('module.exports' in namespace) return namespace['module.exports'];
  // Transpiled CommonJS uses `__esModule` to find the default export.
  if (!('default' in namespace) || '__esModule' in namespace) return namespace;
  const exports = { __proto__: null, __esModule: true };
  for (const name of Object.keys(namespace)) {
    Object.defineProperty(exports, name, { get: () => namespace[name], enumerable: true });
  }
  return exports;
}

/**
 * @param {string} url
 * @param {any} [parent]
 */
function requireUrl(url, parent) {
  if (url.startsWith('node:')) return requireBuiltin(url);
  const paths = host.getModulePath(url);
  if (paths === undefined) return requireEsModule(url);
  const [filename, path] = paths;
  if (filename in cache) return cache[filename].exports;
  const code = host.compileCommonJs(filename);
  if (code === undefined) return requireEsModule(url);

  /** @type {Record<string, any>} */
  const module = {
    id: filename,
    filename,
    path,
    exports: {},
    loaded: false,
    parent,
    children: [],
    paths: [],
  };
  module.require = createRequire(filename, module);
  cache[filename] = module;
  parent?.children.push(module);
  try {
    if (typeof code === 'string') module.exports = parseJsonModule(code, filename);
    else code.call(module.exports, module.exports, module.require, module, filename, path);
    module.loaded = true;
  } finally {
    if (!module.loaded) delete cache[filename];
  }
  return module.exports;
}

/**
 * @param {string} text
 * @param {string} filename
 */
function parseJsonModule(text, filename) {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new SyntaxError(`${filename}: ${/** @type {Error} */ (cause).message}`, { cause });
  }
}

/**
 * @param {string} referrer A path or a `file:` URL.
 * @param {any} [module]
 */
export function createRequire(referrer, module) {
  /** @param {string} specifier */
  const require = (specifier) => requireUrl(host.resolve(specifier, referrer, 'require'), module);
  /** @param {string} specifier @param {{paths?: string[]}} [options] @returns {string} */
  const resolve = (specifier, options) => {
    const [firstPath, ...otherPaths] = options?.paths ?? [];
    try {
      const from =
        firstPath === undefined ? referrer : `${injected.loadNodeModule('path').resolve(firstPath)}/index.js`;
      return host.getModulePath(host.resolve(specifier, from, 'require'))?.[0] ?? specifier;
    } catch (/** @type {any} */ error) {
      if (error.code !== 'MODULE_NOT_FOUND' || otherPaths.length === 0) throw error;
      return resolve(specifier, { paths: otherPaths });
    }
  };
  /** @param {string} specifier */
  resolve.paths = (specifier) => injected.getLookupPaths(specifier, referrer);
  return Object.assign(require, { resolve, cache, extensions: {}, main: undefined });
}

/**
 * @param {string} specifier
 * @param {unknown} referrer
 */
export async function importModule(specifier, referrer) {
  // The imported module may import `referrer`, so let `referrer` finish its evaluation first.
  await undefined;
  const url = host.resolve(specifier, typeof referrer === 'string' ? referrer : '', 'import');
  const [evaluated, namespace] = host.evaluate(url, false);
  await evaluated;
  return namespace;
}

/**
 * @param {object} meta
 * @param {string} url
 */
export function initializeMeta(meta, url) {
  const [filename, dirname] = host.getModulePath(url) ?? [];
  /** @param {string} specifier */
  const resolve = (specifier) =>
    /^\.{0,2}\//.test(specifier)
      ? new URL(specifier, url).href
      : host.resolve(`${specifier}`, url, 'import.meta');
  Object.assign(meta, { dirname, filename, main: false, resolve, url });
}

/** @param {string} url */
export function residentExports(url) {
  if (!Object.hasOwn(snapshotModules, url)) throw new Error(`the engine has no module ${url}`);
  return Object.keys(snapshotModules[url]);
}

/**
 * Returns the values of the exports `names` of a CommonJS, JSON or built-in module, for an ES module that
 * imports it.
 * @param {string} url
 * @param {string[]} names
 */
export function exportValues(url, names) {
  /** @type {any} */
  const exports = url.startsWith('ext:') ? snapshotModules[url] : requireUrl(url);
  return names.map((name) => {
    if (name === 'default') return exports;
    try {
      return exports[name];
    } catch {
      // As in Node, a getter that throws leaves its name undefined.
      return undefined;
    }
  });
}
