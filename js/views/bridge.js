// The host's side of echo-ui-bridge-1, for any web page. It has no dependencies.

const PROTOCOL = 'echo-ui-bridge-1';
const MAX_REQUEST_BYTES = 1 << 20;
const MAX_BUFFERED_EVENT_COUNT = 256;
/**
 * The server stops reading while it is busy, so without this limit a view's requests could exhaust the page's
 * memory.
 */
const MAX_PENDING_BYTES = 64 << 20;
/** The memory that a pending request uses in addition to its text. */
const REQUEST_OVERHEAD_BYTES = 4 << 10;

/**
 * The result of `Views::open`. `bridge` is never disclosed to the view.
 * @typedef {object} Session
 * @property {string} sessionId
 * @property {string} pluginId
 * @property {string} viewId
 * @property {string} nonce
 * @property {string} title
 * @property {string} workspaceId
 * @property {Record<string, unknown>} config
 * @property {string} entry The path of the view's document.
 * @property {string} bridge The path of the session's WebSocket.
 */

/**
 * The operations that the page offers to a view. An operation without a callback fails.
 * @typedef {object} Host
 * @property {Record<string, string>} [theme] The `--echo-*` tokens.
 * @property {() => void} [close]
 * @property {(title: string) => void} [setTitle]
 * @property {(message: string) => void} [notify]
 * @property {(url: string) => boolean | Promise<boolean>} [confirmLink] Asks the user whether to open `url`.
 * @property {(reason: string | undefined) => void} [ended] Called after the session has ended and the frame
 *   is removed. `reason` is `changed` if a new session should be opened, `stopped` if the plugin stopped, and
 *   `undefined` if the connection was lost.
 * @property {string[]} [frameSources] The other origins that the page shows in frames, as CSP sources.
 */

/**
 * Opens a WebSocket to `path`, which carries requests, their responses and server-pushed messages.
 * @param {string} path
 * @param {{ pushed: (message: any) => void, closed: (reason: string | undefined) => void }} listener
 */
export function connect(path, { pushed, closed }) {
  const socket = new WebSocket(new URL(path, location.href).href.replace(/^http/, 'ws'));
  /** @type {Map<number, { resolve: (result: any) => void, reject: (error: Error) => void }>} */
  const pending = new Map();
  let lastId = 0;
  let pendingBytes = 0;
  const settled = new Promise((resolve) => {
    socket.addEventListener('open', resolve);
    socket.addEventListener('close', resolve);
  });
  socket.addEventListener('message', ({ data }) => {
    const message = JSON.parse(data);
    const caller = pending.get(message.id);
    if (!caller) return pushed(message);
    pending.delete(message.id);
    if ('error' in message) caller.reject(new Error(message.error));
    else caller.resolve(message.result);
  });
  socket.addEventListener('close', ({ reason }) => {
    for (const { reject } of pending.values()) reject(new Error('the connection was closed'));
    closed(reason || undefined);
  });
  return {
    /**
     * @param {object} request
     * @returns {Promise<any>}
     */
    async request(request) {
      const id = ++lastId;
      const text = JSON.stringify({ id, request });
      const textBytes = new Blob([text]).size;
      if (textBytes > MAX_REQUEST_BYTES) throw new Error('the request is larger than 1 MiB');
      if (pendingBytes > MAX_PENDING_BYTES)
        throw new Error('too many requests are pending; wait for their replies');
      pendingBytes += textBytes + REQUEST_OVERHEAD_BYTES;
      try {
        await settled;
        if (socket.readyState !== WebSocket.OPEN) throw new Error('the connection was closed');
        socket.send(text);
        return await new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
      } finally {
        pendingBytes -= textBytes + REQUEST_OVERHEAD_BYTES;
      }
    },
    // Closes after the requests that are waiting for the socket to open have been sent.
    close: () => void settled.then(() => socket.close()),
  };
}

/**
 * Shows a view in a sandboxed frame inside `container`, and serves its requests.
 * @param {Element} container
 * @param {Session} session
 * @param {Host} [host]
 */
