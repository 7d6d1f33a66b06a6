import { core } from 'ext:core/mod.js';

// Linking the module of all ops would double the cost of `navigator`, which packages read as they load.
const { op_process_info } = core.ops;

/**
 * The plugin's process environment. `callTime` is the timeout of a tool call and `cleanupTimeout` that of
 * cleanup, both in milliseconds.
 * @type {{env: Record<string, string>, cwd: string, package: string, platform: string, machine: string,
 *   pid: number, memoryLimit: number, callTime: number, cleanupTimeout: number,
 *   versions: Record<string, string>}}
 */
export const processInfo = op_process_info('process');

/** @returns {number} */
export const countCores = () => op_process_info('cores');

/**
 * Returns the owner of the plugin's files, or `null` on a system without user ids.
 * @returns {{uid: number, gid: number} | null}
 */
export const findOwner = () => op_process_info('owner');

/** Returns the CPU time of the plugin's thread, in microseconds. @returns {number} */
export const getCpuTime = () => op_process_info('cpuTime') ?? 0;
