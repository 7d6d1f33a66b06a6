import { RiskLevel, definePlugin } from 'nexa-plugin';

export default definePlugin({
  id: 'my-plugin',
  activate(api) {
    api.registerTool({
      // The manifest's `contributes` must list each name.
      name: 'my_plugin_greet',
      description: 'Greets someone by name.',
      // The type of the input follows from this schema.
      inputSchema: {
        type: 'object',
        properties: { name: { type: 'string', description: 'Who to greet.' } },
        required: ['name'],
      },
      risk: RiskLevel.Read,
      execute({ name }) {
        return { status: 'ok', content: `Hello, ${name}!` };
      },
    });
  },
});
