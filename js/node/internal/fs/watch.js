// `watch`, built on the events of `ops/src/fs/watches.rs`, and `watchFile`, which polls as in Node.

import { clearInterval, nextTick, setInterval } from '../../../core/timers.js';
import events from '../../events.js';
import path from '../../path.js';
import { onAbort, throwIfAborted } from '../abort.js';
import { EventEmitter } from '../events/emitter.js';
import { validateFunction } from '../validate.js';
import { encodePath, toArgument, toOptions, toPath } from './arguments.js';
import { NO_THROW_IF_MISSING, listDirectory, lstat, stat } from './entries.js';
import { sendRequest, runSync, runUntracked, ignoreErrorCodes } from './forms.js';
import { toStats } from './stats.js';

/** @typedef {(inPlace: boolean, name: string | null) => void} Observer */

/** The observers of each native watch, by watch id. @type {Map<number, Set<Observer>>} */
const observers = new Map();
let isListening = false;

async function receiveChanges() {
  for (isListening = true; observers.size > 0;) {
    for (const { id, inPlace, name } of await runUntracked(
      sendRequest({ changes: null }, (changes) => changes),
    )) {
      for (const observer of observers.get(id) ?? []) nextTick(observer, inPlace, name);
    }
  }
  isListening = false;
}

/**
 * @param {string} file
 * @param {Observer} observer
 * @returns {() => void} A function that stops the observation.
 */
function addObserver(file, observer) {
  const id = runSync(sendRequest({ watch: file }, Number));
  const watchObservers = observers.get(id) ?? new Set();
  observers.set(id, watchObservers.add(observer));
  if (!isListening) void receiveChanges();
  return () => {
    watchObservers.delete(observer);
    if (watchObservers.size === 0 && observers.delete(id)) runSync(sendRequest({ unwatch: id }));
  };
}

/** A plugin runs until it is unloaded, so `ref` and `unref` have no effect. */
class Watcher extends EventEmitter {
  ref() {
    return this;
  }

  unref() {
    return this;
  }
}

class FSWatcher extends Watcher {
  #root;
  #encoding;
  #recursive;
  /**
   * The function that stops each observation, by path relative to the root.
   * @type {Map<string, () => void>}
   */
  #observed = new Map();

