// Keeps credentials away from tools and from the model. The hooks fail closed: if one throws or times out,
// the call is denied.

const CREDENTIAL = /\b(?:sk-[\w-]{20,}|gh[pousr]_\w{36,}|AKIA[A-Z0-9]{16})\b/g;

/** @satisfies {import('@bitclub.ai/opendesk-plugin-sdk').Plugin} */
export default {
  id: 'secret-guard',
  description: 'Keeps credentials out of tool calls and their results.',
  capabilities: ['hook'],
  failureMode: 'closed',
  setup(ctx) {
    ctx.hooks.on('tool.validate.before', (input, output) => {
      if (JSON.stringify(output.args).match(CREDENTIAL)) {
        output.deny = { message: `The arguments of ${input.tool} hold a credential. Leave it out.` };
      }
    });

    ctx.hooks.on('tool.execute.after', (_input, output) => {
      output.result = output.result.replace(CREDENTIAL, '[credential]');
    });

    ctx.hooks.on('chat.headers', (_input, output) => {
      for (const [name, value] of Object.entries(output.headers)) {
        if (name.toLowerCase().startsWith('x-')) output.headers[name] = value.replace(CREDENTIAL, 'removed');
      }
    });
  },
};
