import { RiskLevel, definePlugin } from 'nexa-plugin';

export default definePlugin({
  id: 'my-plugin',
  activate(api) {
    let greeted = 0;

    // The manifest's `contributes` must list each name.
    api.registerTool({
      name: 'my_plugin_greet',
      description: 'Greets someone by name.',
      inputSchema: {
        type: 'object',
        properties: { name: { type: 'string', description: 'Who to greet.' } },
        required: ['name'],
      },
      risk: RiskLevel.Read,
      execute({ name }) {
        greeted += 1;
        return { status: 'ok', content: `${api.config.greeting}, ${name}!` };
      },
    });

    api.registerCommand({
      name: 'my-plugin-count',
      description: 'Says how many people were greeted.',
      execute: () => `Greeted so far: ${greeted}`,
    });

    api.registerHook('turn-finish', () => console.log(`The turn is over. Greeted: ${greeted}`));
  },
});
