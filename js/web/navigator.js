// The `navigator` global.

import { countCores, processInfo } from '../shared/process-info.js';

/**
 * @type {Record<string, string>} The values of `navigator.platform` in browsers. Only the one for Linux
 *   depends on the processor.
 */
const PLATFORMS = { darwin: 'MacIntel', win32: 'Win32', linux: `Linux ${processInfo.machine}` };

/**
 * @type {readonly string[] | undefined} Computed lazily, because libraries read `userAgent` as they load, and
 *   `Intl` is slow to initialize.
 */
let languages;
const findLanguages = () => (languages ??= Object.freeze([new Intl.Collator().resolvedOptions().locale]));

export const navigator = Object.freeze({
  [Symbol.toStringTag]: 'Navigator',
  userAgent: `isoplug/${processInfo.versions.isoplug}`,
  platform: PLATFORMS[processInfo.platform] ?? processInfo.platform,
  get language() {
    return findLanguages()[0];
  },
  get languages() {
    return findLanguages();
  },
  get hardwareConcurrency() {
    return countCores();
  },
});
