// Errors in Node's format, which some Web APIs throw too.

/** @typedef {Error & { code: string, [detail: string]: any }} CodedError */

/** @this {CodedError} */
function toString() {
  return `${this.name} [${this.code}]: ${this.message}`;
}

/**
 * Creates an error whose stack and string form include `code`, as in `TypeError [ERR_X]: message`.
 * @param {new (message: string) => Error} Base
 * @param {string} code
 * @param {string} message
 * @param {object} [details] Additional properties of the error.
 * @returns {CodedError}
 */
export function createNodeError(Base, code, message, details) {
  const error = Object.assign(new Base(message), { code }, details);
  Object.defineProperty(error, 'toString', { value: toString, writable: true, configurable: true });
  error.stack = error.stack?.replace(error.name, `${error.name} [${code}]`);
  return error;
}
