import { definePlugin } from '@bitclub.ai/opendesk-plugin-sdk';

export default definePlugin({
  id: 'my-plugin',
  setup(ctx) {
    ctx.tools.register({
      name: 'greet',
      description: 'Greets someone by name.',
      // The type of the arguments follows from this schema.
      parameters: {
        type: 'object',
        properties: { name: { type: 'string', description: 'Who to greet.' } },
        required: ['name'],
      },
      execute({ name }) {
        return `Hello, ${name}!`;
      },
    });
  },
});
