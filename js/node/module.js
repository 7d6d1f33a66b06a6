// `node:module`, without the hooks into Node's own loader.

import { host } from '../core/host.js';
import { load } from '../core/lazy.js';
import { createRequire as requireFrom } from '../core/modules.js';
import { createArgValueError } from './internal/errors.js';

const builtinModules = Object.freeze(host.builtinExports().sort());

/** @param {unknown} name */
function isBuiltin(name) {
  return (
    typeof name === 'string' &&
    [name, name.replace(/^node:(?!node:)/, '')].some((n) => builtinModules.includes(n))
  );
}

/** @param {string | URL} filename */
function createRequire(filename) {
  const name = String(filename);
  if (host.getModulePath(name) === undefined) {
    throw createArgValueError(
      'filename',
      filename,
      'must be a file URL object, file URL string, or absolute path string',
    );
  }
  return requireFrom(/[\\/]$/.test(name) ? `${name}index.js` : name);
}

/**
 * Returns the `node_modules` directories that a file in `directory` searches for packages.
 * @param {string} directory
 * @returns {string[]}
 */
function nodeModulePaths(directory) {
  const { basename, dirname, resolve } = load('node/path.js').default;
  const absolute = resolve(directory);
  const ancestorPaths = dirname(absolute) === absolute ? [] : nodeModulePaths(dirname(absolute));
  return basename(absolute) === 'node_modules'
    ? ancestorPaths
    : [resolve(absolute, 'node_modules'), ...ancestorPaths];
}

/** `require.resolve.paths`. @param {string} specifier @param {string} referrer */
export function getLookupPaths(specifier, referrer) {
  if (isBuiltin(specifier)) return null;
  const directory = host.getModulePath(referrer)?.[1] ?? process.cwd();
  return specifier.startsWith('.') ? [directory] : nodeModulePaths(directory);
}

/** @type {(request: string, parent?: {filename?: string}, isMain?: boolean, options?: object) => string} */
const resolveFilename = (request, parent, _isMain, options) =>
  createRequire(parent?.filename ?? `${process.cwd()}/`).resolve(request, options);

/** @param {string | URL} specifier @param {string | URL} [base] @returns {string | undefined} */
function findPackageJSON(specifier, base) {
  const { dirname, join } = load('node/path.js').default;
  const name = String(specifier);
  const from = host.getModulePath(String(base ?? specifier))?.[1] ?? process.cwd();
  const file = host.getModulePath(name)?.[0] ?? (name.startsWith('.') ? join(from, name) : undefined);
  const directories =
    file === undefined
      ? nodeModulePaths(from).map((modules) => join(modules, ...name.split('/', name[0] === '@' ? 2 : 1)))
      : [file, ...nodeModulePaths(dirname(file)).map(dirname)];
  return directories
    .map((directory) => join(directory, 'package.json'))
    .find(load('node/fs.js').default.existsSync);
}

const compileCacheStatus = { FAILED: 0, ENABLED: 1, ALREADY_ENABLED: 2, DISABLED: 3 };

class Module {
  static Module = Module;
  static builtinModules = builtinModules;
  static isBuiltin = isBuiltin;
  static createRequire = createRequire;
  static findPackageJSON = findPackageJSON;
  static findSourceMap = () => undefined;
  // The engine has its own code cache, which plugins cannot access.
  static constants = { compileCacheStatus };
  static enableCompileCache = () => ({ status: compileCacheStatus.DISABLED });
  static getCompileCacheDir = () => undefined;
  static flushCompileCache = () => {};
  /** @type {string[]} */
  static globalPaths = [];
  // Undocumented, but packages use them to resolve a specifier from another directory.
  static _nodeModulePaths = nodeModulePaths;
  static _resolveFilename = resolveFilename;
  static _cache = requireFrom('').cache;

  exports = {};
  loaded = false;
  /** @type {string | null} */
  filename = null;
  /** @type {Module[]} */
  children = [];

  /** @param {string} [id] @param {Module} [parent] */
  constructor(id = '', parent = undefined) {
    this.id = id;
    this.parent = parent;
  }

  /** @param {string} id */
  require(id) {
    return createRequire(this.filename ?? `${process.cwd()}/`)(id);
  }

  /**
   * Undocumented, but packages call it to load a module from a string.
   * @param {string} code
   * @param {string} filename
   */
  _compile(code, filename) {
    const { dirname, resolve } = load('node/path.js').default;
    const run = new Function(
      'exports',
      'require',
      'module',
      '__filename',
      '__dirname',
      code.replace(/^#!/, '//'),
    );
    const require = requireFrom(resolve(filename || 'index.js'), this);
    return run.call(this.exports, this.exports, require, this, filename, dirname(filename));
  }
}

export default Module;
