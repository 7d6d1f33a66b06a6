import { CallContext } from '../../core/context.js';
import { describeError, logWarning } from '../../core/errors.js';
import {
  EngineError,
  host,
  hasUnexpectedShape,
  isRecord,
  isNonBlankString,
  toJson,
} from '../../core/host.js';
import { registerContribution } from '../../core/registrations.js';
import { Parameters } from '../../core/schema.js';

/** @typedef {import('../../core/calls.js').Call} Call */

/** @param {any} tool */
export function registerTool(tool) {
  return registerContribution('tool', (expose) => describeTool(tool, expose));
}

/**
 * @param {any} tool
 * @param {import('../../core/registrations.js').Expose} expose
 */
export function describeTool(tool, expose) {
  const parameters = validateTool(tool);
  return {
    name: tool.name,
    description: tool.description,
    inputSchema: parameters.json,
    agentIds: tool.agentIds,
    risk: tool.risk,
    serial: tool.serialExecution ?? false,
    asksPermission: tool.getDeclaredPermissions !== undefined,
    prepare: expose((args, context, call) => {
      const parsed = parameters.parseFor(args, context);
      const requests = tool.getDeclaredPermissions?.(parsed, new CallContext(context, call, 'abort')) ?? [];
      return { json: toJson({ requests }) };
    }),
    execute: expose((args, context, call) =>
      executeTool(tool, parameters.parseFor(args, context), context, call),
    ),
    render: (tool.render ?? tool.presentation) && expose((view) => renderTool(tool, view)),
  };
}

/** @param {any} tool */
function validateTool(tool) {
  if (!isRecord(tool)) throw new TypeError('plugin.tool_definition_invalid: a tool must be an object');
  /** @type {(value: unknown, type: string) => boolean} */
  const isOptionalOfType = (value, type) => value === undefined || typeof value === type;
  const { name, agentIds, render, presentation } = tool;
  if (!isNonBlankString(name)) throw new TypeError('plugin.tool_name_invalid: a tool needs a name');

  /** @type {(field: string, holds: boolean, rule: string) => void} */
  const assertValid = (field, isValid, rule) => {
    if (!isValid) throw new TypeError(`plugin.tool_${field}_invalid:${name}: ${rule}`);
  };
  assertValid(
    'description',
    isNonBlankString(tool.description),
    'description must be text that is not blank',
  );
  assertValid('execute', typeof tool.execute === 'function', 'execute must be a function');
  const hasValidAgentIds =
    agentIds === undefined || (Array.isArray(agentIds) && agentIds.every(isNonBlankString));
  assertValid('agent_ids', hasValidAgentIds, 'agentIds must be a list of ids');
  assertValid(
    'serial_execution',
    isOptionalOfType(tool.serialExecution, 'boolean'),
    'serialExecution must be a boolean',
  );
  assertValid(
    'permissions',
    isOptionalOfType(tool.getDeclaredPermissions, 'function'),
    'getDeclaredPermissions must be a function',
  );
  assertValid('stop', isOptionalOfType(tool.stop, 'function'), 'stop must be a function');
  assertValid('render', render === undefined || isRecord(render), 'render must be an object');
  assertValid('render_gui', isOptionalOfType(render?.gui, 'function'), 'render.gui must be a function');
  assertValid('render_cli', isOptionalOfType(render?.cli, 'function'), 'render.cli must be a function');
  const hasValidPresentation = isRecord(presentation) || isOptionalOfType(presentation, 'function');
  assertValid('presentation', hasValidPresentation, 'presentation must be an object or a function');
  try {
    return new Parameters(tool.parameters);
  } catch (cause) {
    const message = `plugin.tool_parameters_invalid:${name}: parameters: ${describeError(cause).message}`;
    throw new TypeError(message, { cause });
  }
}

/**
 * @param {any} tool
 * @param {unknown} args
 * @param {string} context
 * @param {Call} call
 */
