import type { Backend, ToolCall } from 'isoplug/echo';

export default {
  'tools.greet'(call: ToolCall<{ name: string }>) {
    return `Hello, ${call.arguments.name}!`;
  },
} satisfies Backend;
