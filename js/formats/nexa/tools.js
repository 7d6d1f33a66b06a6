import { CallContext } from '../../core/context.js';
import { describeError, logWarning } from '../../core/errors.js';
import { host, isNonBlankString, toJson } from '../../core/host.js';
import { Parameters } from '../../core/schema.js';
import { RiskLevel } from '../../sdk/nexa.js';
import { registerDefinition } from './definition.js';
import { toReply } from './results.js';

/** @type {unknown[]} */
const RISKS = Object.values(RiskLevel);

const FIELD_RULES = /** @type {const} */ ({
  name: 'text',
  description: 'text',
  execute: 'function',
  assessRisk: 'function?',
  summarize: 'function?',
});

/** @param {any} tool */
export function registerTool(tool) {
  return registerDefinition('tool', tool, FIELD_RULES, (expose) => describeTool(tool, expose));
}

/**
 * @param {any} tool
 * @param {import('../../core/registrations.js').Expose} expose
 */
function describeTool(tool, expose) {
  const parameters = readSchema(tool);
  return {
    description: tool.description,
    inputSchema: parameters.json,
    risk: tool.risk ?? RiskLevel.Destructive,
    assessesRisk: tool.assessRisk !== undefined,
    attaches: true,
    prepare: expose(async (args, context) => {
      const input = parameters.parseFor(args, context);
      return {
        json: toJson({ risk: await assessRisk(tool, input), summary: await summarizeCall(tool, input) }),
      };
    }),
    execute: expose((args, json, call) => {
      const context = Object.assign(new CallContext(json, call, 'signal'), {
        /** @param {unknown} update */
        progress(update) {
          if (typeof update === 'string') host.progress(call.id, 'replace', update);
          else host.progress(call.id, 'json', toJson(update) ?? 'null');
        },
      });
      call.toReply = toReply;
      return tool.execute(parameters.parseFor(args, json), context);
    }),
  };
}

/** @param {any} tool */
function readSchema({ name, inputSchema = { type: 'object' } }) {
  try {
    return new Parameters(inputSchema);
  } catch (cause) {
    throw new TypeError(`the tool "${name}": inputSchema: ${describeError(cause).message}`, { cause });
  }
}

/**
 * Returns the result of `tool.assessRisk(input)`, or `destructive` if that throws or is invalid.
 * @param {any} tool
 * @param {unknown} input
 */
async function assessRisk(tool, input) {
  try {
    const risk = await tool.assessRisk?.(input);
    if (risk === undefined || RISKS.includes(risk)) return risk;
    throw new TypeError(`assessRisk must return one of ${RISKS.join(', ')}`);
  } catch (thrown) {
    logWarning(`assessRisk() of tool ${tool.name} failed, so the call counts as destructive`, thrown);
    return RiskLevel.Destructive;
  }
}

/**
 * @param {any} tool
 * @param {unknown} input
 */
async function summarizeCall(tool, input) {
  try {
    const summary = await tool.summarize?.(input);
    return isNonBlankString(summary) ? summary : undefined;
  } catch (thrown) {
    logWarning(`summarize() of tool ${tool.name} failed`, thrown);
    return undefined;
  }
}
