// Objects that stay in the isolate, and that the engine calls through a numeric reference.

import { exposeCallback } from '../../core/calls.js';
import { logWarning } from '../../core/errors.js';
import { EngineError } from '../../core/host.js';

/**
 * @typedef {import('../../core/calls.js').Reply} Reply
 * @typedef {object} ReferencedObject
 * @property {(method: string, argument: any, call: import('../../core/calls.js').Call) => Promise<Reply>}
 *   call
 * @property {() => Promise<unknown>} [close] Runs when the engine releases the reference.
 */

/** How long cleanup waits for the referenced objects to close. */
const CLOSE_TIMEOUT_MS = 1000;

const { setTimeout } = globalThis;

/** @type {Map<number, ReferencedObject>} */
const objectsByReference = new Map();

/** @type {Set<Promise<unknown>>} */
const pendingCloses = new Set();

/**
 * Stores `object` under `reference`. Call it before any `await`, because the engine's next message may be the
 * release.
 * @param {number} reference
 * @param {ReferencedObject} object
 */
export function retainReference(reference, object) {
  objectsByReference.set(reference, object);
}

/**
 * Releases `reference`. Does not wait for the object to close, because a reload waits for every pending call.
 * @param {number} reference
 */
export function releaseReference(reference) {
  const object = objectsByReference.get(reference);
  objectsByReference.delete(reference);
  const closed = object
    ?.close?.()
    .catch((thrown) => logWarning('cleaning up after a channel or a provider failed', thrown))
    .finally(() => closed && pendingCloses.delete(closed));
  if (closed) pendingCloses.add(closed);
}

export async function releaseAllReferences() {
  Array.from(objectsByReference.keys()).forEach(releaseReference);
  await Promise.race([
    Promise.all(pendingCloses),
    new Promise((resolve) => setTimeout(resolve, CLOSE_TIMEOUT_MS)),
  ]);
}

/** The callback id that all references share. It outlives every registration, because a reference can too. */
export const referenceCallback = exposeCallback(({ reference, method, argument }, _, call) => {
  if (method === 'release') {
    releaseReference(reference);
    return {};
  }
  const object = objectsByReference.get(reference);
  if (object === undefined)
    throw new EngineError('not_found', `the plugin has released reference ${reference}`);
  return object.call(method, argument, call);
});
