// `node:tty`. A plugin has no terminal.

import { createNodeError } from './internal/errors.js';

function createTerminalStubClass() {
  return class {
    constructor() {
      throw createNodeError(
        Error,
        'ERR_TTY_INIT_FAILED',
        'TTY initialization failed: a plugin has no terminal',
      );
    }

    // Packages call these two on the prototype, to choose whether to colour their output.
    getColorDepth() {
      return 1;
    }

    hasColors(count = 16) {
      return count <= 2;
    }
  };
}

export default {
  isatty: () => false,
  ReadStream: createTerminalStubClass(),
  WriteStream: createTerminalStubClass(),
};
