// International domain names. The URL parser encodes them; decoding is RFC 3492's Punycode.

const DIGITS = 'abcdefghijklmnopqrstuvwxyz0123456789';
const BASE = 36;
const T_MIN = 1;
const T_MAX = 26;
const SKEW = 38;
const DAMP = 700;
const INITIAL_BIAS = 72;
const INITIAL_CODE_POINT = 128;

/**
 * Returns the empty string for an invalid `domain`.
 * @param {unknown} domain
 */
export function domainToASCII(domain) {
  return URL.parse(`ws://${domain}`)?.hostname ?? '';
}

/** @param {unknown} domain */
export function domainToUnicode(domain) {
  return domainToASCII(domain).replace(/(?<=^|\.)xn--([^.]+)/g, (_, label) => decodeLabel(label));
}

/** @param {number} delta @param {number} length @param {boolean} isFirst */
function adaptBias(delta, length, isFirst) {
  let scaled = Math.floor(delta / (isFirst ? DAMP : 2));
  scaled += Math.floor(scaled / length);
  let bias = 0;
  for (; scaled > ((BASE - T_MIN) * T_MAX) / 2; bias += BASE) scaled = Math.floor(scaled / (BASE - T_MIN));
  return bias + Math.floor(((BASE - T_MIN + 1) * scaled) / (scaled + SKEW));
}

/** @param {string} label Valid Punycode, as checked by the URL parser. */
function decodeLabel(label) {
  const start = label.lastIndexOf('-') + 1;
  const characters = start > 0 ? label.slice(0, start - 1).split('') : [];
  let codePoint = INITIAL_CODE_POINT;
  let position = 0;
  let bias = INITIAL_BIAS;
  for (let index = start; index < label.length; position++) {
    const isFirst = index === start;
    let delta = 0;
    for (let weight = 1, k = BASE; index < label.length; k += BASE) {
      const digit = DIGITS.indexOf(label[index++]);
      const threshold = Math.min(Math.max(k - bias, T_MIN), T_MAX);
      delta += digit * weight;
      if (digit < threshold) break;
      weight *= BASE - threshold;
    }
    const slots = characters.length + 1;
    bias = adaptBias(delta, slots, isFirst);
    codePoint += Math.floor((position + delta) / slots);
    position = (position + delta) % slots;
    characters.splice(position, 0, String.fromCodePoint(codePoint));
  }
  return characters.join('');
}
