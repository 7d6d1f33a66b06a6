import { core } from 'ext:core/mod.js';
import { URL } from '../url.js';
import { Body, getContent, extractBody } from './body.js';
import { Headers, copyHeaders, createFrozenHeaders } from './headers.js';
import { defineInterface, toDictionary } from './interface.js';

/**
 * @typedef {{type: string, status: number, statusText: string, url: string, redirected: boolean}} Metadata
 */

export const NULL_BODY_STATUSES = [101, 103, 204, 205, 304];

const DEFAULT_METADATA = { type: 'default', status: 200, statusText: '', url: '', redirected: false };

/** Passes already validated parts to the `Response` constructor. */
export class ResponseParts {
  /**
   * @param {Partial<Metadata>} metadata
   * @param {Headers} headers
   * @param {import('./content.js').Content | null} content
   */
  constructor(metadata, headers, content) {
    this.metadata = { ...DEFAULT_METADATA, ...metadata };
    this.headers = headers;
    this.content = content;
  }
}

export class Response extends Body {
  #metadata;

  /**
   * @param {unknown} [body]
   * @param {unknown} [init]
   */
  constructor(body = null, init = undefined) {
    const { metadata, headers, content } =
      body instanceof ResponseParts ? body : parseResponseInit(body, toDictionary(init));
    super(headers, content);
    this.#metadata = metadata;
  }

  static error() {
    return new Response(new ResponseParts({ type: 'error', status: 0 }, createFrozenHeaders([]), null));
  }

  /**
   * @param {unknown} url
   * @param {number} [status]
   */
  static redirect(url, status = 302) {
    const headers = createFrozenHeaders([['location', new URL(url).href]]);
    if (![301, 302, 303, 307, 308].includes(+status)) throw new RangeError(`${status} is not a redirect`);
    return new Response(new ResponseParts({ status: +status }, headers, null));
  }

  /**
   * @param {unknown} data
   * @param {unknown} [init]
   */
  static json(data, init = undefined) {
    const json = JSON.stringify(data);
    if (json === undefined) throw new TypeError('the value cannot be written as JSON');
    const response = new Response(core.encode(json), init);
    if (!response.headers.has('content-type')) response.headers.set('content-type', 'application/json');
    return response;
  }

  get type() {
    return this.#metadata.type;
  }

  get url() {
    return this.#metadata.url;
  }

  get redirected() {
    return this.#metadata.redirected;
  }

  get status() {
    return this.#metadata.status;
  }

  get ok() {
    return this.#metadata.status >= 200 && this.#metadata.status < 300;
  }

  get statusText() {
    return this.#metadata.statusText;
  }

  clone() {
    return new Response(
      new ResponseParts(this.#metadata, copyHeaders(this.headers), getContent(this)?.clone() ?? null),
    );
  }
}

defineInterface(Response, ({ status, statusText, headers, bodyUsed, ok, redirected, url }) => {
  return { status, statusText, headers, bodyUsed, ok, redirected, url };
});

/**
 * @param {unknown} body
 * @param {Record<string, any>} init
 */
function parseResponseInit(body, { status = 200, statusText = '', headers: headersInit }) {
  const metadata = { status: Math.trunc(status), statusText: `${statusText}` };
  if (!(metadata.status >= 200 && metadata.status < 600))
    throw new RangeError('status must be from 200 to 599');
  if (/[^\t -~\x80-\xff]/.test(metadata.statusText))
    throw new TypeError('statusText must be one line of Latin-1');
  if (body !== null && NULL_BODY_STATUSES.includes(metadata.status)) {
    throw new TypeError(`a response with the status ${metadata.status} cannot have a body`);
  }
  const headers = new Headers(headersInit);
  return new ResponseParts(metadata, headers, extractBody(body, headers));
}
