// Converts `{ status, content }` to the engine's text, attachments and errors.

import { EngineError, hasUnexpectedShape, isRecord, toJson } from '../../core/host.js';

const ERROR_KINDS = new Map([
  ['error', 'threw'],
  ['denied', 'permission_denied'],
  ['aborted', 'aborted'],
]);

/**
 * @param {unknown} result
 * @returns {import('../../core/calls.js').Reply}
 */
export function toReply(result) {
  if (result === undefined || typeof result === 'string') return { text: result };
  const { status = 'ok', content } = isRecord(result) ? result : { content: undefined };
  const errorKind = ERROR_KINDS.get(status);
  if (errorKind !== undefined) {
    throw new EngineError(
      errorKind,
      parseContent(content ?? '').text || `execute ended with the status "${status}"`,
    );
  }
  if (status === 'ok') {
    const isBareStatus =
      isRecord(result) &&
      'status' in result &&
      !hasUnexpectedShape({ ...result, status: undefined }, ['content']);
    return parseContent(isBareStatus ? (content ?? '') : content);
  }
  throw new EngineError('invalid_output', 'status must be "ok", "error", "denied" or "aborted"');
}

/** @param {unknown} content */
function parseContent(content) {
  if (typeof content === 'string') return { text: content };
  if (!Array.isArray(content) || !content.every((block) => typeof block?.type === 'string')) {
    const message = 'return { status, content }, where content is a string or a list of blocks with a type';
    throw new EngineError('invalid_output', message);
  }
  const texts = content.filter(({ type }) => type === 'text').map(({ text }) => text);
  if (texts.some((text) => typeof text !== 'string')) {
    throw new EngineError('invalid_output', 'the text of a text block must be a string');
  }
  const attachments = content.filter(({ type }) => type !== 'text').map(toAttachment);
  return { text: texts.join('\n'), json: toJson(attachments) };
}

/** @param {Record<string, any>} block */
function toAttachment(block) {
  if (block.type !== 'image' && block.type !== 'document') return { type: 'other', value: block };
  const { kind, mediaType, data, url } = block.source ?? {};
  if (kind === 'url' && typeof url === 'string') return { type: 'link', uri: url, mimeType: mediaType };
  if (kind === 'base64' && typeof mediaType === 'string' && typeof data === 'string') {
    return { type: 'file', mimeType: mediaType, base64: data };
  }
  const shapes = "{ kind: 'base64', mediaType, data } or { kind: 'url', url }";
  throw new EngineError('invalid_output', `the source of a block of type ${block.type} must be ${shapes}`);
}
