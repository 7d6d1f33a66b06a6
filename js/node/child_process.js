// `node:child_process`. Each group of functions loads at first use, because the synchronous ones need no
// streams.

import { load } from '../core/lazy.js';
import { defineLazyExports } from './internal/lazy-exports.js';

const childProcess = {};

defineLazyExports(childProcess, ['ChildProcess', 'spawn'], () =>
  load('node/internal/child_process/child.js'),
);
defineLazyExports(childProcess, ['exec', 'execFile'], () =>
  load('node/internal/child_process/collecting.js'),
);
defineLazyExports(childProcess, ['execFileSync', 'execSync', 'spawnSync'], () =>
  load('node/internal/child_process/synchronous.js'),
);

export default childProcess;
