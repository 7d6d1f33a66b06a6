// The base class of `Request` and `Response`.

import { core } from 'ext:core/mod.js';
import { load } from '../../core/lazy.js';
import { Content } from './content.js';
import { defineInterface } from './interface.js';

/** @typedef {import('./headers.js').Headers} Headers */

/** @type {(message: Body) => Content | null} */
export let getContent;

export class Body {
  #headers;
  #content;

  /**
   * @param {Headers} headers
   * @param {Content | null} content
   */
  constructor(headers, content) {
    this.#headers = headers;
    this.#content = content;
  }

  get headers() {
    return this.#headers;
  }

  get body() {
    return this.#content?.stream ?? null;
  }

  get bodyUsed() {
    return this.#content?.isUsed ?? false;
  }

  async bytes() {
    return this.#collect();
  }

  async arrayBuffer() {
    return (await this.#collect()).buffer;
  }

  /** @returns {Promise<string>} */
  async text() {
    return core.decode(await this.#collect());
  }

  async json() {
    return JSON.parse(core.decode(await this.#collect()));
  }

  async blob() {
    const type = this.#headers.get('content-type')?.replace(/; +/g, ';');
    return new Blob([await this.#collect()], { type });
  }

  async formData() {
    const type = this.#headers.get('content-type') ?? '';
    return load('web/fetch/multipart.js').decodeForm(await this.#collect(), type);
  }

  #collect() {
    return this.#content?.collect() ?? new Uint8Array();
  }

  static {
    getContent = (message) => message.#content;
  }
}

defineInterface(Body, () => ({}));

/**
 * Converts `body` to a `Content`, and sets the content type in `headers` unless it is already set.
 * @param {unknown} body
 * @param {Headers} headers
 */
export function extractBody(body, headers) {
  if (body === undefined || body === null) return null;
  const [content, type] = Content.from(body);
  if (type && !headers.has('content-type')) headers.set('content-type', type);
  return content;
}
