/**
 * The engine's ops. The snapshot cannot contain them, so each isolate assigns them at start-up. An object
 * with no prototype is a hash table, where adding properties is faster than with a hidden class.
 * @type {Host}
 */
export const host = Object.create(null);

/** An error that the engine raises. Its `kind` is reported to the caller. */
export class EngineError extends Error {
  /**
   * @param {string} kind A code of the line protocol, such as `invalid_input`.
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

const { stringify } = JSON;

/**
 * Serializes `value` as JSON that Rust can parse: a lone surrogate becomes U+FFFD.
 * @param {unknown} value
 * @returns {string | undefined}
 */
export function toJson(value) {
  const json = stringify(value);
  if (json === undefined || !json.includes('\\ud')) return json;
  return json.replace(/\\(?:ud[89a-f]..|.)/g, (escape) => (escape.length > 2 ? '\ufffd' : escape));
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export function isRecord(value) {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/**
 * Returns whether `result` has content, but none of it in the expected `fields`.
 * @param {Record<string, unknown>} result
 * @param {string[]} fields
 */
export function hasUnexpectedShape(result, fields) {
  if (fields.some((field) => result[field] != null)) return false;
  const isPlain = Object.prototype.toString.call(result) === '[object Object]';
  return !isPlain || Object.keys(result).some((key) => !fields.includes(key) && result[key] !== undefined);
}

/** @param {unknown} value */
export function isNonBlankString(value) {
  return typeof value === 'string' && value.trim() !== '';
}
