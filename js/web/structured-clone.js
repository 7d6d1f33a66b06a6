import { core } from 'ext:core/mod.js';
import { URL, URLSearchParams } from 'ext:deno_web/00_url.js';
import { MessageEvent } from 'ext:deno_web/02_event.js';
import { Blob, File } from 'ext:deno_web/09_file.js';
import { checkMemoryLimit } from '../core/metering.js';
import { cloneValue, setCloneFunction, markUncloneable, untransferableObjects } from './cloning.js';

// These are deno_web's classes. The engine's classes declare their cloning behavior where they are defined.
for (const { prototype } of [URL, URLSearchParams, MessageEvent]) markUncloneable(prototype);
setCloneFunction(Blob.prototype, (blob) => new Blob([blob], { type: blob.type }));
setCloneFunction(
  File.prototype,
  (file) => new File([file], file.name, { type: file.type, lastModified: file.lastModified }),
);

/**
 * Returns the total length of the strings reachable from `root`. V8 serializes each occurrence of a string,
 * into memory that the limit does not count. Invokes no getter, because each getter must run only once,
 * during the clone.
 * @param {unknown} root
 */
function countStringLength(root) {
  let length = 0;
  /** @type {Set<any>} The set grows during the iteration. */
  const objects = new Set();
  /** @param {unknown} value */
  const add = (value) => {
    if (typeof value === 'string') length += value.length;
    else if (typeof value === 'object' && value !== null) objects.add(value);
  };
  add(root);
  for (const object of objects) {
    if (ArrayBuffer.isView(object) || core.isProxy(object)) continue;
    if (object instanceof Map || object instanceof Set) {
      object.forEach((value, key) => {
        add(value);
        if (value !== key) add(key);
      });
    }
    for (const key of Object.keys(object)) add(Object.getOwnPropertyDescriptor(object, key)?.value);
  }
  return length;
}

/** @param {any[]} args A value, and options whose `transfer` lists the array buffers to detach. */
export function structuredClone(...args) {
  if (args.length === 0) throw new TypeError('structuredClone needs a value');
  const transfer = [...(args[1]?.transfer ?? [])];
  if (!transfer.every((item) => core.isArrayBuffer(item) && !item.detached)) {
    throw new DOMException('Only array buffers that are still attached can be transferred', 'DataCloneError');
  }
  if (transfer.some((item) => untransferableObjects.has(item))) {
    throw new DOMException('Cannot transfer an object that is marked as untransferable', 'DataCloneError');
  }
  // V8 cannot clone a proxy, and `process.env` is a proxy here.
  if (core.isProxy(args[0]) && args[0] === Reflect.get(globalThis, 'process')?.env) args[0] = { ...args[0] };
  checkMemoryLimit(countStringLength(args[0]));
  // deno_core detaches a buffer only through a store that isolates would have to share, so detach it here.
  const copy = cloneValue(args[0]);
  for (const buffer of transfer) buffer.transfer(0);
  return copy;
}
