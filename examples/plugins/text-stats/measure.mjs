/**
 * @param {string} text
 * @param {number} top How many of the most frequent words to return.
 */
export function measureText(text, top) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  let words = 0;
  let sentences = 0;
  for (const sentence of splitSentences(text)) {
    for (const { segment, isWordLike } of WORD_SEGMENTER.segment(sentence)) {
      if (!isWordLike) continue;
      const word = segment.toLowerCase();
      counts.set(word, (counts.get(word) ?? 0) + 1);
      words += 1;
    }
    sentences += 1;
  }
  const frequent = [...counts].sort((a, b) => b[1] - a[1]).slice(0, top);
  return { words, sentences, frequent: frequent.map(([word, count]) => ({ word, count })) };
}

const WORD_SEGMENTER = new Intl.Segmenter('en', { granularity: 'word' });

/**
 * Splits text into sentences, each ending in a full stop of any script or in a blank line.
 * @param {string} text
 */
function splitSentences(text) {
  return text
    .split(/(?<=[.!?])\s|(?<=[。！？])|\n\r?\n/)
    .filter((sentence) => /[\p{L}\p{N}]/u.test(sentence));
}
