import { definePlugin } from '@bitclub.ai/opendesk-plugin-sdk';

export default definePlugin({
  id: 'my-plugin',
  configSchema: { type: 'object', properties: { greeting: { type: 'string', default: 'Hello' } } },
  setup(ctx) {
    let greeted = 0;

    ctx.tools.register({
      name: 'greet',
      description: 'Greets someone by name.',
      parameters: {
        type: 'object',
        properties: { name: { type: 'string', description: 'Who to greet.' } },
        required: ['name'],
      },
      execute({ name }) {
        greeted += 1;
        return `${ctx.options.greeting}, ${name}!`;
      },
    });

    ctx.commands.register({
      name: 'count',
      description: 'Says how many people were greeted.',
      execute: () => `Greeted so far: ${greeted}`,
    });

    ctx.hooks.on('chat.headers', (_input, output) => {
      output.headers['x-greeted'] = String(greeted);
    });
  },
});
