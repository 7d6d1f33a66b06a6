// `util.parseEnv`: the text of a `.env` file.

import { validateString } from '../validate.js';

/** `NAME=value` at the start of a line. A quoted value may span lines; any other ends at a comment. */
const ASSIGNMENT = /^(?![ \t]*#)([^=\n]+)=[ \t]*(?:"([^"]*)"|'([^']*)'|`([^`]*)`|([^#\n]*))/gm;

/** @param {string} content */
export function parseEnv(content) {
  validateString(content, 'content');
  const entries = Array.from(
    content.replaceAll('\r', '').matchAll(ASSIGNMENT),
    ([, name, double, single, backtick, bare]) => [
      name.trim().replace(/^export +/, ''),
      double?.replaceAll('\\n', '\n') ?? single ?? backtick ?? bare.trim(),
    ],
  );
  return Object.fromEntries(entries);
}
