/** The ops of `src/isolate/bindings.rs` and `src/isolate/modules/ops.rs`. */
interface Host {
  /** Completes `call` with its result, or with an error if the result exceeds `limit` bytes. */
  reply(call: number, limit: number, text: string | undefined, json: string | undefined): void;
  /** Completes `call` with an error, whose `kind` is a code of the line protocol. */
  fail(call: number, kind: string, message: string, location: string | undefined): void;
  /** Returns the result of `value` if that is a fulfilled promise, and otherwise `value` itself. */
  peek(value: unknown): any;
  progress(call: number, kind: 'append' | 'replace' | 'json', text: string): void;
  /** Adds a contribution and returns its id, or throws if the engine rejects it. */
  register(json: string): number;
  unregister(id: number): void;
  /** Levels run from 0 for debug to 3 for error. */
  log(level: number, text: string): void;
  /** Sends a view the `{sessionId, topic, data}` that `json` holds. */
  uiEvent(json: string): void;
  /** Queues a message of `channel`. Returns false if the queue is full, and throws if it rejects `json`. */
  deliver(channel: string, json: string): boolean;
  /** Terminates the isolate, and reports a crash. */
  crash(message: string, location: string | undefined): void;
  /** Restarts the timeout for a timer callback. If false, defer it to the next event loop iteration. */
  startTimerCallback(callId: number, delayMs: number): boolean;
  /** Throws if `schema` is invalid. Returns the validation error of `json`, if there is one. */
  checkSchema(schema: string, json?: string): string | undefined;
  /** Returns a structured clone of `value`. `cloneHostObject` clones each object that has `brand`. */
  clone(
    value: unknown,
    brand: symbol,
    cloneHostObject: (object: any) => unknown,
    throwDataCloneError: (message: string) => void,
  ): any;

  /** The plugin's memory limit in bytes. */
  memoryLimit(): number;
  /** Charges pages that V8 maps for as long as `owner` lives, and `buffer` beyond `countedBytes`. */
  chargeMapping(owner: object, buffer?: ArrayBufferLike, countedBytes?: number): void;
  /** Rewrites a Wasm module to import its own memories from `from`. `undefined` if it is malformed. */
  importMemories(
    bytes: BufferSource,
    from: string,
  ): [bytes: ArrayBuffer, ...memories: [flags: number, initial: number, maximum: number][]] | undefined;

  /** The URL of the module that a plugin's `specifier` names. */
  resolve(specifier: string, referrer: string, by: 'require' | 'import' | 'import.meta'): string;
  /** Links and starts an ES module. With `isSync`, top-level await is an error. */
  evaluate(url: string, isSync: boolean): [evaluated: Promise<void>, namespace: any];
  /** The function of a CommonJS file, the text of a JSON file, or `undefined` for an ES module. */
  compileCommonJs(path: string): Function | string | undefined;
  /** Statically analyzes a plugin's source. `task` and the result are JSON. */
  analyze(task: string): string;
  /** The names that a `node:` module exports in Node or, with no URL, the modules themselves. */
  builtinExports(url?: string): string[];
  /** Whether the engine has an internal module of this name. */
  hasBuiltin(url: string): boolean;
  /** The file that a `file:` URL or an absolute path names, and its directory. */
  getModulePath(name: string): [file: string, directory: string] | undefined;
  /** `file:line:column` in the source that the author wrote. */
  originalPosition(name: string, line: number, column: number): string;
}
