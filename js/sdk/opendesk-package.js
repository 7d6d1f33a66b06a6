// The `/package` entry point of the OpenDesk SDK, which validates a plugin directory as OpenDesk's installer
// does. It reads files through `node:fs`, so the plugin's grants apply.

import { isRecord } from '../core/host.js';
import { createRequire } from '../core/modules.js';
import { parseOrThrow, toParser } from '../core/schema.js';
import { OPENDESK_PLUGIN_CAPABILITIES, OPENDESK_PLUGIN_PLATFORMS } from './opendesk.js';

export const OPENDESK_PLUGIN_MANIFEST = 'opendesk.plugin.json';

const requireBuiltin = createRequire('');

const NON_BLANK_STRING = { type: 'string', pattern: '\\S' };
const manifestParser = toParser({
  type: 'object',
  required: ['id', 'entry', 'apiVersion', 'capabilities'],
  properties: {
    schemaVersion: { const: 1, default: 1 },
    id: { type: 'string', pattern: '^[a-zA-Z][a-zA-Z0-9._-]*$' },
    entry: NON_BLANK_STRING,
    version: NON_BLANK_STRING,
    apiVersion: { type: 'integer' },
    capabilities: { type: 'array', items: { enum: OPENDESK_PLUGIN_CAPABILITIES } },
    platforms: { type: 'array', items: { enum: OPENDESK_PLUGIN_PLATFORMS } },
  },
});

export const OpenDeskPluginManifestSchema = Object.assign(manifestParser, {
  /** @param {unknown} value */
  parse: (value) => parseOrThrow(manifestParser, value, 'invalid manifest'),
});

export class OpenDeskPluginPackageError extends Error {
  name = 'OpenDeskPluginPackageError';

  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @type {(code: string, message: string) => never} */
const throwPackageError = (code, message) => {
  throw new OpenDeskPluginPackageError(code, message);
};

/** @param {string} path */
const isContainedPath = (path) => !/^([\\/]|[a-z][a-z0-9+.-]*:)|(^|[\\/])\.\.([\\/]|$)/i.test(path);

/** @param {unknown} url An http or https URL, or a path inside the package. */
export function isValidPluginIconUrl(url) {
  if (typeof url !== 'string' || url.trim() === '') return false;
  return /^https?:\/\//i.test(url) ? URL.canParse(url) : isContainedPath(url);
}

/**
 * Returns the JSON object in `file`, or `undefined` if `file` does not exist.
 * @param {string} file
 * @param {string} code The error code if `file` does not contain a JSON object.
 * @returns {any}
 */
function readObject(file, code) {
  try {
    const json = JSON.parse(requireBuiltin('node:fs').readFileSync(file, 'utf8').trim());
    if (isRecord(json)) return json;
  } catch (/** @type {any} */ cause) {
    if (cause.code === 'ENOENT') return undefined;
    if (!(cause instanceof SyntaxError)) throw cause;
  }
  throwPackageError(code, `${file} must hold one JSON object`);
}

/**
 * @param {string} directory
 * @param {boolean} isPackage Whether to validate `directory` as an npm package too.
 */
function validatePlugin(directory, isPackage) {
  const { resolve } = requireBuiltin('node:path');
  const packageJson = readObject(resolve(directory, 'package.json'), 'package_json_invalid');
  if (isPackage && packageJson === undefined)
    throwPackageError('package_json_missing', `${directory} has no package.json`);
  if (
    isPackage &&
    ![packageJson.name, packageJson.version].every((field) => typeof field === 'string' && field.trim())
  ) {
    throwPackageError('package_metadata_invalid', 'package.json needs a name and a version');
  }

  const manifest = readObject(resolve(directory, OPENDESK_PLUGIN_MANIFEST), 'plugin_manifest_invalid');
  const embedded = isRecord(packageJson?.opendesk)
    ? { ...packageJson.opendesk, entry: packageJson.opendesk.plugin }
    : undefined;
  if (!manifest && !embedded)
    throwPackageError('plugin_declaration_missing', `${directory} has no ${OPENDESK_PLUGIN_MANIFEST}`);
  const parsed = manifestParser.safeParse(manifest ?? embedded);
  if (!parsed.success) throwPackageError('plugin_manifest_invalid', parsed.error.issues[0].message);
  const { id, version, apiVersion, capabilities } = parsed.data;
  if (apiVersion !== 1)
    throwPackageError('plugin_api_incompatible', `apiVersion is ${apiVersion}; set it to 1`);

  const entry = resolve(directory, parsed.data.entry);
  if ((embedded?.id ?? id) !== id || resolve(directory, String(embedded?.entry ?? entry)) !== entry) {
    throwPackageError(
      'plugin_manifest_invalid',
      `package.json and ${OPENDESK_PLUGIN_MANIFEST} differ in id or entry`,
    );
  }
  if (!isContainedPath(parsed.data.entry) || !requireBuiltin('node:fs').existsSync(entry)) {
    throwPackageError(
      'plugin_structure_invalid',
      `the entry ${parsed.data.entry} is not a file inside the plugin`,
    );
  }
  return {
    id,
    name: packageJson?.name ?? id,
    version: packageJson?.version ?? version ?? '0.0.0',
    entry,
    apiVersion,
    capabilities,
  };
}

/** @param {string} directory */
export const validateOpenDeskPluginPackage = (directory) => validatePlugin(directory, true);

/** @param {string} directory */
export const validateOpenDeskPluginDirectory = (directory) => validatePlugin(directory, false);
