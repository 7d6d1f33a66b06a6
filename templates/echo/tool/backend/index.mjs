/** @import { Backend, ToolCall } from 'isoplug/echo' */

/** @satisfies {Backend} */
export default {
  /** @param {ToolCall<{ name: string }>} call */
  'tools.greet'(call) {
    return `Hello, ${call.arguments.name}!`;
  },
};
