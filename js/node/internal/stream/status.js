// Predicates on any stream: the engine's, a Web stream, or a package's own implementation.

import { load } from '../../../core/lazy.js';

/** @param {any} value */
export function isNodeStream(value) {
  if (value?._readableState || value?._writableState) return true;
  return (
    typeof value?.on === 'function' && (typeof value.write === 'function' || typeof value.pipe === 'function')
  );
}

/** @param {any} value */
export const isWebReadable = (value) => typeof value?.getReader === 'function' && !isNodeStream(value);

/** @param {any} value */
export const isWebWritable = (value) => typeof value?.getWriter === 'function' && !isNodeStream(value);

/** @param {any} value */
export const isWebPair = (value) => isWebReadable(value?.readable) && isWebWritable(value.writable);

/** @param {any} value */
export const isWebStream = (value) => isWebReadable(value) || isWebWritable(value);

/** @param {any} value */
export const isIterable = (value) =>
  typeof (value?.[Symbol.asyncIterator] ?? value?.[Symbol.iterator]) === 'function';

/** Whether `stream` is the plugin's stdout or stderr, which a pipe must not end. @param {any} stream */
export const isStdio = (stream) => stream?._isStdio === true;

/** The module is already loaded if a Web stream exists. */
const loadWebStreams = () => load('ext:deno_web/06_streams.js');

/** @param {any} stream @returns {string} */
const getWebState = (stream) => stream[loadWebStreams()._state];

/** A `Writable` inherits a `pipe` method that only emits an error. @param {any} stream */
export function hasReadableSide(stream) {
  if (typeof stream?.pipe !== 'function' || typeof stream.on !== 'function') return false;
  return stream._readableState ? stream._readableState.readable !== false : !stream._writableState;
}

/** @param {any} stream */
export function hasWritableSide(stream) {
  return (
    typeof stream?.write === 'function' &&
    typeof stream.on === 'function' &&
    stream._writableState?.writable !== false
  );
}

/**
 * Returns whether all data was read. If `strict` is false, 'end' may not have been emitted yet.
 * @param {any} stream
 * @param {boolean} [strict]
 */
export function isFullyRead(stream, strict = true) {
  const side = stream._readableState;
  if (!side || side.errored || !hasReadableSide(stream)) return false;
  return Boolean(side.endEmitted || (!strict && side.ended === true && side.length === 0));
}

/**
 * Returns whether all data was written. If `strict` is false, 'finish' may not have been emitted yet.
 * @param {any} stream
 * @param {boolean} [strict]
 */
export function isFullyWritten(stream, strict = true) {
  const side = stream._writableState;
  if (!hasWritableSide(stream)) return false;
  if (stream.writableFinished === true) return true;
  if (!side || side.errored) return false;
  return Boolean(side.finished || (!strict && side.ended === true && side.length === 0));
}

/** @param {any} stream */
export function getStreamError(stream) {
  return stream._writableState?.errored || stream._readableState?.errored || null;
}

/** @param {any} stream */
export function isDestroyed(stream) {
  if (!isNodeStream(stream)) return null;
  return Boolean(stream.destroyed || stream._writableState?.destroyed || stream._readableState?.destroyed);
}

/** @param {any} stream */
export function isReadable(stream) {
  if (isWebReadable(stream)) return getWebState(stream) === 'readable';
  if (typeof stream?.readable !== 'boolean') return null;
  return stream.readable && hasReadableSide(stream) && !isDestroyed(stream) && !isFullyRead(stream);
}

/** @param {any} stream */
export function isWritable(stream) {
  if (isWebWritable(stream)) return getWebState(stream) === 'writable';
  if (typeof stream?.writable !== 'boolean') return null;
  return stream.writable && hasWritableSide(stream) && !isDestroyed(stream) && !stream.writableEnded;
}

/** @param {any} stream */
export function isErrored(stream) {
  return isWebStream(stream) ? getWebState(stream) === 'errored' : Boolean(stream && getStreamError(stream));
}

/** @param {any} stream @returns {boolean} */
export function isDisturbed(stream) {
  if (isWebReadable(stream)) return loadWebStreams().isReadableStreamDisturbed(stream);
  return Boolean(stream?.readableDidRead || stream?.readableAborted);
}

/**
 * Settles when a Web stream closes or fails, without locking it.
 * @param {any} stream
 * @returns {Promise<void>}
 */
export function getWebClosedPromise(stream) {
  return stream[loadWebStreams()._isClosedPromise].promise;
}

/**
 * Errors a Web `stream` through its controller, even if it is locked.
 * @param {any} stream
 * @param {unknown} error
 */
export function failWebStream(stream, error) {
  // deno_web does not export the key of a writable stream's controller, so it is found by its class.
  const { ReadableByteStreamController, ReadableStreamDefaultController, WritableStreamDefaultController } =
    loadWebStreams();
  const classes = [
    ReadableByteStreamController,
    ReadableStreamDefaultController,
    WritableStreamDefaultController,
  ];
  const slots = Object.getOwnPropertySymbols(stream).map((key) => stream[key]);
  slots.find((slot) => classes.some((Controller) => slot instanceof Controller))?.error(error);
}
