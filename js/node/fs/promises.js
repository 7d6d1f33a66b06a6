// node:fs/promises

import { load } from '../../core/lazy.js';
import { throwIfAborted } from '../internal/abort.js';
import { getDescriptor, toBytes, toFlush, toOptions } from '../internal/fs/arguments.js';
import { constants } from '../internal/fs/constants.js';
import { fsync, open, withFile, writeAll } from '../internal/fs/contents.js';
import { toPromiseForm, runAsync, runUntracked } from '../internal/fs/forms.js';
import { createDisposableDirectory, operations } from '../internal/fs/operations.js';

/** @import { Steps } from '../internal/fs/forms.js' */

/** @type {Record<string, any>} */
const promises = { constants };

for (const [name, operation] of Object.entries(operations)) {
  promises[name] = Object.defineProperty(toPromiseForm(operation), 'name', { value: name });
}

/** @param {number} fd @param {any} chunks @param {Record<string, any>} options @returns {Steps<void>} */
function* writeChunks(fd, chunks, { encoding, flush, signal }) {
  yield (async () => {
    for await (const chunk of chunks) {
      throwIfAborted(signal);
      await runUntracked(writeAll(fd, toBytes(chunk, encoding)));
    }
  })();
  if (flush) yield* fsync(fd);
}

// Only the promise form accepts an iterable or a stream as data.
for (const [name, flag] of Object.entries({ writeFile: 'w', appendFile: 'a' })) {
  promises[name] = toPromiseForm((file, data, settings) => {
    const isIterable = [Symbol.asyncIterator, Symbol.iterator].some(
      (key) => typeof data?.[key] === 'function',
    );
    if (!isIterable || typeof data === 'string' || ArrayBuffer.isView(data))
      return operations[name](file, data, settings);
    const fd = getDescriptor(file);
    const options = toOptions(settings);
    // Run every check that can reject the write before the file is truncated.
    toFlush(options.flush);
    throwIfAborted(options.signal);
    if (fd !== undefined) return writeChunks(fd, data, options);
    return withFile(open(file, options.flag || flag, options.mode), (opened) =>
      writeChunks(opened, data, options),
    );
  });
}

promises.open = async (/** @type {unknown[]} */ ...args) => {
  const { FileHandle } = load('node/internal/fs/handle.js');
  return new FileHandle(await runAsync(operations.open(...args)));
};

promises.glob = async function* (/** @type {unknown[]} */ ...args) {
  yield* await runAsync(operations.glob(...args));
};

promises.watch = (/** @type {unknown[]} */ ...args) =>
  load('node/internal/fs/watch.js').iterateChanges(...args);

promises.mkdtempDisposable = async (/** @type {unknown[]} */ ...args) =>
  createDisposableDirectory(await promises.mkdtemp(...args), Symbol.asyncDispose, promises.rm);

export default promises;
