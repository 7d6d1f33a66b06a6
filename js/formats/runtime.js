// `ctx.runtime`: network, secret and subprocess access. Each function loads its implementation at first use.

import { load } from '../core/lazy.js';

export function createRuntime() {
  return {
    /** @type {typeof fetch} */
    fetch: (input, init) => load('web/fetch.js').fetch(input, init),
    /** @type {(id: string) => Promise<string>} */
    secret: async (id) => load('ext:core/ops').op_secret(`${id}`),
    /** @type {(program: string, args?: string[], options?: object) => Promise<object>} */
    exec: async (program, args, options) =>
      load('node/internal/child_process/runtime.js').exec(program, args, options),
  };
}
