// The operations that open, read and write files.

import { throwIfAborted } from '../abort.js';
import { createArgTypeError, createArgValueError, createOutOfRangeError } from '../errors.js';
import { validateArray, validateBufferView, validateInteger } from '../validate.js';
import {
  getDescriptor,
  isUtf8,
  toBytes,
  toFd,
  toFlags,
  toFlush,
  toMode,
  toOptions,
  toPath,
} from './arguments.js';
import { sendRequest } from './forms.js';
import { writableDescriptors } from './pending.js';

/** @import { Steps } from './forms.js' */

const STDIN = 0;

/** @param {unknown} position @returns {number | null} */
function toPosition(position) {
  if (position === null || position === undefined) return null;
  if (typeof position !== 'number' && typeof position !== 'bigint') {
    throw createArgTypeError('position', ['integer', 'bigint'], position);
  }
  validateInteger(Number(position), 'position', -1);
  return position < 0 ? null : Number(position);
}

/** For a write, any `position` that is not a number means the current position. @param {unknown} position */
function toWritePosition(position) {
  return typeof position === 'number' || typeof position === 'bigint' ? toPosition(position) : null;
}

/** @param {ArrayBufferView} view @param {any} offset @param {any} length */
function sliceView(view, offset, length) {
  offset ??= 0;
  validateInteger(offset, 'offset', 0, view.byteLength);
  const availableLength = view.byteLength - offset;
  length ??= availableLength;
  if (!(length >= 0 && length <= availableLength))
    throw createOutOfRangeError('length', `>= 0 && <= ${availableLength}`, length);
  return new Uint8Array(view.buffer, view.byteOffset + offset, length);
}

/**
 * Returns the offset, length and position, which `rest` holds as positional arguments or as options.
 * @param {any[]} rest
 */
function parseRangeArguments(rest) {
  const [first] = rest;
  return typeof first === 'object' && first !== null ? [first.offset, first.length, first.position] : rest;
}

/**
 * @param {number} fd
 * @param {Uint8Array[]} targets
 * @param {number | null} position
 * @returns {Steps<number>}
 */
function* readInto(fd, targets, position) {
  if (fd === STDIN) return 0;
  const length = targets.reduce((sum, target) => sum + target.length, 0);
  const bytes = yield { read: [fd, length, position] };
  let start = 0;
  for (const target of targets) target.set(bytes.subarray(start, (start += target.length)));
  return bytes.length;
}

/** @param {number} fd @param {Uint8Array} bytes @param {number | null} position @returns {Steps<number>} */
function* writeFrom(fd, bytes, position) {
  if (fd !== 1 && fd !== 2) return yield [{ write: [fd, position] }, bytes];
  (fd === 1 ? process.stdout : process.stderr).write(Buffer.from(bytes));
  return bytes.length;
}

/** @param {number} fd @param {Uint8Array} bytes @returns {Steps<void>} */
export function* writeAll(fd, bytes, shouldFlush = false) {
  for (let done = 0; done < bytes.length;) done += yield* writeFrom(fd, bytes.subarray(done), null);
  if (shouldFlush && fd > 2) yield* fsync(fd);
}

/**
 * Opens a file, runs `use` with its descriptor, and closes it.
 * @template T @param {Steps<number>} opening @param {(fd: number) => Steps<T>} use
 * @returns {Steps<T>}
 */
export function* withFile(opening, use) {
  const fd = yield* opening;
  try {
    return yield* use(fd);
  } finally {
    yield* closeDescriptor(fd);
  }
}

/** @param {unknown} path @param {unknown} [flags] @param {unknown} [mode] @returns {Steps<number>} */
export function open(path, flags, mode) {
  const openFlags = toFlags(flags ?? 'r');
  return sendRequest({ open: [toPath(path), openFlags, toMode(mode, 0o666)] }, (fd) => {
    if (openFlags.write) writableDescriptors.add(fd);
    return fd;
  });
}

/** @param {number} fd @returns {Steps<void>} */
function* closeDescriptor(fd) {
  // Delete it first, because the descriptor may be reused before the reply arrives.
  writableDescriptors.delete(fd);
  yield { close: fd };
}

/** @param {unknown} fd */
export const close = (fd) => closeDescriptor(toFd(fd));

/** @param {unknown} fd */
export const fsync = (fd) => sendRequest({ sync: toFd(fd) });

/** @param {unknown} fd @param {unknown} buffer @param {any[]} rest */
export function read(fd, buffer, ...rest) {
  validateBufferView(buffer, 'buffer');
  const [offset, length, position] = parseRangeArguments(rest);
  if (buffer.byteLength === 0 && length > 0)
    throw createArgValueError('buffer', buffer, 'is empty and cannot be written');
  return readInto(toFd(fd), [sliceView(buffer, offset, length)], toPosition(position));
}

