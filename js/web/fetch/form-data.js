import { defineInterface, defineIterable, isBlob, requireArguments, getToStringTag } from './interface.js';

/** @typedef {[name: string, value: string | File]} Entry */

export class FormData {
  /** @type {Entry[]} */
  #entries = [];

  /** @param {undefined} [form] */
  constructor(form = undefined) {
    if (form !== undefined) throw new TypeError('FormData takes no argument, as there are no form elements');
  }

  /** @param {string} name @param {unknown} value @param {string} [filename] */
  append(name, value, filename = undefined) {
    requireArguments('FormData.append', arguments.length, 2);
    this.#entries.push(toEntry(name, value, filename));
  }

  /** @param {string} name @param {unknown} value @param {string} [filename] */
  set(name, value, filename = undefined) {
    requireArguments('FormData.set', arguments.length, 2);
    const entry = toEntry(name, value, filename);
    const firstIndex = this.#entries.findIndex(([entryName]) => entryName === entry[0]);
    this.delete(entry[0]);
    this.#entries.splice(firstIndex < 0 ? this.#entries.length : firstIndex, 0, entry);
  }

  /** @param {string} name */
  delete(name) {
    const key = toText(name);
    this.#entries = this.#entries.filter(([entryName]) => entryName !== key);
  }

  /** @param {string} name */
  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  /** @param {string} name */
  getAll(name) {
    const key = toText(name);
    return this.#entries.filter(([entryName]) => entryName === key).map(([, value]) => value);
  }

  /** @param {string} name */
  has(name) {
    return this.getAll(name).length > 0;
  }

  static {
    defineIterable(FormData, (/** @type {FormData} */ form) => form.#entries);
    defineInterface(FormData, (form) => Object.fromEntries(form));
  }
}

/** @param {unknown} value */
const toText = (value) => `${value}`.toWellFormed();

/**
 * @param {string} name
 * @param {any} value
 * @param {string | undefined} filename
 * @returns {Entry}
 */
function toEntry(name, value, filename) {
  if (filename === undefined && getToStringTag(value) === 'File') return [toText(name), value];
  if (isBlob(value)) {
    const { type, lastModified } = /** @type {File} */ (value);
    return [toText(name), new File([value], filename ?? 'blob', { type, lastModified })];
  }
  if (filename !== undefined) throw new TypeError('only a Blob can have a file name');
  return [toText(name), toText(value)];
}
