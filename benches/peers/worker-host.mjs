// The comparison: a minimal worker-per-plugin host, modelled on Nexa's
// (no permissions, limits or schema checks). Runs on Node, Deno and Bun; prints one JSON object.
// Usage: node worker-host.mjs DIR URL PART    (DIR is what ../speed prepares, and URL its HTTP server)
import { Worker, isMainThread, parentPort, workerData } from 'node:worker_threads';
import module from 'node:module';
import { resolve } from 'node:path';
import process from 'node:process';
import { pathToFileURL } from 'node:url';

async function servePlugin(entry) {
  module.enableCompileCache?.();
  const hooks = new Map();
  const tools = new Map();
  const { default: plugin } = await import(entry);
  await plugin.setup({
    hooks: { on: (name, callback) => hooks.set(name, callback) },
    tools: { register: (tool) => (tool.parameters.toJSONSchema(), tools.set(tool.name, tool)) },
  });
  parentPort.on('message', async ({ id, hook, tool, input, output }) => {
    if (hook) await hooks.get(hook)(input, output);
    else output = await tools.get(tool).execute(tools.get(tool).parameters.parse(input));
    parentPort.postMessage({ id, output });
  });
  parentPort.postMessage({ id: 0 });
  setTimeout(() => module.flushCompileCache?.(), 0);
}

async function activate(name, file = 'index.mjs') {
  const entry = pathToFileURL(resolve(process.argv[2], 'plugins', name, file)).href;
  const worker = new Worker(new URL(import.meta.url), { workerData: entry });
  const waiting = new Map();
  let lastId = 0;
  worker.on('message', ({ id, output }) => (waiting.get(id)(output), waiting.delete(id)));
  await new Promise((ready, fail) => (waiting.set(0, ready), worker.on('error', fail)));
  const call = (request) =>
    new Promise((done) => (waiting.set(++lastId, done), worker.postMessage({ id: lastId, ...request })));
  return { call, stop: () => worker.terminate() };
}

const pause = (ms) => new Promise((done) => setTimeout(done, ms));

const metrics = {};

const getCpuMs = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000;

/** Records the median, the 99th percentile and the mean CPU time of `work`, in the unit that ends `key`. */
async function time(key, runs, work, { between, operationCount = 1 } = {}) {
  const times = [];
  const cpuBefore = getCpuMs();
  for (let run = 0; run < runs; run++) {
    const start = performance.now();
    const result = await work();
    times.push(performance.now() - start);
    if (between) await between(result);
  }
  const scale = (key.endsWith('_us') ? 1000 : 1) / operationCount;
  metrics[`${key}_cpu`] = (scale * (getCpuMs() - cpuBefore)) / runs;
  times.sort((a, b) => a - b);
  metrics[key] = scale * times[runs >> 1];
  metrics[`${key}_p99`] = scale * times[Math.floor(runs * 0.99)];
}

const runHeadersHook = (plugin, output = { headers: { accept: 'application/json' } }) =>
  plugin.call({ hook: 'chat.headers', input: { taskId: 't1', workspace: '/w' }, output });
const stopAndPause = { between: async (plugin) => (await pause(20), await plugin.stop(), pause(20)) };

const parts = {
  async hooks() {
    let plugins;
    const rssBefore = process.memoryUsage().rss;
    await time('activate_100_ms', 1, async () => {
      plugins = await Promise.all(Array.from({ length: 100 }, () => activate('header')));
    });
    await pause(1000);
    metrics.idle_plugin_mib = (process.memoryUsage().rss - rssBefore) / 100 / 2 ** 20;

    await time('hook_burst_us', 10000, () => runHeadersHook(plugins[0]));
    await time('hook_after_idle_us', 300, () => runHeadersHook(plugins[0]), { between: () => pause(5) });
    await time('hook_chain_10_us', 1000, async () => {
      let output;
      for (const plugin of plugins.slice(0, 10)) output = await runHeadersHook(plugin, output);
    });
    await Promise.all(plugins.map((plugin) => plugin.stop()));
  },

  async small() {
    await time('activate_typescript_ms', 11, () => activate('typescript', 'index.mts'), stopAndPause);
    await time('activate_ms', 21, () => activate('header'), stopAndPause);
  },

  async large() {
    await time('activate_zod_ms', 21, () => activate('zod-tool'), stopAndPause);
    await time('activate_bundle_ms', 11, () => activate('bundle'), stopAndPause);
  },

  async tools() {
    const tools = await activate('zod-tool');
    const echo = (text) => tools.call({ tool: 'echo', input: { text } });
    const mebibyte = 'é-text, '.repeat(2 ** 20 / 9);
    await time('tool_burst_us', 10000, () => echo('hello'));
    await time('tool_1mib_us', 200, () => echo(mebibyte));
    const callConcurrently = () => Promise.all(Array.from({ length: 64 }, () => echo('hello')));
    await time('tool_64_in_flight_us', 500, callConcurrently, { operationCount: 64 });

    const io = await activate('io');
    const path = resolve(process.argv[2], 'plugins/io/index.mjs');
    await time('tool_10000_rows_ms', 51, () => io.call({ tool: 'rows', input: { count: 10000 } }));
    await time('read_file_us', 51, () => io.call({ tool: 'read', input: { path, times: 200 } }), {
      operationCount: 200,
    });
    await time('fetch_us', 1000, () => io.call({ tool: 'fetch', input: { url: process.argv[3] } }));
  },
};

async function measure() {
  await parts[process.argv[4]]();
  console.log(JSON.stringify(metrics));
  process.exit(0);
}

await (isMainThread ? measure() : servePlugin(workerData));
