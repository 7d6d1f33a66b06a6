// The view's side of `echo-ui-bridge-1`.

/** @import { BridgeRequest, HostMessage, Identity } from 'isoplug/echo' */

/** @type {PromiseWithResolvers<Identity>} */
const identity = Promise.withResolvers();
/** @type {Map<string, PromiseWithResolvers<any>>} */
const pendingRequests = new Map();
let lastId = 0;

/** Dispatches a `CustomEvent` for each topic that the backend emits. */
export const events = new EventTarget();

/** @type {BridgeRequest} */
export async function request(method, params) {
  const id = String(++lastId);
  const response = Promise.withResolvers();
  pendingRequests.set(id, response);
  parent.postMessage({ type: 'echo-plugin-request', ...(await identity.promise), id, method, params }, '*');
  return response.promise.finally(() => pendingRequests.delete(id));
}

addEventListener('message', async (/** @type {MessageEvent<HostMessage>} */ { source, data: message }) => {
  if (source !== parent) return;
  const { nonce, pluginId, viewId } = message;
  if (message.type === 'echo-plugin-init') identity.resolve({ nonce, pluginId, viewId });
  const own = await identity.promise;
  if (nonce !== own.nonce || pluginId !== own.pluginId || viewId !== own.viewId) return;

  if (message.type === 'echo-plugin-response') {
    if (message.error) pendingRequests.get(message.id)?.reject(new Error(message.error));
    else pendingRequests.get(message.id)?.resolve(message.result);
  } else if (message.type === 'echo-plugin-event') {
    events.dispatchEvent(new CustomEvent(message.topic, { detail: message.data }));
  } else {
    for (const token of Object.entries(message.theme)) document.documentElement.style.setProperty(...token);
  }
});

parent.postMessage({ type: 'echo-plugin-ready', protocol: 'echo-ui-bridge-1' }, '*');
