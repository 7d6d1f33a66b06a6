interface Context {
  hooks: { on(name: string, callback: (input: { taskId: string }, output: Output) => void): void };
}

type Output = { headers: Record<string, string> };

export default {
  id: 'typescript',
  capabilities: ['hook'] as const,
  setup(ctx: Context): void {
    ctx.hooks.on('chat.headers', (input, output) => {
      output.headers['x-task'] = input.taskId;
    });
  },
};
