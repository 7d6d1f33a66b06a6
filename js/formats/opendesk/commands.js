import { CallContext } from '../../core/context.js';
import { EngineError, hasUnexpectedShape, isRecord, toJson } from '../../core/host.js';
import { registerContribution } from '../../core/registrations.js';

/** @param {any} command */
export function registerCommand(command) {
  if (typeof command?.execute !== 'function') {
    throw new TypeError(`plugin.command_execute_invalid:${command?.name}: execute must be a function`);
  }
  if (command.args !== undefined && typeof command.args !== 'function') {
    throw new TypeError(
      `plugin.command_args_invalid:${command.name}: args must be a function of the builder`,
    );
  }
  return registerContribution('command', (expose) => ({
    name: command.name,
    description: command.description,
    fields: command.args === undefined ? undefined : recordFields(command),
    callback: expose(async ({ args }, context, call) => {
      const returned = (await command.execute(args, new CallContext(context, call, 'abort'))) ?? '';
      const { output = '', title } = isRecord(returned) ? returned : { output: returned, title: undefined };
      const hasOtherShape = isRecord(returned) && hasUnexpectedShape(returned, ['output', 'title']);
      if (hasOtherShape || typeof output !== 'string' || typeof (title ?? '') !== 'string') {
        throw new EngineError(
          'invalid_output',
          'execute must return nothing, a string, or { output, title }',
        );
      }
      return { text: output, json: toJson(title) };
    }),
  }));
}

/**
 * Records the fields that `command.args` declares. The engine validates the grammar and parses with it.
 * @param {{args(builder: object): void}} command
 */
function recordFields(command) {
  /** @type {object[]} */
  const fields = [];
  /** @type {Record<string, Function>} */
  const builder = {};
  for (const role of ['argument', 'option', 'requiredOption']) {
    builder[role] = (/** @type {string} */ flags, /** @type {string} */ description, options = {}) => {
      fields.push({ ...options, role, flags, description });
      return builder;
    };
  }
  command.args(builder);
  return fields;
}
