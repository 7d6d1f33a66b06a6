// Encodes and decodes form bodies.

import { core } from 'ext:core/mod.js';
import { FormData } from './form-data.js';

/** @param {string} text */
const normalizeLineBreaks = (text) => text.replace(/\r\n?|\n/g, '\r\n');

/** @param {string} name */
const quoteName = (name) => `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;

/** @param {Iterable<[string, string | File]>} form */
export function encodeForm(form) {
  const boundary = `----isoplug-${Math.random().toString(36).slice(2)}${Math.random().toString(36).slice(2)}`;
  /** @type {BlobPart[]} */
  const parts = [];
  for (const [name, value] of form) {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name=${quoteName(normalizeLineBreaks(name))}`;
    if (typeof value === 'string') {
      parts.push(`${head}\r\n\r\n${normalizeLineBreaks(value)}\r\n`);
    } else {
      const type = value.type || 'application/octet-stream';
      parts.push(
        `${head}; filename=${quoteName(value.name)}\r\nContent-Type: ${type}\r\n\r\n`,
        value,
        '\r\n',
      );
    }
  }
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` });
}

/**
 * @param {Uint8Array} bytes
 * @param {string} type
 */
export function decodeForm(bytes, type) {
  const form = new FormData();
  const essence = type.split(';')[0].trim().toLowerCase();
  if (essence === 'application/x-www-form-urlencoded') {
    for (const [name, value] of new URLSearchParams(`?${core.decode(bytes)}`)) form.append(name, value);
    return form;
  }
  const boundary = getParameter(type, 'boundary');
  if (essence !== 'multipart/form-data' || !boundary) throw new TypeError(`"${type}" is not a form's type`);

  const body = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  /** @type {(text: string, from: number) => number} */
  const findEnd = (text, from) => {
    const offset = body.indexOf(text, from);
    if (offset < 0) throw new TypeError('the multipart body is truncated');
    return offset + text.length;
  };
  const delimiter = `\r\n--${boundary}`;
  for (let offset = findEnd(`--${boundary}`, 0); body.toString('latin1', offset, offset + 2) !== '--';) {
    const start = findEnd('\r\n\r\n', offset);
    const head = body.toString('utf8', offset, start);
    offset = findEnd(delimiter, start);
    addPart(form, head, body.subarray(start, offset - delimiter.length));
  }
  return form;
}

/**
 * @param {FormData} form
 * @param {string} head
 * @param {any} content A `Buffer`.
 */
function addPart(form, head, content) {
  /** @param {string} name */
  const getHeader = (name) => new RegExp(`^${name}:(.*)`, 'im').exec(head)?.[1].trim();
  const [name, filename] = ['name', 'filename'].map((key) =>
    getParameter(getHeader('content-disposition') ?? '', key)?.replace(/%(?:22|0D|0A)/gi, decodeURIComponent),
  );
  if (name === undefined) throw new TypeError('a part of the multipart body has no name');
  const type = getHeader('content-type') ?? 'text/plain';
  form.append(name, filename === undefined ? content.toString() : new File([content], filename, { type }));
}

/**
 * @param {string} getHeader
 * @param {string} name
 */
function getParameter(getHeader, name) {
  for (const [, key, quoted, bare] of getHeader.matchAll(/;\s*([\w*-]+)=(?:"([^"]*)"|([^;\s]*))/g)) {
    if (key.toLowerCase() === name) return quoted ?? bare;
  }
  return undefined;
}
