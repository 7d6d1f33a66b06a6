// The fields of `node:cluster` that packages read to detect that they are not in a worker.

import { EventEmitter } from './internal/events/emitter.js';

export default Object.assign(new EventEmitter(), {
  isPrimary: true,
  isMaster: true,
  isWorker: false,
  workers: {},
  settings: {},
});