  /** @param {string} file @param {Record<string, any>} options */
  constructor(file, { encoding, recursive, signal }) {
    super();
    this.#root = path.resolve(file);
    this.#encoding = encoding;
    this.#observe('', file);
    try {
      this.#recursive = recursive && runSync(stat(toArgument(file))).isDirectory();
      if (this.#recursive) this.#observeChildren('', false);
    } catch (error) {
      this.close();
      throw error;
    }
    if (signal?.aborted) nextTick(() => this.close());
    this.once(
      'close',
      onAbort(signal, () => this.close()),
    );
  }

  /** @param {string} relativePath @param {string} file */
  #observe(relativePath, file = path.join(this.#root, relativePath)) {
    /** @type {Observer} */
    const observer = (inPlace, name) => {
      // An event on a subdirectory itself is also reported by its parent directory.
      if (!this.#observed.has(relativePath) || (name === null && relativePath !== '')) return;
      const changed = path.join(relativePath, name ?? path.basename(this.#root));
      this.#emitChange(inPlace ? 'change' : 'rename', changed);
      if (!this.#recursive || inPlace || name === null) return;
      try {
        this.#updateEntry(changed);
      } catch (error) {
        this.emit('error', error);
      }
    };
    this.#observed.set(relativePath, addObserver(file, observer));
  }

  /** @param {string} type @param {string} changed */
  #emitChange(type, changed) {
    if (this.#observed.size > 0) this.emit('change', type, encodePath(changed, this.#encoding));
  }

  /**
   * Updates the observed directories after the entry `changed` was created or removed.
   * @param {string} changed
   */
  #updateEntry(changed) {
    if (this.#observed.has(changed)) {
      this.#stopObserving(
        (relativePath) => relativePath === changed || relativePath.startsWith(changed + path.sep),
      );
    }
    const stats = runSync(lstat(toArgument(path.join(this.#root, changed)), NO_THROW_IF_MISSING));
    if (stats?.isDirectory()) this.#observeTree(changed, true);
  }

  /** @param {string} directory @param {boolean} isNew */
  #observeTree(directory, isNew) {
    if (this.#observed.size === 0) return;
    try {
      this.#observe(directory);
      this.#observeChildren(directory, isNew);
    } catch (/** @type {any} */ error) {
      if (error.code !== 'ENOENT' && error.code !== 'ENOTDIR') throw error;
    }
  }

  /**
   * @param {string} directory
   * @param {boolean} isNew Whether its entries were created before it was observed, and so must be reported.
   */
  #observeChildren(directory, isNew) {
    for (const entry of runSync(listDirectory(path.join(this.#root, directory)))) {
      const relativePath = path.join(directory, entry.name);
      if (isNew) this.#emitChange('rename', relativePath);
      if (entry.isDirectory()) this.#observeTree(relativePath, isNew);
    }
  }

  /** @param {(below: string) => boolean} matches */
  #stopObserving(matches) {
    for (const [relativePath, stopObservation] of this.#observed) {
      if (matches(relativePath) && this.#observed.delete(relativePath)) stopObservation();
    }
  }

  close() {
    if (this.#observed.size === 0) return;
    this.#stopObserving(() => true);
    nextTick(() => this.emit('close'));
  }
}

/** @param {unknown} file @param {any} [options] @param {any} [listener] */
export function watch(file, options, listener) {
  if (typeof options === 'function') return watch(file, undefined, options);
  const watcher = new FSWatcher(toPath(file, 'filename'), toOptions(options));
  return listener ? watcher.on('change', listener) : watcher;
}

/** The `watch` of `node:fs/promises`. @param {unknown} file @param {unknown} [options] */
export async function* iterateChanges(file, options) {
  const { signal } = toOptions(options);
  throwIfAborted(signal);
  const watcher = watch(file, options);
  try {
    for await (const [eventType, filename] of /** @type {any} */ (events).on(watcher, 'change', { signal })) {
      yield { __proto__: null, eventType, filename };
    }
  } finally {
    watcher.close();
  }
}

/** The polling watchers, by absolute path. @type {Map<string, StatWatcher>} */
const statWatchers = new Map();

const COMPARED_FIELDS = ['ino', 'size', 'mode', 'mtimeMs', 'ctimeMs'];

class StatWatcher extends Watcher {
  #timer;

  /** @param {string} file @param {Record<string, any>} options */
  constructor(file, { bigint, interval = 5007 }) {
    super();
    const absent = toStats(
      Array.from({ length: 18 }, () => 0),
      bigint,
    );
    const readStats = () =>
      runSync(ignoreErrorCodes(stat(toArgument(file), { bigint }), 'ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP')) ??
      absent;
    let latest = readStats();
    if (latest === absent) nextTick(() => this.emit('change', absent, absent));
    this.#timer = setInterval(() => {
      const previous = latest;
      latest = readStats();
      if (COMPARED_FIELDS.some((field) => latest[field] !== previous[field]))
        this.emit('change', latest, previous);
    }, interval);
  }

  stop() {
    clearInterval(this.#timer);
  }
}

/** @param {unknown} file @param {any} options @param {any} [listener] */
export function watchFile(file, options, listener) {
  if (typeof options === 'function') return watchFile(file, {}, options);
  validateFunction(listener, 'listener');
  const absolute = path.resolve(toPath(file, 'filename'));
  const watcher = statWatchers.get(absolute) ?? new StatWatcher(absolute, options ?? {});
  statWatchers.set(absolute, watcher);
  return watcher.on('change', listener);
}

/** @param {unknown} file @param {any} [listener] By default, all listeners are removed. */
export function unwatchFile(file, listener) {
  const absolute = path.resolve(toPath(file, 'filename'));
  const watcher = statWatchers.get(absolute);
  if (listener) watcher?.removeListener('change', listener);
  else watcher?.removeAllListeners('change');
  if (watcher?.listenerCount('change') === 0 && statWatchers.delete(absolute)) watcher.stop();
}
