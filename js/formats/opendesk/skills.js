// Skills and MCP servers. Both are data, which the engine checks.

import { registerContribution } from '../../core/registrations.js';
import { describeTool } from './tools.js';

/** @param {any} skill */
export function registerSkill(skill) {
  if (!Array.isArray(skill?.tools ?? [])) {
    throw new TypeError('plugin.skill_definition_invalid: tools must be a list of tools');
  }
  return registerContribution('skill', (expose) => ({
    ...skill,
    tools: skill?.tools?.map((/** @type {unknown} */ tool) => describeTool(tool, expose)),
  }));
}

/** @param {any} server */
export function registerMcpServer(server) {
  return registerContribution('mcpServer', () => ({ ...server }));
}
