// `node:process`. It represents the plugin, and has no effect on the host's process. Most plugins use it,
// often only for `env`, so its large dependencies load at first use.

import { core } from 'ext:core/mod.js';
import { reportCrash, describeError, uncaught } from '../core/errors.js';
import { defineLazily, load } from '../core/lazy.js';
import { createRequire } from '../core/modules.js';
import { nextTick } from '../core/timers.js';
import { getCpuTime, processInfo, findOwner } from '../shared/process-info.js';
import { EventEmitter } from './internal/events/emitter.js';
import { validateArray, validateInteger, validateString } from './internal/validate.js';

/** The release of Node whose behaviour the `node:` modules follow. */
const NODE_VERSION = '26.0.0';

/** @type {Record<string, string>} Maps Rust's architecture names to Node's. */
const ARCHITECTURES = {
  x86_64: 'x64',
  x86: 'ia32',
  aarch64: 'arm64',
  powerpc64: 'ppc64',
  loongarch64: 'loong64',
};

/** Assigned values are converted to strings. */
const env = new Proxy(
  { ...processInfo.env },
  {
    set: (variables, name, value) => Reflect.set(variables, `${/** @type {string} */ (name)}`, `${value}`),
  },
);

let cwd = processInfo.cwd;

/** @param {string} directory */
function chdir(directory) {
  validateString(directory, 'directory');
  const target = load('node/path.js').default.resolve(directory);
  // A plugin starts in the workspace, so it may return there even without read permission.
  cwd = target === processInfo.cwd ? target : resolveDirectory(target);
}

/** @param {string} path */
function resolveDirectory(path) {
  const fs = load('node/fs.js').default;
  try {
    if (fs.statSync(path).isDirectory()) return fs.realpathSync(path);
    throw load('node/internal/process/system.js').createSystemError('chdir', 'ENOTDIR');
  } catch (error) {
    throw Object.assign(/** @type {Error} */ (error), { syscall: 'chdir', path: cwd, dest: path });
  }
}

/** @param {string} reason @returns {never} */
function terminate(reason) {
  reportCrash(reason, describeError(new Error(reason)).location);
  // V8 checks for termination at the next loop iteration, so the caller's code does not continue.
  for (;;);
}

/** @param {number | string} [code] */
function exit(code) {
  if (code !== undefined && code !== null) {
    validateInteger(typeof code === 'string' && Number.isInteger(+code) ? +code : code, 'code');
    process.exitCode = Number(code);
  }
  try {
    if (!process._exiting) {
      process._exiting = true;
      process.emit('exit', process.exitCode ?? 0);
    }
  } finally {
    terminate(`the plugin called process.exit(${process.exitCode ?? 0})`);
  }
}

const getUptimeMs = () => load('web/performance.js').performance.now();

/** @param {[number, number]} [since] */
function hrtime(since) {
  if (since !== undefined) validateArray(since, 'time');
  const elapsed = hrtime.bigint() - BigInt(since?.[0] ?? 0) * 1_000_000_000n - BigInt(since?.[1] ?? 0);
  return [Number(elapsed / 1_000_000_000n), Number(elapsed % 1_000_000_000n)];
}

hrtime.bigint = () => BigInt(Math.round(getUptimeMs() * 1e6));

function memoryUsage() {
  const { physicalTotal, heapTotal, heapUsed, external } = core.memoryUsage();
  return { rss: physicalTotal + external, heapTotal, heapUsed, external, arrayBuffers: external };
}

memoryUsage.rss = () => memoryUsage().rss;

/** @param {{user: number}} [since] */
const cpuUsage = (since) => ({ user: getCpuTime() - (since?.user ?? 0), system: 0 });

/** @param {string} id */
function getBuiltinModule(id) {
  validateString(id, 'id');
  return load('node/module.js').default.isBuiltin(id) ? createRequire('')(id) : undefined;
}

/** @param {string | URL} [path] */
function loadEnvFile(path = '.env') {
  const text = load('node/fs.js').default.readFileSync(path, 'utf8');
  const variables = load('node/internal/util/parse-env.js').parseEnv(text);
  for (const [name, value] of Object.entries(variables)) process.env[name] ??= value;
}

/** @type {any} */
const process = Object.assign(new EventEmitter(), {
  [Symbol.toStringTag]: 'process',
  title: 'isoplug',
  version: `v${NODE_VERSION}`,
  versions: { node: NODE_VERSION, ...processInfo.versions },
  release: { name: 'node' },
  features: { inspector: false, require_module: true },
  config: { variables: {} },
  platform: processInfo.platform,
  arch: ARCHITECTURES[processInfo.machine] ?? processInfo.machine,
  pid: processInfo.pid,
  ppid: 0,
  // A bare name, so that spawning it runs the Node that the operator granted, never the host executable.
  execPath: 'node',
  execArgv: [],
  argv0: 'node',
  argv: ['node', processInfo.package],
  allowedNodeEnvironmentFlags: new Set(),
  exitCode: undefined,
  env,
  loadEnvFile,
  cwd: () => cwd,
  chdir,
  umask: () => 0o022,
  exit,
  abort: () => terminate('the plugin called process.abort()'),
  kill: (/** @type {unknown[]} */ ...args) =>
    load('node/internal/process/kill.js').kill(process, terminate, ...args),
  emitWarning: (/** @type {unknown[]} */ ...args) =>
    load('node/internal/process/warnings.js').emitWarning(process, ...args),
  nextTick,
  hrtime,
  uptime: () => getUptimeMs() / 1000,
  memoryUsage,
  cpuUsage,
  threadCpuUsage: cpuUsage,
  constrainedMemory: () => processInfo.memoryLimit,
  availableMemory: () => Math.max(0, processInfo.memoryLimit - memoryUsage.rss()),
  getBuiltinModule,
  sourceMapsEnabled: false,
  setSourceMapsEnabled() {},
});

if (processInfo.platform !== 'win32') {
  process.getuid = process.geteuid = () => findOwner()?.uid;
  process.getgid = process.getegid = () => findOwner()?.gid;
  process.getgroups = () => [process.getgid()];
}

const loadStdio = () => load('node/internal/process/stdio.js');
defineLazily(process, 'stdin', () => loadStdio().openInput(), true);
defineLazily(process, 'stdout', () => loadStdio().openOutput(1), true);
defineLazily(process, 'stderr', () => loadStdio().openOutput(2), true);

uncaught.handle = (thrown, rejected) => {
  if (rejected && process.emit('unhandledRejection', thrown, rejected)) return true;
  const origin = rejected ? 'unhandledRejection' : 'uncaughtException';
  process.emit('uncaughtExceptionMonitor', thrown, origin);
  return process.emit('uncaughtException', thrown, origin);
};

export default process;
