import { URL } from '../url.js';
import { Body, getContent, extractBody } from './body.js';
import { Headers, copyHeaders } from './headers.js';
import { TOKEN, defineInterface, toDictionary, requireArguments } from './interface.js';

/** The enumerated options and their values, the default first. Only `redirect` has an effect. */
const ENUM_OPTIONS = Object.entries({
  redirect: ['follow', 'manual', 'error'],
  mode: ['cors', 'same-origin', 'no-cors'],
  credentials: ['same-origin', 'omit', 'include'],
  cache: ['default', 'no-store', 'reload', 'no-cache', 'force-cache', 'only-if-cached'],
  duplex: ['half'],
});

const DEFAULTS = {
  ...Object.fromEntries(ENUM_OPTIONS.map(([name, values]) => [name, values[0]])),
  url: '',
  method: 'GET',
  destination: '',
  integrity: '',
  keepalive: false,
  referrer: 'about:client',
  referrerPolicy: '',
  isReloadNavigation: false,
  isHistoryNavigation: false,
};

/**
 * @type {(request: Request) => Record<string, any>} Returns the plain fields of `request`, and the `signal`
 *   that it was constructed with.
 */
export let getRequestSettings;

export class Request extends Body {
  /** @type {Record<string, any>} */
  #settings;
  /** @type {AbortSignal | undefined} */
  #signal;

  /**
   * @param {unknown} input
   * @param {unknown} [options]
   */
  constructor(input, options = undefined) {
    requireArguments('Request', arguments.length, 1);
    const init = toDictionary(options);
    const sourceRequest = input instanceof Request ? input : undefined;
    const settings = sourceRequest ? { ...sourceRequest.#settings } : { ...DEFAULTS, url: parseUrl(input) };
    applyOptions(settings, init);

    const headers =
      sourceRequest && init.headers === undefined
        ? copyHeaders(sourceRequest.headers)
        : new Headers(init.headers);
    const initContent =
      init.body instanceof ExistingContent ? init.body.content : extractBody(init.body, headers);
    const inherited = sourceRequest ? getContent(sourceRequest) : null;
    if ((initContent ?? inherited) && /^(?:GET|HEAD)$/.test(settings.method)) {
      throw new TypeError('Request with GET/HEAD method cannot have body.');
    }
    if (initContent && !initContent.isInMemory && init.duplex === undefined) {
      throw new TypeError("a request with a streamed body needs the option duplex: 'half'");
    }
    super(headers, initContent ?? inherited?.take() ?? null);
    this.#settings = settings;
  }

  /** @returns {AbortSignal} Created lazily, because it loads a Web API that most requests do not use. */
  get signal() {
    return (this.#signal ??= AbortSignal.any(this.#settings.signal ? [this.#settings.signal] : []));
  }

  clone() {
    const body = new ExistingContent(getContent(this)?.clone() ?? null);
    return new Request(this, { method: this.#settings.method, body, duplex: 'half' });
  }

  static {
    getRequestSettings = (request) => request.#settings;
  }
}

/** Passes an existing `Content` to the `Request` constructor. */
class ExistingContent {
  /** @param {import('./content.js').Content | null} content */
  constructor(content) {
    this.content = content;
  }
}

for (const name of Object.keys(DEFAULTS)) {
  Object.defineProperty(Request.prototype, name, {
    configurable: true,
    get() {
      return getRequestSettings(this)[name];
    },
  });
}
defineInterface(Request, ({ method, url, headers, redirect, bodyUsed }) => ({
  method,
  url,
  headers,
  redirect,
  bodyUsed,
}));

/** @param {unknown} input */
function parseUrl(input) {
  let url;
  try {
    url = new URL(input);
  } catch (cause) {
    throw new TypeError(`Failed to parse URL from ${input}`, { cause });
  }
  if (url.username || url.password) throw new TypeError('the URL holds credentials; send them in a header');
  return url.href;
}

/**
 * @param {Record<string, any>} settings
 * @param {Record<string, any>} init
 */
function applyOptions(settings, init) {
  for (const [name, values] of ENUM_OPTIONS) {
    if (init[name] === undefined) continue;
    settings[name] = `${init[name]}`;
    if (!values.includes(settings[name])) throw new TypeError(`${name} must be one of ${values.join(', ')}`);
  }
  const { method, signal, keepalive, integrity, referrer, referrerPolicy } = init;
  if (method !== undefined) settings.method = toMethod(`${method}`);
  if (keepalive !== undefined) settings.keepalive = Boolean(keepalive);
  if (integrity !== undefined) settings.integrity = `${integrity}`;
  if (referrer !== undefined) settings.referrer = `${referrer}` && parseUrl(referrer);
  if (referrerPolicy !== undefined) settings.referrerPolicy = `${referrerPolicy}`;
  if (signal === undefined) return;
  if (signal !== null && typeof signal.aborted !== 'boolean')
    throw new TypeError('signal must be an AbortSignal');
  settings.signal = signal ?? undefined;
}

/** @param {string} method */
function toMethod(method) {
  if (!TOKEN.test(method) || /^(?:CONNECT|TRAC[EK])$/i.test(method)) {
    throw new TypeError(`'${method}' is not a supported HTTP method`);
  }
  return /^(?:DELETE|GET|HEAD|OPTIONS|POST|PUT)$/i.test(method) ? method.toUpperCase() : method;
}
