// `util.styleText`.

import { colors, ESC } from '../ansi.js';
import { validateBoolean, validateOneOf, validateString } from '../validate.js';

/** @param {{ isTTY?: boolean } | undefined} stream */
function supportsColor(stream) {
  const { FORCE_COLOR, NO_COLOR, NODE_DISABLE_COLORS, TERM } = process.env;
  if (FORCE_COLOR !== undefined) return ['', '1', '2', '3', 'true'].includes(FORCE_COLOR);
  return Boolean(stream?.isTTY) && !NO_COLOR && !NODE_DISABLE_COLORS && TERM !== 'dumb';
}

/** @param {string} format A name in `inspect.colors`, `#rgb` or `#rrggbb`. @returns {(string | number)[]} */
function getStyleCodes(format) {
  if (/^#(?:[\da-f]{3}){1,2}$/i.test(format)) {
    const digits = format.length === 4 ? format.slice(1).replace(/./g, '$&$&') : format.slice(1);
    return [`38;2;${Uint8Array.fromHex(digits).join(';')}`, 39];
  }
  validateOneOf(format, 'format', Object.getOwnPropertyNames(colors));
  return colors[format];
}

/**
 * A plugin's own output is never a terminal, so text for it stays plain unless `FORCE_COLOR` is set.
 * @param {string | string[]} format @param {string} text
 * @param {{ validateStream?: boolean, stream?: { isTTY?: boolean } }} [options]
 */
export function styleText(format, text, { validateStream = true, stream } = {}) {
  validateString(text, 'text');
  validateBoolean(validateStream, 'options.validateStream');
  const styles = [format]
    .flat()
    .filter((name) => name !== 'none')
    .map(getStyleCodes);
  if (validateStream && !supportsColor(stream)) return text;

  let opening = '';
  let body = text;
  let closing = '';
  for (const codes of styles) {
    const [on, off] = codes.map((code) => `${ESC}[${code}m`);
    // Nested styled text would reset this style, so restore it. Bold and dim share a reset code, which must
    // be kept.
    const resume = codes[1] === colors.bold[1] ? off + on : on;
    body = body.replaceAll(off, (_, index, input) => (index + off.length < input.length ? resume : off));
    [opening, closing] = [opening + on, off + closing];
  }
  return opening + body + closing;
}
