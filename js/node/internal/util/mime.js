// `util.MIMEType` and `util.MIMEParams`, over deno_web's parser.

import { parseMimeType } from 'ext:deno_web/01_mimesniff.js';
import { createNodeError } from '../errors.js';

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const QUOTABLE = /^[\t -~\x80-\xff]*$/;

/** @param {string} part @param {string} text */
function createSyntaxError(part, text) {
  return createNodeError(
    TypeError,
    'ERR_INVALID_MIME_SYNTAX',
    `The MIME syntax for a ${part} in "${text}" is invalid`,
  );
}

/** @param {unknown} value @param {string} part */
function checkSyntax(value, part, syntax = TOKEN) {
  if (!syntax.test(`${value}`)) throw createSyntaxError(part, `${value}`);
  return `${value}`;
}

export class MIMEParams {
  /** @type {Map<string, string>} */
  #values = new Map();

  /** @param {string} name */
  get(name) {
    return this.#values.get(name) ?? null;
  }

  /** @param {string} name */
  has(name) {
    return this.#values.has(name);
  }

  /** @param {string} name @param {string} value */
  set(name, value) {
    this.#values.set(checkSyntax(name, 'parameter name'), checkSyntax(value, 'parameter value', QUOTABLE));
  }

  /** @param {string} name */
  delete(name) {
    this.#values.delete(name);
  }

  entries() {
    return this.#values.entries();
  }

  keys() {
    return this.#values.keys();
  }

  values() {
    return this.#values.values();
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  toString() {
    const quoteIfNeeded = (/** @type {string} */ value) =>
      TOKEN.test(value) ? value : `"${value.replace(/["\\]/g, '\\$&')}"`;
    return Array.from(this, ([name, value]) => `${name}=${quoteIfNeeded(value)}`).join(';');
  }

  toJSON() {
    return this.toString();
  }
}

export class MIMEType {
  #type;
  #subtype;
  #params = new MIMEParams();

  /** @param {unknown} input */
  constructor(input) {
    const parsed = parseMimeType(`${input}`);
    if (parsed === null) throw createSyntaxError('type', `${input}`);
    this.#type = String(parsed.type);
    this.#subtype = String(parsed.subtype);
    for (const [name, value] of parsed.parameters) this.#params.set(name, value);
  }

  get type() {
    return this.#type;
  }

  set type(value) {
    this.#type = checkSyntax(value, 'type').toLowerCase();
  }

  get subtype() {
    return this.#subtype;
  }

  set subtype(value) {
    this.#subtype = checkSyntax(value, 'subtype').toLowerCase();
  }

  get essence() {
    return `${this.#type}/${this.#subtype}`;
  }

  get params() {
    return this.#params;
  }

  toString() {
    return [this.essence, this.#params.toString()].filter(Boolean).join(';');
  }

  toJSON() {
    return this.toString();
  }
}
