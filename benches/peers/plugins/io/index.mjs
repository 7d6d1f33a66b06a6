import { readFileSync } from 'node:fs';
import { z } from 'zod';

export default {
  id: 'io',
  capabilities: ['tool'],
  permissions: { network: ['127.0.0.1'] },
  setup(ctx) {
    const tool = (name, shape, execute) =>
      ctx.tools.register({ name, description: name, parameters: z.object(shape), execute });

    tool('fetch', { url: z.string() }, async ({ url }) => ({ output: await (await fetch(url)).text() }));
    tool('read', { path: z.string(), times: z.number() }, ({ path, times }) => {
      let length = 0;
      for (let time = 0; time < times; time++) length += readFileSync(path, 'utf8').length;
      return { output: String(length) };
    });
    tool('rows', { count: z.number() }, ({ count }) => ({
      resultObject: Array.from({ length: count }, (_, id) => ({
        id,
        name: `row ${id}`,
        score: id / 8,
        ok: true,
      })),
    }));
    tool('crash', {}, () => process.exit(1));
  },
};
