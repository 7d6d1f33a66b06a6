import { isRecord, isNonBlankString } from '../../core/host.js';
import { registerContribution } from '../../core/registrations.js';

/** @type {Record<string, [holds: (value: unknown) => boolean, wording: string]>} */
const RULES = {
  text: [isNonBlankString, 'text that is not blank'],
  function: [(value) => typeof value === 'function', 'a function'],
  'function?': [(value) => value === undefined || typeof value === 'function', 'a function, or left out'],
};

/**
 * Registers `definition`. Throws a `TypeError` that names the first field that violates its rule.
 * @param {string} kind
 * @param {unknown} definition
 * @param {Record<string, 'text' | 'function' | 'function?'>} fields The rule for each field. The first field
 *   is the definition's name.
 * @param {(expose: import('../../core/registrations.js').Expose) => object} describe Returns the description,
 *   except for the name.
 */
export function registerDefinition(kind, definition, fields, describe) {
  if (!isRecord(definition)) throw new TypeError(`a ${kind} must be an object`);
  const name = definition[Object.keys(fields)[0]];
  try {
    return registerContribution(kind, (expose) => {
      for (const [field, rule] of Object.entries(fields)) {
        const [isValid, expectation] = RULES[rule];
        if (isValid(definition[field])) continue;
        throw new TypeError(
          `the ${kind}${isNonBlankString(name) ? ` "${name}"` : ''}: ${field} must be ${expectation}`,
        );
      }
      return { name, ...describe(expose) };
    });
  } catch (thrown) {
    if (isNonBlankString(name)) reportName(kind, name);
    throw thrown;
  }
}

/**
 * Sends `name` to the engine, because a name that the manifest does not list fails the activation even if its
 * definition is invalid.
 * @param {string} kind
 * @param {string} name
 */
function reportName(kind, name) {
  try {
    registerContribution(kind, () => ({ name }));
  } catch {
    // The engine always rejects a description that has only a name.
  }
}
