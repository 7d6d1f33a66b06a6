// `Console`: a console that writes to streams. Programs parse its output, so it uses Node's format.

import { getDisplayWidth } from './ansi.js';
import { createNodeError } from './errors.js';
import { formatWithOptions } from './format.js';
import { inspect } from './inspect.js';
import { isObject, validateArray } from './validate.js';

/** @param {string[][]} columns The cells of each column, the heading first. */
function formatTable(columns) {
  const widths = columns.map((cells) =>
    cells.reduce((maximum, formatCell) => Math.max(maximum, getDisplayWidth(formatCell)), 0),
  );
  /** @param {string} corners */
  const formatRule = ([left, middle, right]) =>
    left + widths.map((width) => '─'.repeat(width + 2)).join(middle) + right;
  const [heading, ...rows] = columns[0].map((_, row) => {
    const padded = columns.map(
      (cells, index) => cells[row] + ' '.repeat(widths[index] - getDisplayWidth(cells[row])),
    );
    return `│ ${padded.join(' │ ')} │`;
  });
  return [formatRule('┌┬┐'), heading, formatRule('├┼┤'), ...rows, formatRule('└┴┘')].join('\n');
}

/**
 * @param {object} data
 * @param {string[] | undefined} names
 * @param {(value: unknown) => string} formatValue
 */
function buildColumns(data, names, formatValue) {
  if (data instanceof Map || data instanceof Set) {
    const values = [...data.values()];
    const keys = data instanceof Map ? [['Key', ...[...data.keys()].map(formatValue)]] : [];
    return [
      ['(iteration index)', ...values.map((_, index) => formatValue(index))],
      ...keys,
      ['Values', ...values.map(formatValue)],
    ];
  }
  const rows = Object.values(data);
  const fields = names ?? new Set(rows.filter(isObject).flatMap(Object.keys));
  const columns = [...fields].map((name) => [
    name,
    ...rows.map((row) =>
      isObject(row) && Object.hasOwn(row, name) ? formatValue(Reflect.get(row, name)) : '',
    ),
  ]);
  if (!names && !rows.every(isObject))
    columns.push(['Values', ...rows.map((row) => (isObject(row) ? '' : formatValue(row)))]);
  return [['(index)', ...Object.keys(data)], ...columns];
}

/** @param {number} time In milliseconds. */
const formatDuration = (time) =>
  time < 1000 ? `${Number(time.toFixed(3))}ms` : `${(time / 1000).toFixed(3)}s`;

/** @param {any} options @returns {Record<string, (...args: any[]) => void>} */
function createMethods({ stdout, stderr, colorMode, inspectOptions, groupIndentation = 2 }) {
  const style = { colors: colorMode === true, ...inspectOptions };
  const counts = new Map();
  const starts = new Map();
  let indent = '';
  /** @param {any} stream @param {string} text */
  const write = (stream, text) => void stream.write(`${indent}${text.replaceAll('\n', `\n${indent}`)}\n`);
  /** @param {unknown[]} values */
  const log = (...values) => write(stdout, formatWithOptions(style, ...values));
  /** @param {unknown[]} values */
  const warn = (...values) => write(stderr, formatWithOptions(style, ...values));
  /** @param {unknown[]} title */
  const group = (...title) => {
    if (title.length > 0) log(...title);
    indent += ' '.repeat(groupIndentation);
  };
  /** @param {unknown} label @param {unknown[]} values */
  const timeLog = (label = 'default', ...values) => {
    const start = starts.get(`${label}`);
    if (start === undefined) process.emitWarning(`No timer is named '${label}'`);
    else log('%s: %s', label, formatDuration(performance.now() - start), ...values);
  };
  /** @param {unknown} value */
  const formatCell = (value) => {
    const isWide = isObject(value) && !Array.isArray(value) && Object.keys(value).length > 2;
    return inspect(value, { depth: isWide ? -1 : 0, maxArrayLength: 3, breakLength: Infinity, ...style });
  };
  return {
    log,
    info: log,
    debug: log,
    dirxml: log,
    warn,
    error: warn,
    dir: (value, options) => write(stdout, inspect(value, { customInspect: false, ...style, ...options })),
    trace(...values) {
      const trace = { name: 'Trace', message: formatWithOptions(style, ...values), stack: '' };
      Error.captureStackTrace(trace);
      write(stderr, trace.stack);
    },
    assert(condition, ...values) {
      if (condition) return;
      if (typeof values[0] === 'string') warn(`Assertion failed: ${values[0]}`, ...values.slice(1));
      else warn('Assertion failed', ...values);
    },
    table(data, names) {
      if (names !== undefined) validateArray(names, 'properties');
      log(isObject(data) ? formatTable(buildColumns(data, names, formatCell)) : data);
    },
    count(label = 'default') {
      counts.set(`${label}`, (counts.get(`${label}`) ?? 0) + 1);
      log('%s: %d', label, counts.get(`${label}`));
    },
    countReset: (label = 'default') => void counts.delete(`${label}`),
    group,
    groupCollapsed: group,
    groupEnd: () => void (indent = indent.slice(groupIndentation)),
    time: (label = 'default') => void starts.set(`${label}`, starts.get(`${label}`) ?? performance.now()),
    timeLog,
    timeEnd(label = 'default') {
      timeLog(label);
      starts.delete(`${label}`);
    },
    // Only a terminal can be cleared.
    clear() {},
  };
}

/** @type {WeakMap<object, ReturnType<typeof createMethods>>} */
const methods = new WeakMap();
const METHOD_NAMES = Object.keys(createMethods({}));

/**
 * Not a class, as Node's may be called without `new`.
 * @this {any} @param {any} options The output stream, or an object with `stdout` and `stderr`. @param {any}
 *   [errors]
 * @returns {any}
 */
export function Console(options, errors) {
  if (!(this instanceof Console)) return Reflect.construct(Console, [options, errors]);
  const settings = typeof options?.write === 'function' ? { stdout: options, stderr: errors } : options;
  const streams = { stdout: settings?.stdout, stderr: settings?.stderr ?? settings?.stdout };
  for (const [name, stream] of Object.entries(streams)) {
    if (typeof stream?.write === 'function') continue;
    const message = `Console expects a writable stream instance for ${name}`;
    throw createNodeError(TypeError, 'ERR_CONSOLE_WRITABLE_STREAM', message);
  }
  methods.set(this, createMethods({ ...settings, ...streams }));
  for (const name of METHOD_NAMES) Reflect.set(this, name, Reflect.get(this, name).bind(this));
  return this;
}

for (const name of METHOD_NAMES) {
  /** @this {object} @param {unknown[]} args */
  Console.prototype[name] = function (...args) {
    methods.get(this)?.[name](...args);
  };
}
