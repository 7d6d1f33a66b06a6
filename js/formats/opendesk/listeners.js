// Hooks and application events.

import { host, toJson } from '../../core/host.js';
import { registerContribution } from '../../core/registrations.js';
import { JsonSchema, Parameters } from '../../core/schema.js';

const { parse } = JSON;

/** @typedef {import('../../core/calls.js').Call} Call */

/** The output field through which each standard hook denies, by hook name. */
const DENIAL_FIELDS = new Map([
  ['tool.validate.before', 'deny'],
  ['shell.execute.before', 'deny'],
  ['tool.execute.before', 'deny'],
  ['permission.ask', 'decision'],
  ['skill.load.before', 'operation'],
  ['skill.install.before', 'operation'],
]);

/**
 * After this many withdrawals a reported denial is final, because the engine keeps 64 reports for each call.
 */
const MAX_WITHDRAWAL_COUNT = 16;

/**
 * @param {string} name
 * @param {Function} callback
 * @param {{failureMode?: string}} [options]
 */
export function registerHook(name, callback, options) {
  if (typeof callback !== 'function') {
    throw new TypeError(`plugin.hook_callback_invalid:${name}: the callback must be a function`);
  }
  const run = name === 'tool.definition' ? wrapDefinitionCallback(callback) : callback;
  const denialField = DENIAL_FIELDS.get(name);
  return registerContribution('hook', (expose) => ({
    name,
    failureMode: options?.failureMode,
    callback: expose((input, json, call) => {
      call.toReply = toOutputReply;
      call.draft = parse(json);
      call.onFailure = reportOutput;
      if (denialField !== undefined) watchDenial(call, denialField);
      return run(input, call.draft);
    }),
  }));
}

/**
 * Reports when the output's `field` starts or stops denying, so that a denial counts even if the
 * callback then throws, hangs or crashes.
 * @param {Call} call
 * @param {string} field
 */
function watchDenial(call, field) {
  const output = /** @type {Record<string, unknown>} */ (call.draft);
  let value = output[field];
  let hasReportedDenial = false;
  let withdrawalCount = 0;
  /** @param {unknown} current */
  const reportChange = (current) => {
    const isDenial = field === 'deny' ? Boolean(current) : current === 'deny';
    if (isDenial === hasReportedDenial) return;
    if (!isDenial && ++withdrawalCount > MAX_WITHDRAWAL_COUNT) return;
    hasReportedDenial = isDenial;
    // The denial without its reason is always within the size limit of an update.
    reportFields(call, isDenial ? { [field]: field === 'deny' || current } : {});
    if (isDenial && field === 'deny') reportFields(call, { deny: current });
  };
  Object.defineProperty(output, field, {
    configurable: true,
    enumerable: value !== undefined,
    get: () => value,
    set(next) {
      value = next;
      Object.defineProperty(output, field, { enumerable: true });
      reportChange(value);
    },
  });
  call.onFailure = () => {
    const current = Object.hasOwn(output, field) ? value : undefined;
    reportChange(current);
    // The reason may have changed since the denial was reported.
    if (field === 'deny' && current) reportFields(call, { deny: current });
    if (field === 'deny' || current !== 'deny') return;
    reportFields(call, { [field]: current, message: output.message });
    reportFields(call, { [field]: current, message: output.message, metadata: output.metadata });
  };
}

/** @param {Call} call */
function reportOutput(call) {
  reportFields(call, call.draft);
}

/**
 * Sends `fields` of the output to the engine, which drops an update that exceeds its size limit.
 * @param {Call} call
 * @param {unknown} fields
 */
function reportFields(call, fields) {
  try {
    host.progress(call.id, 'json', toJson(fields) ?? '{}');
  } catch {
    // The previous update remains in effect.
  }
}

/**
 * @param {unknown} _returned
 * @param {unknown} output
 */
function toOutputReply(_returned, output) {
  return { json: toJson(output) };
}

/**
 * Wraps a `tool.definition` callback so that `output.parameters` is a schema object, although the engine
 * sends and receives JSON.
 * @param {Function} callback
 */
function wrapDefinitionCallback(callback) {
  return async (/** @type {unknown} */ input, /** @type {Record<string, unknown>} */ output) => {
    const original = output.parameters;
    const schemaObject = (output.parameters = new JsonSchema(toJson(original) ?? '{}'));
    await callback(input, output);
    output.parameters =
      output.parameters === schemaObject ? original : new Parameters(output.parameters).json;
  };
}

/**
 * @param {{application?: string, event?: string} | undefined} filter
 * @param {Function} callback
 */
export function registerListener(filter, callback) {
  if (typeof callback !== 'function') {
    throw new TypeError('plugin.event_callback_invalid: call onApplication(filter, callback)');
  }
  return registerContribution('listener', (expose) => ({
    application: filter?.application || undefined,
    event: filter?.event || undefined,
    callback: expose(async (event) => {
      await callback(event);
      return {};
    }),
  }));
}
