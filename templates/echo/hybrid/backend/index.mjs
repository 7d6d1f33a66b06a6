/** @import { Backend, ToolCall } from 'isoplug/echo' */

let greeted = 0;

/** @satisfies {Backend} */
export default {
  /** @param {ToolCall<{ name: string }>} call */
  'tools.greet'(call) {
    greeted += 1;
    return `Hello, ${call.arguments.name}!`;
  },

  // The view may call this, as the manifest's `contributes.rpc` lists it.
  'greetings.count': () => greeted,
};
