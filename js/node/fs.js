// node:fs

import { load } from '../core/lazy.js';
import { toTime } from './internal/fs/arguments.js';
import { constants } from './internal/fs/constants.js';
import {
  close,
  fsync,
  ftruncate,
  read,
  readv,
  normalizeReadArguments,
  write,
  writev,
} from './internal/fs/contents.js';
import { exists, fchmod, fchown, fstat, futimes } from './internal/fs/entries.js';
import { toCallbackForm, toPromiseForm, toSyncForm } from './internal/fs/forms.js';
import { createDisposableDirectory, operations } from './internal/fs/operations.js';
import { Dirent, Stats } from './internal/fs/stats.js';
import { createLazyClass, defineLazyExports } from './internal/lazy-exports.js';

const PROMISIFIED = Symbol.for('nodejs.util.promisify.custom');

/** @type {Record<string, any>} */
const fs = { constants, Dirent, Stats, _toUnixTimestamp: toTime };

/** @param {string} name @param {Function} value */
function defineMethod(name, value) {
  fs[name] = Object.defineProperty(value, 'name', { value: name });
}

const descriptorOperations = { close, fchmod, fchown, fdatasync: fsync, fstat, fsync, ftruncate, futimes };
for (const [name, operation] of Object.entries({ ...operations, ...descriptorOperations })) {
  defineMethod(name, toCallbackForm(operation));
  defineMethod(`${name}Sync`, toSyncForm(operation));
}

// These also pass the buffer to their callback.
for (const [name, operation] of Object.entries({ read, readv, write, writev })) {
  const callbackOperation = toCallbackForm(operation, (count, args) => [count, args[1]]);
  const normalizeArgs = name === 'read' ? normalizeReadArguments : (/** @type {unknown[]} */ args) => args;
  defineMethod(name, (/** @type {unknown[]} */ ...args) =>
    callbackOperation(args[0], ...normalizeArgs(args.slice(1, -1)), args.at(-1)),
  );
  defineMethod(`${name}Sync`, toSyncForm(operation));
  fs[name][PROMISIFIED] = async (/** @type {unknown} */ fd, /** @type {unknown[]} */ ...rawArgs) => {
    const args = normalizeArgs(rawArgs);
    const count = await toPromiseForm(operation)(fd, ...args);
    return {
      [name.startsWith('read') ? 'bytesRead' : 'bytesWritten']: count,
      [name.endsWith('v') ? 'buffers' : 'buffer']: args[0],
    };
  };
}

/** @param {unknown} error */
function rethrow(error) {
  if (error) throw error;
}

defineMethod('close', (/** @type {unknown} */ fd, callback = rethrow) => toCallbackForm(close)(fd, callback));
// Node has these only on macOS, and packages test for them.
fs.lchmod = fs.lchmodSync = undefined;

defineMethod('existsSync', toSyncForm(exists));
defineMethod('exists', (/** @type {unknown} */ path, /** @type {Function} */ callback) =>
  toCallbackForm(exists)(
    path,
    callback && ((/** @type {unknown[]} */ ...callbackArgs) => callback(callbackArgs[1])),
  ),
);
fs.exists[PROMISIFIED] = toPromiseForm(exists);
fs.realpath.native = toCallbackForm(operations.realpath);
fs.realpathSync.native = toSyncForm(operations.realpath);

fs.createReadStream = (/** @type {unknown[]} */ ...args) => new fs.ReadStream(...args);
fs.createWriteStream = (/** @type {unknown[]} */ ...args) => new fs.WriteStream(...args);
fs.mkdtempDisposableSync = (/** @type {unknown[]} */ ...args) =>
  createDisposableDirectory(fs.mkdtempSync(...args), Symbol.dispose, fs.rmSync);
fs.openAsBlobSync = (/** @type {unknown} */ path, /** @type {BlobPropertyBag} */ options) =>
  new Blob([fs.readFileSync(path)], options);
fs.openAsBlob = async (/** @type {unknown} */ path, /** @type {BlobPropertyBag} */ options) =>
  new Blob([await fs.promises.readFile(path)], options);

for (const name of ['watch', 'watchFile', 'unwatchFile']) {
  defineMethod(name, (/** @type {unknown[]} */ ...args) => load('node/internal/fs/watch.js')[name](...args));
}

fs.Dir = createLazyClass(() => load('node/internal/fs/dir.js').Dir);
for (const name of ['ReadStream', 'WriteStream']) {
  fs[name] = fs[`File${name}`] = createLazyClass(() => load('node/internal/fs/streams.js')[name]);
}
defineLazyExports(fs, ['promises'], () => ({ promises: load('node/fs/promises.js').default }));

export default fs;
