// `process.emitWarning`.

import { host } from '../../../core/host.js';
import { createArgTypeError } from '../errors.js';
import { validateString } from '../validate.js';

/**
 * @param {any} process
 * @param {unknown} warning
 * @param {any} [type] The type, or an options object.
 * @param {unknown} [code]
 */
export function emitWarning(process, warning, type, code) {
  const options = typeof type === 'object' && type !== null ? type : { type, code };
  const error = typeof warning === 'string' ? toError(warning, options) : warning;
  if (!(error instanceof Error)) throw createArgTypeError('warning', ['Error', 'string'], warning);
  const isDeprecation = error.name === 'DeprecationWarning';
  if (isDeprecation && process.noDeprecation) return;
  process.nextTick(() => {
    if (isDeprecation && process.throwDeprecation) throw error;
    const label = Reflect.get(error, 'code');
    const detail = Reflect.get(error, 'detail');
    host.log(2, `${label ? `[${label}] ` : ''}${error.name}: ${error.message}${detail ? `\n${detail}` : ''}`);
    process.emit('warning', error);
  });
}

/** @param {string} message @param {Record<string, unknown>} options */
function toError(message, options) {
  const error = Object.assign(new Error(message), { name: 'Warning' });
  for (const [option, field] of Object.entries({ type: 'name', code: 'code', detail: 'detail' })) {
    // A function in either position is Node's `ctor` argument, which selects the start of the stack.
    if (options[option] === undefined || typeof options[option] === 'function') continue;
    validateString(options[option], option);
    if (options[option]) Reflect.set(error, field, options[option]);
  }
  return error;
}
