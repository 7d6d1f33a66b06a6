// A channel, which long-polls for messages and streams an answer into one of its own.

import { readFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { definePlugin } from 'nexa-plugin';

export default definePlugin({
  id: 'chat',
  activate({ config, dataDir, runtime, registerChannel }) {
    /**
     * @type {(method: string, path: string, init: { body?: object, signal?: AbortSignal }) => Promise<any>}
     */
    async function request(method, path, { body, signal }) {
      const response = await runtime.fetch(config.baseUrl + path, {
        method,
        body: JSON.stringify(body),
        signal,
      });
      if (!response.ok) throw new Error(`${method} ${path} failed with status ${response.status}`);
      return response.json();
    }

    registerChannel({
      id: 'chat',

      async start({ onMessage, signal }) {
        // On disk, so that a restart neither repeats messages nor skips any.
        const cursor = join(dataDir, 'cursor');
        await mkdir(dataDir, { recursive: true });
        let from = Number(await readFile(cursor, 'utf8').catch(() => 0));
        while (!signal.aborted) {
          for (const { id, room, author, text } of await request('GET', `/messages?from=${from}`, {
            signal,
          })) {
            if (author !== config.botName) await onMessage({ text, conversationId: room, senderId: author });
            from = id + 1;
            await writeFile(cursor, String(from));
          }
        }
      },

      async send({ text, conversationId }, { signal }) {
        const body = { room: conversationId, author: config.botName, text };
        const { id } = await request('POST', '/messages', { body, signal });
        /** @param {string} text */
        const editMessage = (text) => request('PATCH', `/messages?id=${id}`, { body: { text } });
        return { edit: (text) => editMessage(`${text} …`), finish: editMessage };
      },
    });
  },
});
