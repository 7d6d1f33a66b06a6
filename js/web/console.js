import { core } from 'ext:core/mod.js';
import { Console, setNoColorFns } from 'ext:deno_web/01_console.js';
import { host } from '../core/host.js';
import { injected } from '../core/injected.js';
import { defineLazily } from '../core/lazy.js';

// The output goes to a log, not to a terminal.
const returnTrue = () => true;
setNoColorFns(returnTrue, returnTrue);

/** deno_web ends each message with a line feed, and uses the same log levels as the engine. */
export const console = new Console((/** @type {string} */ text, /** @type {number} */ level) =>
  host.log(level, text.replace(/\n$/, '')),
);

defineLazily(console, 'Console', injected.loadConsoleClass, true);

// The inspector receives messages only from V8's own console.
if (Symbol.for('isoplug.inspected') in globalThis) {
  for (const method of ['debug', 'error', 'info', 'log', 'warn']) {
    console[method] = core.callConsole.bind(console, core.v8Console[method], console[method]);
  }
}
