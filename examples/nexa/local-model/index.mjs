// A provider that converts a server's JSON Lines response to events, one for each read by the agent.

import { definePlugin } from 'nexa-plugin';

export default definePlugin({
  id: 'local-model',
  activate({ config, runtime, registerProvider }) {
    registerProvider({
      id: 'local-model',
      async *complete({ messages }, { signal }) {
        // When the turn is cancelled, the signal closes the connection.
        const body = JSON.stringify({ messages });
        const response = await runtime.fetch(`${config.baseUrl}/completions`, {
          method: 'POST',
          body,
          signal,
        });
        if (!response.ok || !response.body) throw new Error(`the model refused: ${await response.text()}`);
        try {
          for await (const line of readLines(response.body)) {
            const { delta, read, written } = JSON.parse(line);
            if (delta !== undefined) yield { type: 'text', text: delta };
            else yield { type: 'usage', usage: { inputTokens: read, outputTokens: written } };
          }
        } finally {
          console.debug(signal.aborted ? 'the turn was cancelled' : 'the answer has ended');
        }
      },
    });
  },
});

/** @param {NonNullable<Response['body']>} body */
async function* readLines(body) {
  let partialLine = '';
  for await (const text of body.pipeThrough(new TextDecoderStream())) {
    const lines = (partialLine + text).split('\n');
    partialLine = lines.pop() ?? '';
    yield* lines;
  }
}
