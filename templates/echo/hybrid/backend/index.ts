import type { Backend, ToolCall } from 'isoplug/echo';

let greeted = 0;

export default {
  'tools.greet'(call: ToolCall<{ name: string }>) {
    greeted += 1;
    return `Hello, ${call.arguments.name}!`;
  },

  // The view may call this, as the manifest's `contributes.rpc` lists it.
  'greetings.count': () => greeted,
} satisfies Backend;
