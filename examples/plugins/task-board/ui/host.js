// The view's side of echo-ui-bridge-1. Importing it waits until the host has answered.

/** The listener for each topic of the backend's events. @type {Map<string, (data: any) => void>} */
export const listeners = new Map();

const pending = new Map();
const started = Promise.withResolvers();
/** @type {Record<string, string> | undefined} */
let identity;
let lastId = 0;

addEventListener('message', ({ source, data }) => {
  if (source !== parent) return;
  if (data.type === 'echo-plugin-init') {
    identity = { nonce: data.nonce, pluginId: data.pluginId, viewId: data.viewId };
    started.resolve(data);
  }
  if (!identity || Object.entries(identity).some(([name, value]) => data[name] !== value)) return;
  for (const [name, value] of Object.entries(data.theme ?? {})) {
    document.documentElement.style.setProperty(name, value);
  }
  if (data.type === 'echo-plugin-event') {
    listeners.get(data.topic)?.(data.data);
  } else if (data.type === 'echo-plugin-response') {
    const caller = pending.get(data.id);
    pending.delete(data.id);
    if ('error' in data) caller?.reject(new Error(data.error));
    else caller?.resolve(data.result);
  }
});

/** @param {string} method @param {object} [params] @returns {Promise<any>} */
export function request(method, params) {
  const id = String(++lastId);
  parent.postMessage({ type: 'echo-plugin-request', ...identity, id, method, params }, '*');
  return new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
}

/** Calls the backend. @param {string} method @param {object} [params] */
export const invoke = (method, params) => request('rpc.invoke', { method, params });

parent.postMessage({ type: 'echo-plugin-ready', protocol: 'echo-ui-bridge-1' }, '*');

/** The plugin's settings. */
export const { config } = await started.promise;
