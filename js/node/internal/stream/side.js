// The state that the readable and the writable side of a stream share: options, and the lifecycle from
// `_construct` to `_destroy`. The two sides of a duplex have one lifecycle. Packages read `_readableState`
// and `_writableState`, so the fields that they use have Node's names.

import { nextTick } from '../../../core/timers.js';
import { checkEncoding, getHighWaterMark } from './chunks.js';
import { createMultipleCallbackError } from './errors.js';

/** @typedef {(error?: any) => void} Callback */

/** True on streams that take `readableObjectMode` and the other options for a single side. */
export const duplexMarker = Symbol('twoSided');

/** The `_destroy` calls that wait for a `_construct` to finish. @type {WeakMap<object, Callback>} */
const postponedTeardowns = new WeakMap();

export class Side {
  destroyed = false;
  /** @type {any} */
  errored = null;
  errorEmitted = false;
  closed = false;
  closeEmitted = false;
  /** The number of buffered bytes, characters or objects. */
  length = 0;
  /** Set during `_read` or `_write`, when events must wait for a later tick. */
  sync = true;

  /** @param {any} options @param {any} stream @param {'readable' | 'writable'} kind */
  constructor(options, stream, kind) {
    const hasOwnOptions = stream?.[duplexMarker];
    const markOption =
      hasOwnOptions && (options.highWaterMark ?? null) === null ? `${kind}HighWaterMark` : 'highWaterMark';
    this.objectMode = Boolean(options.objectMode || (hasOwnOptions && options[`${kind}ObjectMode`]));
    this.highWaterMark = getHighWaterMark(options, markOption, this.objectMode);
    this.defaultEncoding = checkEncoding(options.defaultEncoding ?? 'utf8');
    this.emitClose = options.emitClose !== false;
    this.autoDestroy = options.autoDestroy !== false;
    this.constructed = typeof stream?._construct !== 'function';
  }

  /** Resets a destroyed stream, so that it can be used again. */
  reset() {
    this.destroyed = this.errorEmitted = this.closed = this.closeEmitted = false;
    this.errored = null;
  }
}

/** @param {any} stream @returns {any[]} */
export function getSides(stream) {
  return [stream._writableState, stream._readableState].filter(Boolean);
}

/**
 * @param {any} stream
 * @param {'destroyed' | 'errorEmitted' | 'closed' | 'closeEmitted' | 'constructed'} flag
 */
function setFlag(stream, flag) {
  for (const side of getSides(stream)) side[flag] = true;
}

/** @param {any} stream @param {'destroyed' | 'errorEmitted' | 'emitClose' | 'autoDestroy'} flag */
function hasFlag(stream, flag) {
  return getSides(stream).some((side) => side[flag]);
}

/** Records `error`, unless `stream` already has one. @param {any} stream @param {unknown} error */
export function recordError(stream, error) {
  if (error) for (const side of getSides(stream)) side.errored ||= error;
}

/** @param {any} stream @param {unknown} error */
function emitErrorOnce(stream, error) {
  if (hasFlag(stream, 'errorEmitted')) return;
  setFlag(stream, 'errorEmitted');
  stream.emit('error', error);
}

/**
 * Destroys `stream` with `error`, or only emits it if `autoDestroy` is off.
 * @param {any} stream @param {unknown} error @param {{ defer?: boolean }} [when]
 */
export function failStream(stream, error, { defer = false } = {}) {
  if (hasFlag(stream, 'destroyed')) return;
  if (hasFlag(stream, 'autoDestroy')) {
    stream.destroy(error);
    return;
  }
  recordError(stream, error);
  if (defer) nextTick(emitErrorOnce, stream, error);
  else emitErrorOnce(stream, error);
}

/**
 * Runs an implementer's `hook`, which must call its callback once. An exception is passed to that callback.
 * @param {(callback: Callback) => void} hook @param {Callback} done @param {Callback} [repeated]
 */
export function runHook(hook, done, repeated) {
  let isDone = false;
  /** @type {Callback} */
  const callback = (error) => {
    const receiver = isDone ? repeated : done;
    isDone = true;
    receiver?.(error);
  };
  try {
    hook(callback);
  } catch (error) {
    callback(error);
  }
}

/**
 * Installs the options in `names`, such as `read`, as the methods with an underscore, such as `_read`.
 * @param {any} stream
 * @param {any} options
 * @param {string[]} names
 */
export function installHooks(stream, options, names) {
  for (const name of names) if (typeof options?.[name] === 'function') stream[`_${name}`] = options[name];
}

/** Runs `_construct`, if there is one, after the subclass's constructor has returned. @param {any} stream */
export function scheduleConstruct(stream) {
  if (typeof stream._construct !== 'function') return;
  /** @type {Callback} */
  const done = (error) => {
    setFlag(stream, 'constructed');
    if (hasFlag(stream, 'destroyed')) postponedTeardowns.get(stream)?.(error);
    else if (error) failStream(stream, error, { defer: true });
    else for (const side of getSides(stream).reverse()) side.start();
  };
  nextTick(
    runHook,
    (/** @type {Callback} */ callback) =>
      stream._construct((/** @type {unknown} */ error) => nextTick(callback, error)),
    done,
    (/** @type {unknown} */ error) => failStream(stream, error ?? createMultipleCallbackError()),
  );
}

/** @param {any} stream @param {any} error @param {Callback} [callback] */
export function destroy(stream, error, callback) {
  if (hasFlag(stream, 'destroyed')) {
    if (typeof callback === 'function') callback();
    return;
  }
  recordError(stream, error);
  setFlag(stream, 'destroyed');
  if (getSides(stream).every((side) => side.constructed)) tearDown(stream, error, callback);
  else
    postponedTeardowns.set(stream, (constructError) => tearDown(stream, error || constructError, callback));
}

/** @param {any} stream @param {any} reason @param {Callback} [callback] */
function tearDown(stream, reason, callback) {
  runHook(
    (done) => stream._destroy(reason || null, done),
    (error) => {
      recordError(stream, error);
      setFlag(stream, 'closed');
      if (typeof callback === 'function') callback(error);
      nextTick(() => {
        if (error) emitErrorOnce(stream, error);
        setFlag(stream, 'closeEmitted');
        if (hasFlag(stream, 'emitClose')) stream.emit('close');
      });
    },
  );
}
