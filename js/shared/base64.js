// Base64 decoding with Node's tolerance of malformed input.

/**
 * Tries strict decoding first, because most input is well formed and normalizing it is much slower than
 * decoding it.
 * @param {string} text
 */
export function parseBase64(text) {
  const alphabet = text.includes('-') || text.includes('_') ? 'base64url' : 'base64';
  try {
    return Uint8Array.fromBase64(text, { alphabet });
  } catch {
    return parseLenientBase64(text);
  }
}

/**
 * As in Node, accepts both alphabets, skips invalid characters and stops at the first padding character.
 * @param {string} text
 */
function parseLenientBase64(text) {
  const digits = text
    .split('=', 1)[0]
    .replace(/[^\w+/-]+/g, '')
    .replaceAll('-', '+')
    .replaceAll('_', '/');
  return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}
