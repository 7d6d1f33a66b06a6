// `util.parseArgs`: splits the arguments into tokens, then checks and stores each.

import { createArgTypeError, createArgValueError, createNodeError } from '../errors.js';
import { validateArray, validateBoolean, validateObject, validateString } from '../validate.js';

/** @typedef {{ type: 'string' | 'boolean', short?: string, multiple?: boolean, default?: unknown }} Option */
/**
 * @typedef {{ kind: string, index: number, name?: string, rawName?: string, value?: string, inlineValue?:
 *   boolean }} Token
 */

/** @param {string} name @param {Option} option */
function validateOption(name, option) {
  const path = `options.${name}`;
  validateObject(option, path);
  const { type, short, multiple } = option;
  if (type !== 'string' && type !== 'boolean')
    throw createArgTypeError(`${path}.type`, "('string|boolean')", type);
  if (short !== undefined) {
    validateString(short, `${path}.short`);
    if (short.length !== 1) throw createArgValueError(`${path}.short`, short, 'must be a single character');
  }
  if (multiple !== undefined) validateBoolean(multiple, `${path}.multiple`);
  if (option.default === undefined) return;
  /** @type {(value: unknown, name: string) => void} */
  const validate = type === 'string' ? validateString : validateBoolean;
  if (!multiple) return validate(option.default, `${path}.default`);
  validateArray(option.default, `${path}.default`);
  for (const [index, item] of option.default.entries()) validate(item, `${path}.default[${index}]`);
}

/** @param {string[]} args @param {Map<string, Option>} options @returns {Generator<Token>} */
function* tokenize(args, options) {
  let index = 0;
  /**
   * A string option without an `attached` value consumes the next argument.
   * @param {string} name
   * @param {string} rawName
   * @param {string} [attached]
   */
  const option = (name, rawName, attached) => {
    const token = { kind: 'option', name, rawName, index };
    if (attached !== undefined) return { ...token, value: attached, inlineValue: true };
    if (options.get(name)?.type === 'string' && index + 1 < args.length)
      return { ...token, value: args[++index], inlineValue: false };
    return { ...token, value: undefined, inlineValue: undefined };
  };

  for (let ended = false; index < args.length; index++) {
    const arg = args[index];
    if (ended || arg.length < 2 || arg[0] !== '-') yield { kind: 'positional', index, value: arg };
    else if (arg === '--') {
      ended = true;
      yield { kind: 'option-terminator', index };
    } else if (arg[1] === '-') {
      const equals = arg.indexOf('=', 3);
      const rawName = equals === -1 ? arg : arg.slice(0, equals);
      yield option(rawName.slice(2), rawName, equals === -1 ? undefined : arg.slice(equals + 1));
    } else {
      for (let index = 1; index < arg.length; index++) {
        const name = options.entries().find(([, { short }]) => short === arg[index])?.[0] ?? arg[index];
        const attached = options.get(name)?.type === 'string' ? arg.slice(index + 1) : '';
        yield option(name, `-${arg[index]}`, attached || undefined);
        if (attached) break;
      }
    }
  }
}

/**
 * @param {Token} token
 * @param {string} name
 * @param {Option | undefined} option
 * @param {boolean} allowPositionals
 */
function checkUsage({ rawName = '', value, inlineValue }, name, option, allowPositionals) {
  if (!option) {
    const hint = `. To specify a positional argument starting with a '-', place it at the end of the command after '--', as in '-- ${JSON.stringify(rawName)}`;
    throw createNodeError(
      TypeError,
      'ERR_PARSE_ARGS_UNKNOWN_OPTION',
      `Unknown option '${rawName}'${allowPositionals ? hint : ''}`,
    );
  }
  const createValueError = (/** @type {string} */ message) =>
    createNodeError(TypeError, 'ERR_PARSE_ARGS_INVALID_OPTION_VALUE', message);
  const optionLabel = `${option.short ? `-${option.short}, ` : ''}--${name}`;
  if (option.type === 'string' && value === undefined)
    throw createValueError(`Option '${optionLabel} <value>' argument missing`);
  if (option.type === 'boolean' && value !== undefined)
    throw createValueError(`Option '${optionLabel}' does not take an argument`);
  if (inlineValue === false && /^-./s.test(String(value))) {
    throw createValueError(
      `Option '${rawName}' argument is ambiguous. For a value that starts with a dash, write '--${name}=${value}'.`,
    );
  }
}

/**
 * @param {{ args?: string[], options?: Record<string, Option>, strict?: boolean, tokens?: boolean,
 *   allowPositionals?: boolean, allowNegative?: boolean }} [config]
 */
export function parseArgs(config = {}) {
  const { args = process.argv.slice(2), strict = true, tokens: withTokens = false } = config;
  const { allowPositionals = !strict, allowNegative = false } = config;
  validateArray(args, 'args');
  for (const [name, flag] of Object.entries({ strict, allowPositionals, tokens: withTokens, allowNegative }))
    validateBoolean(flag, name);
  validateObject(config.options ?? {}, 'options');
  const options = new Map(Object.entries(config.options ?? {}));
  for (const [name, option] of options) validateOption(name, option);

  const tokens = [...tokenize(args, options)];
  const values = Object.create(null);
  const positionals = [];
  for (const token of tokens) {
    if (token.kind === 'positional') {
      if (!allowPositionals) {
        const message = `Unexpected argument '${token.value}'. This command does not take positional arguments`;
        throw createNodeError(TypeError, 'ERR_PARSE_ARGS_UNEXPECTED_POSITIONAL', message);
      }
      positionals.push(token.value);
    }
    if (token.name === undefined) continue;
    const negated = allowNegative && token.name.startsWith('no-') && token.value === undefined;
    const name = negated ? token.name.slice(3) : token.name;
    const option = options.get(name);
    const usable = negated && option?.type !== 'boolean' ? options.get(token.name) : option;
    if (strict) checkUsage(token, name, usable, allowPositionals);
    token.name = name;
    if (name === '__proto__') continue;
    if (option?.multiple) (values[name] ??= []).push(token.value ?? !negated);
    else values[name] = token.value ?? !negated;
  }
  for (const [name, option] of options) {
    if (option.default !== undefined && name !== '__proto__') values[name] ??= option.default;
  }
  return withTokens ? { values, positionals, tokens } : { values, positionals };
}
