// One interface for the two kinds of schema that plugins write: Zod 4 and JSON Schema.

import { parseContext } from './calls.js';
import { EngineError, host, isRecord, toJson } from './host.js';

/**
 * @typedef {{path: PropertyKey[], message: string}} Issue
 * @typedef {{success: true, data: any} | {success: false, error: {issues: Issue[]}}} Parsed
 * @typedef {{safeParse(value: unknown): Parsed}} Parser
 */

const DECIMAL_PATTERN = /^\s*[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?\s*$/i;
const INTEGER_PATTERN = /^\s*[+-]?\d+\s*$/;

/** Keywords whose values are data, not schemas. */
const DATA_KEYWORDS = new Set(['const', 'default', 'enum', 'examples']);

/**
 * Limits each integer in `schema` to the range that a double holds exactly, as Zod does.
 * @param {any} schema
 * @param {boolean} [hasNames] Whether its keys are the names of properties, and not keywords.
 */
function boundIntegers(schema, hasNames = false) {
  if (typeof schema !== 'object' || schema === null) return schema;
  for (const [key, child] of Object.entries(schema)) {
    if (hasNames || !DATA_KEYWORDS.has(key)) boundIntegers(child, !hasNames && key === 'properties');
  }
  const types = [schema.type].flat();
  if (!hasNames && types.includes('integer') && !types.includes('number')) {
    schema.minimum = Math.max(schema.minimum ?? -Infinity, Number.MIN_SAFE_INTEGER);
    schema.maximum = Math.min(schema.maximum ?? Infinity, Number.MAX_SAFE_INTEGER);
  }
  return schema;
}

/**
 * Throws if `schema` contains a validator object or a function, whose internals would otherwise be sent to
 * the model.
 * @param {any} schema
 * @param {string} path
 */
function rejectValidators(schema, path) {
  const isObject = typeof schema === 'object' && schema !== null;
  if (
    typeof schema === 'function' ||
    (isObject && (typeof schema.safeParse === 'function' || '~run' in schema))
  ) {
    const hint = 'write all of it as JSON Schema, or all of it with z.object()';
    throw new TypeError(`${path || 'the schema'} is a validator or a function, not JSON Schema; ${hint}`);
  }
  if (!isObject) return;
  for (const key of Object.keys(schema)) rejectValidators(schema[key], path ? `${path}.${key}` : key);
}

/** A JSON Schema with the two Zod methods that plugins use: `toJSONSchema` and `safeParse`. */
export class JsonSchema {
  #json;
  /** @type {string | undefined} The schema with bounded integers, against which values are validated. */
  #boundedJson;
  /**
   * @type {[key: string, json: string][] | undefined} Stored as JSON, so that each parsed value gets its own
   *   copy.
   */
  #defaults;

  /** @param {string} json */
  constructor(json) {
    this.#json = json;
  }

  /** @returns {Record<string, any>} */
  toJSONSchema() {
    return JSON.parse(this.#json);
  }

  /**
   * Applies top-level defaults to `value`, as Zod does, and validates the result.
   * @param {unknown} value
   * @returns {Parsed}
   */
  safeParse(value) {
    const defaults = (this.#defaults ??= this.#json.includes('"default"') ? this.#findDefaults() : []);
    if (defaults.length > 0 && isRecord(value)) {
      const input = value;
      const missing = defaults.filter(([key]) => input[key] === undefined);
      value = { ...input, ...Object.fromEntries(missing.map(([key, json]) => [key, JSON.parse(json)])) };
    }
    this.#boundedJson ??= this.#json.includes('"integer"')
      ? JSON.stringify(boundIntegers(this.toJSONSchema()))
      : this.#json;
    const message = host.checkSchema(this.#boundedJson, toJson(value) ?? 'null');
    if (message === undefined) return { success: true, data: value };
    return { success: false, error: { issues: [{ path: [], message }] } };
  }

  /** @returns {[key: string, json: string][]} */
  #findDefaults() {
    const fields = Object.entries(this.toJSONSchema().properties ?? {});
    // A default of `null` often only marks a field as optional, and violates the field's type.
    const fieldsWithDefault = fields.filter(([, field]) => field?.default != null);
    return fieldsWithDefault.map(([key, field]) => [key, JSON.stringify(field.default)]);
  }
}

/**
 * @param {any} schema
 * @returns {Parser & {toJSONSchema?: Function}}
 */
export function toParser(schema) {
  if (typeof schema?.safeParse === 'function') return schema;
  if (!isRecord(schema)) throw new TypeError('the schema must be a Zod schema or a JSON Schema object');
  rejectValidators(schema, '');
  const json = toJson(schema) ?? '';
  host.checkSchema(json);
  return new JsonSchema(json);
}

/**
 * @param {Parser} parser
 * @param {unknown} value
 * @param {string} messagePrefix The start of the error message if `value` is invalid.
 */
export function parseOrThrow(parser, value, messagePrefix) {
  const parsed = parser.safeParse(value);
  if (parsed.success) return parsed.data;
  const messages = parsed.error.issues
    .slice(0, 5)
    .map(({ path, message }) => (path.length > 0 ? `${path.join('.')}: ${message}` : message));
  throw new EngineError('invalid_input', `${messagePrefix}: ${messages.join('; ')}`);
}

/** The arguments of a tool. */
export class Parameters {
  #parser;
  /** @type {[key: string, type: string][]} */
  #scalars = [];

  /** @param {unknown} schema */
  constructor(schema) {
    this.#parser = toParser(schema);
    if (typeof this.#parser.toJSONSchema !== 'function') {
      throw new TypeError('the schema has no toJSONSchema(); use Zod 4.2 or later, or JSON Schema');
    }
    // The model writes the input, in which a field with a default is optional.
    this.json = this.#parser.toJSONSchema({ io: 'input' });
    if (this.json?.type !== 'object') throw new TypeError('the schema must describe an object');
    for (const [key, field] of Object.entries(this.json.properties ?? {})) {
      const types = [field?.anyOf ?? field].flat().flatMap((choice) => choice?.type);
      const [type, ...otherTypes] = types.filter((candidate) => candidate !== 'null');
      const isScalar = type === 'boolean' || type === 'number' || type === 'integer';
      if (isScalar && otherTypes.length === 0) this.#scalars.push([key, type]);
    }
  }

  /**
   * Parses `args` with the schema that a hook has substituted in `context`, or else with this one.
   * @param {unknown} args
   * @param {string} context
   * @returns {any}
   */
  parseFor(args, context) {
    const { parameters: replacementSchema, extraParameters } = parseContext(context);
    for (const json of extraParameters ?? []) {
      new Parameters(new JsonSchema(json)).parse({ .../** @type {object} */ (args) });
    }
    return (replacementSchema ? new Parameters(new JsonSchema(replacementSchema)) : this).parse(args);
  }

  /** @param {any} args */
  parse(args) {
    // Models often quote numbers and booleans.
    for (const [key, type] of this.#scalars) {
      const text = args?.[key];
      if (typeof text !== 'string') continue;
      if (type === 'boolean') {
        if (text === 'true' || text === 'false') args[key] = text === 'true';
      } else if (DECIMAL_PATTERN.test(text) && Number.isFinite(Number(text))) {
        args[key] = Number(text);
        if (INTEGER_PATTERN.test(text) && !Number.isSafeInteger(args[key])) {
          const message = 'JavaScript would round this integer; the plugin must take it as a string';
          throw new EngineError('invalid_input', `invalid arguments: ${key}: ${message}`);
        }
      }
    }
    return parseOrThrow(this.#parser, args, 'invalid arguments');
  }
}
