// V8 does not count ICU's allocations. So each `Intl` object retains an unused array buffer of about its
// native size, which counts toward the memory limit and is collected with the object.
//
// Plugin code can run before this module does, so it uses no built-in that a plugin can replace.

import { primordials } from 'ext:core/mod.js';
import { interceptConstructor, observeMethod } from '../core/metering.js';

const {
  ArrayBuffer,
  ArrayBufferPrototypeGetByteLength,
  ObjectGetPrototypeOf,
  ReflectApply,
  SafeWeakMap,
  SymbolIterator,
} = primordials;

/**
 * The resident memory of an instance in KiB, measured after use with the most expensive locales and options.
 */
const INSTANCE_SIZES_KIB = {
  __proto__: null,
  Collator: 5,
  DateTimeFormat: 96,
  DisplayNames: 4,
  DurationFormat: 4,
  ListFormat: 3,
  Locale: 1,
  NumberFormat: 40,
  PluralRules: 14,
  RelativeTimeFormat: 18,
  Segmenter: 14,
};
/** The size of a `DateTimeFormat` that has formatted a range. */
const RANGE_FORMAT_BYTES = 340 << 10;

/** @type {WeakMap<object, ArrayBuffer>} */
const accountingBuffers = new SafeWeakMap();

/**
 * @param {object} owner
 * @param {number} bytes
 */
function chargeMemory(owner, bytes) {
  accountingBuffers.set(owner, new ArrayBuffer(bytes));
  return owner;
}

/** @type {(owner: object) => number} */
const getSize = (owner) => ArrayBufferPrototypeGetByteLength(accountingBuffers.get(owner));

/** @type {(text: unknown, format: object) => unknown} */
const chargeRange = (_, format) =>
  getSize(format) < RANGE_FORMAT_BYTES && chargeMemory(format, RANGE_FORMAT_BYTES);

/** @param {any} Intl */
export function meterNamespace(Intl) {
  // `v8BreakIterator` is not standard, and Node does not have it.
  delete Intl.v8BreakIterator;

  // Segments, and each iterator over them, hold a copy of the text in UTF-16.
  const segmenter = Intl.Segmenter.prototype;
  const segments = ObjectGetPrototypeOf(new Intl.Segmenter().segment(''));
  const { segment } = segmenter;
  segmenter.segment = function (/** @type {unknown} */ input) {
    const text = `${input}`;
    return chargeMemory(
      ReflectApply(segment, this, [text]),
      2 * text.length + (INSTANCE_SIZES_KIB.Segmenter << 10),
    );
  };
  observeMethod(segments, SymbolIterator, (iterator, receiver) => chargeMemory(iterator, getSize(receiver)));
  observeMethod(Intl.DateTimeFormat.prototype, 'formatRange', chargeRange);
  observeMethod(Intl.DateTimeFormat.prototype, 'formatRangeToParts', chargeRange);
  observeMethod(Intl.Locale.prototype, 'maximize', (locale) =>
    chargeMemory(locale, INSTANCE_SIZES_KIB.Locale << 10),
  );
  observeMethod(Intl.Locale.prototype, 'minimize', (locale) =>
    chargeMemory(locale, INSTANCE_SIZES_KIB.Locale << 10),
  );

  for (const name in INSTANCE_SIZES_KIB) {
    const bytes = /** @type {any} */ (INSTANCE_SIZES_KIB)[name] << 10;
    interceptConstructor(Intl, name, (construct, ...args) =>
      chargeMemory(ReflectApply(construct, undefined, args), bytes),
    );
  }
}
