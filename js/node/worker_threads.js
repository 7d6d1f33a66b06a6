// `node:worker_threads` without workers: message ports, and the fields that identify the main thread.

import { load } from '../core/lazy.js';
import { markUncloneable, untransferableObjects } from '../web/cloning.js';
import { defineLazyExports } from './internal/lazy-exports.js';
import { isObject } from './internal/validate.js';

const threads = {
  isMainThread: true,
  isInternalThread: false,
  threadId: 0,
  parentPort: null,
  workerData: null,
  resourceLimits: {},
  /** @param {unknown} value */
  markAsUncloneable(value) {
    if (isObject(value)) markUncloneable(value);
  },
  /** @param {unknown} value */
  markAsUntransferable(value) {
    if (isObject(value)) untransferableObjects.add(value);
  },
  /** @param {unknown} value */
  isMarkedAsUntransferable: (value) => isObject(value) && untransferableObjects.has(value),
};

export default defineLazyExports(threads, ['MessageChannel', 'MessagePort', 'receiveMessageOnPort'], () =>
  load('web/messaging.js'),
);
