import { measureText } from './measure.mjs';

const WORDS_PER_MINUTE = 230;

/** @param {ReturnType<typeof measureText>} stats */
function formatStats({ words, sentences, frequent }) {
  const minutes = Math.ceil(words / WORDS_PER_MINUTE);
  const list = frequent.map(({ word, count }) => `${word} (${count})`).join(', ');
  return `Words: ${words}. Sentences: ${sentences}. Minutes to read: ${minutes}. Most used: ${list}.`;
}

/** @satisfies {import('@bitclub.ai/opendesk-plugin-sdk').Plugin} */
export default {
  id: 'text-stats',
  setup(ctx) {
    ctx.tools.register({
      name: 'count',
      description: 'Counts the words and sentences of a text, in any language.',
      parameters: {
        type: 'object',
        properties: {
          text: { type: 'string' },
          top: { type: 'integer', minimum: 1, default: 3, description: 'How many frequent words to list.' },
        },
        required: ['text'],
      },
      execute({ text, top }) {
        const stats = measureText(text, top);
        return { output: formatStats(stats), resultObject: stats };
      },
    });

    ctx.commands.register({
      name: 'count',
      description: 'Counts the words that follow.',
      execute: (text) => formatStats(measureText(text, 3)),
    });
  },
};
