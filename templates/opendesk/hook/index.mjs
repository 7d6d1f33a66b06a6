import { definePlugin } from '@bitclub.ai/opendesk-plugin-sdk';

export default definePlugin({
  id: 'my-plugin',
  // If a callback throws or hangs, the call is denied.
  failureMode: 'closed',
  setup(ctx) {
    ctx.hooks.on('tool.validate.before', (input, output) => {
      if (String(output.args.path).endsWith('.env')) {
        output.deny = { message: `${input.tool} may not open .env files.` };
      }
    });
  },
});
