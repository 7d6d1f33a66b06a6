// Terminal colors, and text that contains escape sequences.

import { validateString } from './validate.js';

/**
 * The codes that switch each format on and off: `util.inspect.colors`.
 * @type {Record<string, [number, number]>}
 */
export const colors = Object.assign(Object.create(null), {
  reset: [0, 0],
  bold: [1, 22],
  dim: [2, 22],
  italic: [3, 23],
  underline: [4, 24],
  blink: [5, 25],
  inverse: [7, 27],
  hidden: [8, 28],
  strikethrough: [9, 29],
  doubleunderline: [21, 24],
  framed: [51, 54],
  overlined: [53, 55],
});

for (const [index, hue] of [
  'black',
  'red',
  'green',
  'yellow',
  'blue',
  'magenta',
  'cyan',
  'white',
].entries()) {
  const bright = hue === 'black' ? 'gray' : `${hue}Bright`;
  for (const [name, code] of Object.entries({ [hue]: 30 + index, [bright]: 90 + index })) {
    colors[name] = [code, 39];
    colors[`bg${name[0].toUpperCase()}${name.slice(1)}`] = [code + 10, 49];
  }
}

const ALIASES = {
  gray: ['grey', 'blackBright'],
  bgGray: ['bgGrey', 'bgBlackBright'],
  dim: ['faint'],
  strikethrough: ['crossedout', 'strikeThrough', 'crossedOut'],
  hidden: ['conceal'],
  inverse: ['swapColors', 'swapcolors'],
  doubleunderline: ['doubleUnderline'],
};

for (const [name, aliases] of Object.entries(ALIASES)) {
  for (const alias of aliases) Object.defineProperty(colors, alias, { value: colors[name], writable: true });
}

export const ESC = '\x1b';
const BEL = '\x07';

/**
 * The three forms of ECMA-48: a command string with its terminator, a control sequence, and a plain escape.
 */
const ESCAPE_SEQUENCE = new RegExp(
  `${ESC}\\][^${BEL}${ESC}\x9c]*(?:${BEL}|${ESC}\\\\|\x9c)|(?:${ESC}\\[|\x9b)[0-?]*[ -/]*[@-~]|${ESC}[#()]?[\\dA-PR-TZcf-nq-uy=><~]`,
  'g',
);

/** @param {string} text */
export function stripVTControlCharacters(text) {
  validateString(text, 'str');
  return text.replace(ESCAPE_SEQUENCE, '');
}

const ZERO_WIDTH = /[\p{Cc}\p{Cf}\p{Me}\p{Mn}]/u;
const DOUBLE_WIDTH =
  /[\p{Emoji_Presentation}\u1100-\u115f\u2e80-\u303e\u3040-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]/u;

/**
 * Returns the width of `text` in terminal columns.
 * @param {string} text
 */
export function getDisplayWidth(text) {
  if (/^[ -~]*$/.test(text)) return text.length;
  let width = 0;
  for (const character of stripVTControlCharacters(text).normalize()) {
    if (!ZERO_WIDTH.test(character)) width += DOUBLE_WIDTH.test(character) ? 2 : 1;
  }
  return width;
}