export function mountView(container, session, host = {}) {
  const { nonce, pluginId, viewId, sessionId, workspaceId, config } = session;
  const identity = { nonce, pluginId, viewId };
  const mounted = new AbortController();
  let theme = host.theme ?? {};
  /** @type {object[] | undefined} Buffers events until the view reports that it is ready. */
  let bufferedEvents = [];

  const frame = document.createElement('iframe');
  frame.setAttribute('sandbox', 'allow-scripts');
  frame.referrerPolicy = 'no-referrer';
  frame.title = session.title;
  frame.src = session.entry;
  confineFrames(host.frameSources ?? []);

  /**
   * The target origin is `*`, because the frame's origin is opaque.
   * @param {string} type
   * @param {object} members
   */
  const postToView = (type, members) =>
    frame.contentWindow?.postMessage({ type: `echo-plugin-${type}`, ...identity, ...members }, '*');

  const server = connect(session.bridge, {
    pushed(event) {
      if (!bufferedEvents) postToView('event', event);
      else if (bufferedEvents.push(event) > MAX_BUFFERED_EVENT_COUNT) bufferedEvents.shift();
    },
    closed(reason) {
      if (mounted.signal.aborted) return;
      unmount();
      host.ended?.(reason);
    },
  });

  /** @param {MessageEvent} event */
  async function handleMessage({ source, data }) {
    if (source !== frame.contentWindow) return;
    if (data?.type === 'echo-plugin-ready' && data.protocol === PROTOCOL) {
      postToView('init', { protocol: PROTOCOL, sessionId, workspaceId, config, theme });
      bufferedEvents?.forEach((event) => postToView('event', event));
      bufferedEvents = undefined;
    }
    const isOwn = Object.entries(identity).every(([name, value]) => data?.[name] === value);
    if (!isOwn || data.type !== 'echo-plugin-request' || typeof data.id !== 'string' || !data.id) return;
    const id = data.id.slice(0, 128);
    try {
      // The server validates every request, including those that this page executes.
      const { result, effect } = await server.request({
        ...identity,
        method: data.method,
        params: data.params ?? {},
      });
      if (effect && !mounted.signal.aborted) await performEffect(effect, host);
      postToView('response', { id, result });
    } catch (error) {
      postToView('response', { id, error: error instanceof Error ? error.message : String(error) });
    }
  }

  function unmount() {
    mounted.abort();
    frame.remove();
    server.close();
  }

  addEventListener('message', handleMessage, { signal: mounted.signal });
  container.append(frame);
  return {
    frame,
    unmount,
    /** @param {Record<string, string>} tokens */
    setTheme(tokens) {
      theme = tokens;
      postToView('theme', { theme });
    },
  };
}

let isConfined = false;

/**
 * A sandboxed frame can still navigate itself to any URL, and so exfiltrate data. Only the embedding page's
 * Content Security Policy prevents that.
 * @param {string[]} otherSources
 */
function confineFrames(otherSources) {
  if (isConfined) return;
  isConfined = true;
  const policy = document.createElement('meta');
  policy.httpEquiv = 'Content-Security-Policy';
  policy.content = ['frame-src', `${location.origin}/plugin-ui/`, ...otherSources].join(' ');
  document.head.append(policy);
}

/**
 * @param {{ name: 'close' | 'setTitle' | 'notify' | 'copy' | 'open', text: string }} effect
 * @param {Host} host
 */
async function performEffect({ name, text }, host) {
  /** @template Callback @param {Callback | undefined} callback */
  const requireCallback = (callback) => {
    if (callback) return callback;
    throw new Error('this host does not offer that operation');
  };
  if (name === 'copy') await navigator.clipboard.writeText(text);
  // Deferred, so that the view receives its response before its frame is removed.
  else if (name === 'close') setTimeout(requireCallback(host.close));
  else if (name !== 'open') requireCallback(host[name])(text);
  else if (await requireCallback(host.confirmLink)(text)) open(text, '_blank', 'noopener,noreferrer');
  else throw new Error('the user declined to open the link');
}
