// The global scope that plugin code sees.

import { defineLazily, load } from '../core/lazy.js';
import { limitBufferGrowth } from '../core/metering.js';
import * as timers from '../core/timers.js';

/** The globals that load at first use, keyed by the module that exports them. */
const LAZY_GLOBALS = {
  'web/compression.js': 'CompressionStream DecompressionStream',
  'web/console.js': 'console',
  'web/crypto.js': 'crypto Crypto CryptoKey SubtleCrypto',
  'web/events.js': 'AbortController AbortSignal CustomEvent Event EventTarget',
  'web/fetch.js': 'fetch FormData Headers Request Response',
  'web/url.js': 'URL URLSearchParams',
  'web/messaging.js': 'MessageChannel MessageEvent MessagePort',
  'web/navigator.js': 'navigator',
  'web/performance.js': `performance Performance PerformanceEntry PerformanceMark PerformanceMeasure
    PerformanceObserver PerformanceObserverEntryList`,
  'ext:deno_web/01_dom_exception.js': 'DOMException',
  'ext:deno_web/05_base64.js': 'atob btoa',
  'ext:deno_web/06_streams.js': `ByteLengthQueuingStrategy CountQueuingStrategy ReadableByteStreamController
    ReadableStream ReadableStreamBYOBReader ReadableStreamBYOBRequest ReadableStreamDefaultController
    ReadableStreamDefaultReader TransformStream TransformStreamDefaultController WritableStream
    WritableStreamDefaultController WritableStreamDefaultWriter`,
  'ext:deno_web/08_text_encoding.js': 'TextDecoder TextDecoderStream TextEncoder TextEncoderStream',
  'ext:deno_web/09_file.js': 'Blob File',
  'web/structured-clone.js': 'structuredClone',
};

export function defineGlobals() {
  const { setTimeout, setInterval, setImmediate, clearTimeout, clearInterval, clearImmediate } = timers;
  Object.assign(globalThis, { global: globalThis, setTimeout, setInterval, setImmediate });
  Object.assign(globalThis, { clearTimeout, clearInterval, clearImmediate });
  for (const [module, names] of Object.entries(LAZY_GLOBALS)) {
    for (const name of names.split(/\s+/)) defineLazily(globalThis, name, () => load(module)[name]);
  }
  defineLazily(globalThis, 'process', () => load('node/process.js').default);
  defineLazily(globalThis, 'Buffer', () => load('node/buffer.js').default.Buffer);
}

/**
 * @param {any} global
 * @param {'Intl' | 'WebAssembly'} name
 * @param {string} module
 */
function meterAtFirstUse(global, name, module) {
  const namespace = global[name];
  defineLazily(global, name, () => {
    load(module).meterNamespace(namespace);
    return namespace;
  });
}

/**
 * Meters the globals that V8 installs at isolate start-up, after the snapshot was made.
 * @param {object} global
 */
export function meterLateGlobals(global) {
  limitBufferGrowth(global, 'SharedArrayBuffer');
  meterAtFirstUse(global, 'Intl', 'web/intl.js');
  meterAtFirstUse(global, 'WebAssembly', 'web/wasm.js');
}
