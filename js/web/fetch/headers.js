import { TOKEN, defineInterface, defineIterable, requireArguments } from './interface.js';

// oxlint-disable-next-line no-control-regex -- NUL is one of the bytes that a value may not hold
const INVALID_VALUE_PATTERN = /[\0\r\n\u0100-\uffff]/;
const HTTP_WHITESPACE = '\t\n\r ';

/**
 * @type {(headers: Headers) => [string, string][]} Returns the sorted pairs, with each name once except for
 *   `set-cookie`.
 */
export let getHeaderPairs;

/** @type {(pairs: [string, string][]) => Headers} Creates immutable headers, for a received response. */
export let createFrozenHeaders;

/** @type {(headers: Headers) => Headers} */
export let copyHeaders;

export class Headers {
  /** @type {Map<string, string[]>} */
  #values = new Map();
  /** @type {[string, string][] | undefined} */
  #pairs;
  #frozen = false;

  /** @param {any} [init] */
  constructor(init = undefined) {
    if (init === undefined) return;
    if (Object(init) !== init) throw new TypeError('headers must be an object or a list of pairs');
    for (const pair of init[Symbol.iterator] === undefined ? Object.entries(init) : init) {
      const parts = Object(pair) === pair ? [...pair] : [];
      if (parts.length !== 2) throw new TypeError('each header must be a pair of a name and a value');
      this.#add(toName(parts[0]), toValue(parts[1]));
    }
  }

  /** @param {string} name @param {string} value */
  append(name, value) {
    requireArguments('Headers.append', arguments.length, 2);
    this.#add(toName(name), toValue(value));
  }

  /** @param {string} name @param {string} value */
  set(name, value) {
    requireArguments('Headers.set', arguments.length, 2);
    this.#getMutableValues().set(toName(name), [toValue(value)]);
  }

  /** @param {string} name */
  delete(name) {
    this.#getMutableValues().delete(toName(name));
  }

  /** @param {string} name */
  get(name) {
    const key = toName(name);
    return this.#values.get(key)?.join(key === 'cookie' ? '; ' : ', ') ?? null;
  }

  /** @param {string} name */
  has(name) {
    return this.#values.has(toName(name));
  }

  getSetCookie() {
    return [...(this.#values.get('set-cookie') ?? [])];
  }

  /** @param {string} name @param {string} value */
  #add(name, value) {
    const values = this.#getMutableValues();
    if (!values.get(name)?.push(value)) values.set(name, [value]);
  }

  #getMutableValues() {
    if (this.#frozen) throw new TypeError('these headers are immutable');
    this.#pairs = undefined;
    return this.#values;
  }

  static {
    getHeaderPairs = (headers) =>
      (headers.#pairs ??= [...headers.#values.keys()].sort().flatMap((name) => {
        const values = name === 'set-cookie' ? headers.getSetCookie() : [headers.get(name)];
        return values.map((value) => /** @type {[string, string]} */ ([name, value]));
      }));
    createFrozenHeaders = (pairs) => {
      const headers = new Headers();
      for (const [name, value] of pairs) headers.#add(name, value);
      headers.#frozen = true;
      return headers;
    };
    copyHeaders = (headers) => (headers.#frozen ? headers : new Headers(getHeaderPairs(headers)));
  }
}

defineIterable(Headers, getHeaderPairs);
defineInterface(Headers, (headers) => Object.fromEntries(headers));

/** @param {unknown} input */
function toName(input) {
  const name = `${input}`;
  if (!TOKEN.test(name)) throw new TypeError(`${JSON.stringify(name)} is an invalid header name`);
  return name.toLowerCase();
}

/** @param {unknown} input */
function toValue(input) {
  const text = `${input}`;
  let start = 0;
  let end = text.length;
  while (start < end && HTTP_WHITESPACE.includes(text[start])) start++;
  while (start < end && HTTP_WHITESPACE.includes(text[end - 1])) end--;
  const value = text.slice(start, end);
  if (INVALID_VALUE_PATTERN.test(value))
    throw new TypeError("a header's value must be one line of Latin-1 text");
  return value;
}
