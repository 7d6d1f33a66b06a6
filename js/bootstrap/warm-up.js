// Runs a stub plugin while the snapshot is built. V8 compiles a function at its first call and the snapshot
// keeps the bytecode, so isolates do not compile these functions again.

import { dispatch } from '../core/calls.js';
import { host } from '../core/host.js';

const schema = {
  safeParse: () => ({ success: true, data: {} }),
  toJSONSchema: () => ({ type: 'object', properties: { n: {} } }),
};

const entry = {
  default: {
    id: 'warm-up',
    /** @param {any} ctx */
    setup(ctx) {
      ctx.hooks.on('chat.headers', () => {});
      ctx.tools.register({ name: 'a', description: 'a', parameters: schema, execute() {} });
    },
  },
};

/**
 * Returns the ids of the callbacks that the stub plugin registered, for the caller to release.
 * @param {(global: object) => void} start
 */
export async function warmUp(start) {
  start({ SharedArrayBuffer: class {} });
  /** @type {number[]} */
  const callbackIds = [];
  Object.assign(host, {
    resolve: () => '',
    evaluate: () => [undefined, entry],
    peek: (/** @type {unknown} */ promise) => promise,
    /** @param {string} json */
    register(json) {
      const { hook, tool } = JSON.parse(json);
      callbackIds.push(...(hook ? [hook.callback] : [tool.prepare, tool.execute]));
    },
    reply() {},
    /** @type {Host['fail']} */
    fail(_call, _kind, message) {
      throw new Error(`the warm-up failed: ${message}`);
    },
  });
  /** @type {(target: import('../core/calls.js').CallTarget, input?: object) => unknown} */
  const invokeCallback = (target, input = {}) => dispatch(0, target, 0, JSON.stringify(input), '{}');

  await invokeCallback('import', { format: 'opendesk', url: '' });
  await invokeCallback('setUp', { options: {} });
  for (const callback of callbackIds) await invokeCallback(callback);
  await invokeCallback('cleanUp');
  return callbackIds;
}
