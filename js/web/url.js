// deno_web's URL, with the `code` that Node gives its errors.

import { URL as Base } from 'ext:deno_web/00_url.js';
import { defineLazily, load } from '../core/lazy.js';

export { URLSearchParams } from 'ext:deno_web/00_url.js';

/**
 * @param {any} error
 * @param {unknown[]} args
 */
function addErrorCode(error, args) {
  if (args.length === 0) return Object.assign(error, { code: 'ERR_MISSING_ARGS' });
  if (!(error instanceof TypeError && error.message.startsWith('Invalid URL'))) return error;
  const base = args[1] === undefined ? {} : { base: `${args[1]}` };
  return Object.assign(new TypeError('Invalid URL'), { code: 'ERR_INVALID_URL', input: `${args[0]}` }, base);
}

/**
 * A proxy, not a subclass, so that the URLs which deno_web makes are instances too.
 * @type {any}
 */
export const URL = new Proxy(Base, {
  construct(target, args, newTarget) {
    try {
      return newTarget === URL ? new target(...args) : Reflect.construct(target, args, newTarget);
    } catch (error) {
      throw addErrorCode(error, args);
    }
  },
});

const setHref = /** @type {Function} */ (Object.getOwnPropertyDescriptor(Base.prototype, 'href')?.set);

Object.defineProperties(Base.prototype, {
  constructor: { value: URL },
  href: {
    set(value) {
      try {
        setHref.call(this, value);
      } catch (error) {
        throw addErrorCode(error, [value]);
      }
    },
  },
});

// The module of `Blob` adds these, and may have done so already.
for (const name of ['createObjectURL', 'revokeObjectURL'].filter((name) => !(name in Base))) {
  defineLazily(
    Base,
    name,
    () => {
      load('ext:deno_web/09_file.js');
      return Base[name];
    },
    true,
  );
}
