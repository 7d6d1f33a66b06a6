import { load } from '../core/lazy.js';
import { getContent } from './fetch/body.js';
import { Content } from './fetch/content.js';
import { Exchange, createFetchError } from './fetch/exchange.js';
import { createFrozenHeaders, getHeaderPairs } from './fetch/headers.js';
import { Request, getRequestSettings } from './fetch/request.js';
import { NULL_BODY_STATUSES, ResponseParts, Response } from './fetch/response.js';

export { FormData } from './fetch/form-data.js';
export { Headers } from './fetch/headers.js';
export { Request, Response };

/**
 * @param {unknown} input
 * @param {unknown} [init]
 */
export async function fetch(input, init = undefined) {
  const request = new Request(input, init);
  const settings = getRequestSettings(request);
  const content = getContent(request);
  const body = content?.isInMemory ? await content.collect() : content?.stream;
  if (settings.signal?.aborted) throw settings.signal.reason;
  // Ignoring `integrity` would return unverified bytes as if they were verified.
  if (settings.integrity)
    throw createFetchError('fetch failed', new Error('the option integrity is not supported'));
  if (settings.url.startsWith('data:')) return fetchData(settings.url);

  const exchange = new Exchange(settings, getHeaderPairs(request.headers), body);
  const { headers, size, ...metadata } = await exchange.head();
  const hasBody = settings.method !== 'HEAD' && !NULL_BODY_STATUSES.includes(metadata.status);
  if (hasBody) exchange.expectBody(size);
  else exchange.close();
  const received = hasBody ? new Content(exchange) : null;
  return new Response(
    new ResponseParts({ type: 'basic', ...metadata }, createFrozenHeaders(headers), received),
  );
}

/** @param {string} href */
function fetchData(href) {
  const [url, mediaType, base64, encoded] = /^data:([^,#]*?)(;base64)?,([^#]*)/i.exec(href) ?? [];
  if (url === undefined) throw createFetchError('fetch failed', new Error('the data: URL has no comma'));
  // A parsed URL is ASCII, so each character of `binary` represents one byte.
  const binary = encoded.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  const bytes = base64
    ? load('shared/base64.js').parseBase64(binary)
    : new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const [content] = Content.from(bytes);
  const type = mediaType.includes('/') ? mediaType : `text/plain${mediaType || ';charset=US-ASCII'}`;
  const headers = createFrozenHeaders([['content-type', type]]);
  return new Response(new ResponseParts({ type: 'basic', statusText: 'OK', url }, headers, content));
}
