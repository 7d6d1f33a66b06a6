// node:stream/consumers: all that a stream or async iterable yields, as one value.

import bufferModule from '../buffer.js';

/** @typedef {AsyncIterable<any>} Source */

/** @param {Source} stream */
const blob = async (stream) => new Blob(await Array.fromAsync(stream));

/** @param {Source} stream */
const arrayBuffer = async (stream) => (await blob(stream)).arrayBuffer();

/** @param {Source} stream */
const bytes = async (stream) => new Uint8Array(await arrayBuffer(stream));

/** @param {Source} stream */
const buffer = async (stream) => bufferModule.Buffer.from(await arrayBuffer(stream));

/** @param {Source} stream */
async function text(stream) {
  const decoder = new TextDecoder();
  let result = '';
  for await (const chunk of stream)
    result += typeof chunk === 'string' ? chunk : decoder.decode(chunk, { stream: true });
  return result + decoder.decode();
}

/** @param {Source} stream */
const json = async (stream) => JSON.parse(await text(stream));

export default { arrayBuffer, blob, buffer, bytes, json, text };
