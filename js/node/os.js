// `node:os`. It describes the plugin's sandbox: the host's name, user, addresses and load stay private.

import { defineLazily, load } from '../core/lazy.js';
import { countCores, processInfo, findOwner } from '../shared/process-info.js';
import process from './process.js';

const isWindows = processInfo.platform === 'win32';

/** @type {Record<string, string>} */
const TYPES = { linux: 'Linux', darwin: 'Darwin', win32: 'Windows_NT', freebsd: 'FreeBSD' };

const homedir = () => process.env.HOME || processInfo.env.HOME;

const describeCpu = () => ({
  model: 'unknown',
  speed: 0,
  times: { user: 0, nice: 0, sys: 0, idle: 0, irq: 0 },
});

const os = {
  EOL: isWindows ? '\r\n' : '\n',
  devNull: isWindows ? '\\\\.\\nul' : '/dev/null',
  arch: () => process.arch,
  machine: () => processInfo.machine,
  platform: () => processInfo.platform,
  type: () => TYPES[processInfo.platform] ?? processInfo.platform,
  endianness: () => (new Uint8Array(Uint16Array.of(1).buffer)[0] === 1 ? 'LE' : 'BE'),
  release: () => '0.0.0',
  version: () => `isoplug ${processInfo.versions.isoplug}`,
  hostname: () => 'localhost',
  homedir,
  tmpdir: () => (process.env.TMPDIR || processInfo.env.TMPDIR).replace(/(?<=.)\/$/, ''),
  userInfo: () => ({
    uid: -1,
    gid: -1,
    ...findOwner(),
    username: 'plugin',
    homedir: processInfo.env.HOME,
    shell: null,
  }),
  availableParallelism: () => countCores(),
  cpus: () => Array.from({ length: countCores() }, describeCpu),
  totalmem: () => processInfo.memoryLimit,
  freemem: () => process.availableMemory(),
  loadavg: () => [0, 0, 0],
  uptime: () => process.uptime(),
  networkInterfaces: () => ({}),
  getPriority: () => 0,
};

// Scripts write `${os.tmpdir}/x`, which Node allows.
for (const member of Object.values(os)) {
  if (typeof member === 'function') Object.assign(member, { [Symbol.toPrimitive]: () => member() });
}

function createConstants() {
  const { signals, errno } = load('node/internal/process/system.js');
  const levels = { LOW: 19, BELOW_NORMAL: 10, NORMAL: 0, ABOVE_NORMAL: -7, HIGH: -14, HIGHEST: -20 };
  const priority = Object.fromEntries(
    Object.entries(levels).map(([name, nice]) => [`PRIORITY_${name}`, nice]),
  );
  return { signals: Object.freeze(signals), errno, priority, dlopen: {} };
}

defineLazily(os, 'constants', createConstants, true);

export default os;