function executeTool(tool, args, context, call) {
  /** @type {import('../../core/calls.js').Reply} */
  const reply = { text: '', json: undefined };
  const result = {
    /** @param {unknown} chunk */
    attachResult(chunk) {
      const text = toText(chunk);
      reply.text += text;
      host.progress(call.id, 'append', text);
    },
    /** @param {unknown} text */
    updateResult(text) {
      host.progress(call.id, 'replace', (reply.text = toText(text)));
    },
    /** @param {unknown} data */
    updateResultObject(data) {
      host.progress(call.id, 'json', (reply.json = serializeResultObject(data)) ?? 'null');
    },
  };
  // `bind`, not a function literal: V8 pretenures a literal that is assigned to a property, which would keep
  // the result alive.
  if (tool.stop !== undefined) call.onAbort = stopTool.bind(undefined, tool);
  call.draft = reply;
  call.toReply = completeReply;
  return tool.execute(args, new CallContext(context, call, 'abort'), result);
}

/**
 * @param {any} returned
 * @param {import('../../core/calls.js').Reply} reply The output that the tool has reported so far.
 */
function completeReply(returned, reply) {
  if (typeof returned === 'string') {
    reply.text = returned;
  } else if (isResult(returned)) {
    reply.text = returned.output ?? reply.text;
    if (returned.resultObject !== undefined) reply.json = serializeResultObject(returned.resultObject);
  } else if (returned !== undefined) {
    const rule = 'execute must return nothing, a string, or { output: string, resultObject }; to fail, throw';
    throw new EngineError('invalid_output', rule);
  }
  return reply;
}

/** @param {unknown} returned */
function isResult(returned) {
  if (!isRecord(returned)) return false;
  if (typeof returned.output === 'string') return true;
  return (returned.output ?? '') === '' && !hasUnexpectedShape(returned, ['output', 'resultObject']);
}

/**
 * Converts `chunk` to a string. Throws for an object that has no string form.
 * @param {unknown} chunk
 */
function toText(chunk) {
  const text = `${chunk}`;
  if (typeof chunk === 'object' && text.startsWith('[object ')) {
    throw new EngineError('invalid_output', 'a result must be text; pass an object to updateResultObject()');
  }
  return text;
}

/** @param {unknown} data */
function serializeResultObject(data) {
  if (data instanceof Promise || data instanceof Map || data instanceof Set || data instanceof Error) {
    const hint = 'await it, or convert it to an object or an array';
    throw new EngineError('invalid_output', `resultObject is a ${data.constructor.name}, not JSON; ${hint}`);
  }
  try {
    return toJson(data);
  } catch (thrown) {
    // The error for a BigInt or a cycle has no location in the plugin's code, unlike the error of a getter.
    const { message, location } = describeError(thrown);
    throw location ? thrown : new EngineError('invalid_output', `resultObject is not JSON: ${message}`);
  }
}

/** @param {any} tool */
async function stopTool(tool) {
  try {
    await tool.stop();
  } catch (thrown) {
    logWarning(`stop() of tool ${tool.name} failed`, thrown);
  }
}

/**
 * Renders `view`. A part that throws is `null`, so that the agent uses its default display for that part.
 * @param {any} tool
 * @param {Record<string, unknown>} view
 */
async function renderTool(tool, { width, ...view }) {
  /** @type {(part: string, make: () => unknown) => Promise<string | undefined>} */
  const renderPart = async (part, createValue) => {
    try {
      return toJson(await createValue());
    } catch (thrown) {
      logWarning(`${part} of tool ${tool.name} failed`, thrown);
      return undefined;
    }
  };
  const { presentation } = tool;
  const parts = [
    await renderPart('render.gui', () => tool.render?.gui?.(view)),
    await renderPart('render.cli', () => tool.render?.cli?.({ ...view, width })),
    await renderPart('presentation', () =>
      typeof presentation === 'function' ? presentation(view) : presentation,
    ),
  ];
  return { json: `[${parts.map((json) => json ?? 'null')}]` };
}
