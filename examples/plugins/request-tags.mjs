/** @satisfies {import('@bitclub.ai/opendesk-plugin-sdk').Plugin} */
export default {
  id: 'request-tags',
  description: "Tags each model request with its task, for the provider's usage reports.",
  capabilities: ['hook'],
  setup(ctx) {
    ctx.hooks.on('chat.headers', (input, output) => {
      output.headers['x-task'] = input.taskId ?? 'none';
      output.headers['x-team'] = ctx.options.team ?? 'default';
    });
  },
};