/**
 * Normalizes the arguments of an asynchronous `read`, whose buffer may be omitted or be in the options.
 * @param {any[]} args The arguments after the descriptor.
 * @returns {[any, ...any[]]}
 */
export function normalizeReadArguments([first, ...rest]) {
  if (ArrayBuffer.isView(first) || (first !== undefined && typeof first !== 'object'))
    return [first, ...rest];
  return [first?.buffer ?? Buffer.alloc(16384), first];
}

/** @param {unknown} fd @param {unknown} data @param {any[]} rest */
export function write(fd, data, ...rest) {
  const [offset, length, position] =
    typeof data === 'string' ? [0, null, rest[0]] : parseRangeArguments(rest[0] === null ? [] : rest);
  const bytes = sliceView(
    toBytes(data, rest[1], 'buffer'),
    offset,
    typeof length === 'number' ? length : null,
  );
  return writeFrom(toFd(fd), bytes, toWritePosition(position));
}

/** @param {unknown} buffers */
function toViews(buffers) {
  validateArray(buffers, 'buffers');
  if (!buffers.every(ArrayBuffer.isView)) throw createArgTypeError('buffers', 'ArrayBufferView[]', buffers);
  return buffers.map((view) => sliceView(view, 0, null));
}

/** @param {unknown} fd @param {unknown} buffers @param {unknown} [position] */
export const readv = (fd, buffers, position) => readInto(toFd(fd), toViews(buffers), toPosition(position));

/** @param {unknown} fd @param {unknown} buffers @param {unknown} [position] */
export const writev = (fd, buffers, position) =>
  writeFrom(toFd(fd), Buffer.concat(toViews(buffers)), toWritePosition(position));

/** @param {unknown} fd @param {unknown} [length] */
export function ftruncate(fd, length = 0) {
  validateInteger(length, 'len');
  return sendRequest({ truncate: [toFd(fd), Math.max(length, 0)] });
}

/** @param {unknown} path @param {unknown} [length] */
export function truncate(path, length = 0) {
  validateInteger(length, 'len');
  return withFile(open(path, 'r+'), (fd) => ftruncate(fd, length));
}

/** @param {object} target @param {Record<string, any>} options @returns {Steps} */
function* readContents(target, { encoding, signal }) {
  throwIfAborted(signal);
  const isStdin = 'fd' in target && target.fd === STDIN;
  const contents = isStdin ? new Uint8Array() : yield { readFile: [target, isUtf8(encoding)] };
  throwIfAborted(signal);
  if (typeof contents === 'string') return contents;
  const buffer = Buffer.from(contents.buffer);
  return encoding && encoding !== 'buffer' ? buffer.toString(encoding) : buffer;
}

/** @param {unknown} file @param {unknown} [settings] */
export function readFile(file, settings) {
  const fd = getDescriptor(file);
  const options = toOptions(settings);
  if (fd !== undefined) return readContents({ fd }, options);
  const path = toPath(file);
  // No grant covers the null device, so only `open` can access it.
  if ((options.flag ?? 'r') === 'r' && path !== '/dev/null') return readContents({ path }, options);
  return withFile(open(file, options.flag), (opened) => readContents({ fd: opened }, options));
}

/** @param {unknown} file @param {unknown} data @param {unknown} [settings] @param {string} [defaultFlag] */
function writeContents(file, data, settings, defaultFlag) {
  const { encoding, flag, mode, flush, signal } = toOptions(settings);
  const fd = getDescriptor(file);
  const bytes = toBytes(data, encoding);
  const shouldFlush = toFlush(flush);
  const fileMode = toMode(mode, 0o666);
  if (fd !== undefined) return runUnlessAborted(signal, writeAll(toFd(fd), bytes, shouldFlush));
  const request = [toPath(file), toFlags(flag || defaultFlag), fileMode, shouldFlush];
  return runUnlessAborted(signal, sendRequest([{ writeFile: request }, bytes]));
}

/** @param {AbortSignal | undefined} signal @param {Steps} steps @returns {Steps} */
function* runUnlessAborted(signal, steps) {
  throwIfAborted(signal);
  return yield* steps;
}

/** @param {unknown} file @param {unknown} data @param {unknown} [options] */
export const writeFile = (file, data, options) => writeContents(file, data, options, 'w');

/** @param {unknown} file @param {unknown} data @param {unknown} [options] */
export const appendFile = (file, data, options) => writeContents(file, data, options, 'a');

/** @param {unknown} from @param {unknown} to @param {unknown} [mode] */
export function copyFile(from, to, mode) {
  mode ??= 0;
  validateInteger(mode, 'mode', 0, 7);
  return sendRequest({ copyFile: [toPath(from, 'src'), toPath(to, 'dest'), (mode & 1) !== 0] });
}
