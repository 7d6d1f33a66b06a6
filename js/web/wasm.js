// Applies the memory limit to WebAssembly. Every memory is created by the constructor here, which caps and
// counts it: `src/isolate/wasm.rs` rewrites modules to import the memories that they define.
//
// Plugin code can run before this module does, so no original constructor, no unmodified module and no
// size may pass through a built-in that a plugin can replace, such as the array iterator.

import { primordials } from 'ext:core/mod.js';
import { host } from '../core/host.js';
import { chargeMapping, checkMemoryLimit, interceptConstructor } from '../core/metering.js';
import { settleLater } from '../shared/jobs.js';

const {
  BigInt,
  MathFloor,
  MathMin,
  Number,
  ObjectAssign,
  ObjectGetOwnPropertyDescriptor,
  SafeWeakMap,
  uncurryThis,
} = primordials;

const PAGE_BYTES = 64 << 10;
const MAX_32_BIT_PAGE_COUNT = 1 << 16;
const SHARED = 2;
const ADDRESS_64 = 4;
/** The name under which a module imports its own memories. */
const MEMORY_IMPORT_MODULE = 'isoplug:memories';

/** @type {WeakMap<object, [flags: number, initial: number, maximum: number][]>} */
const ownMemories = new SafeWeakMap();

/** @param {any} wasm The `WebAssembly` namespace. */
export function meterNamespace(wasm) {
  const getBuffer = uncurryThis(ObjectGetOwnPropertyDescriptor(wasm.Memory.prototype, 'buffer')?.get);

  interceptConstructor(wasm, 'Memory', (construct, { address, initial, maximum, shared }) => {
    const size = Number(initial) * PAGE_BYTES;
    checkMemoryLimit(size);
    const toPages = address === 'i64' ? BigInt : Number;
    const maxPageCount = address === 'i64' ? Infinity : MAX_32_BIT_PAGE_COUNT;
    const capped = MathMin(
      Number(maximum ?? maxPageCount),
      maxPageCount,
      MathFloor(host.memoryLimit() / PAGE_BYTES),
    );
    const memory = construct({
      address,
      initial: toPages(size / PAGE_BYTES),
      maximum: toPages(capped),
      shared,
    });
    chargeMapping(memory, getBuffer(memory), size);
    return memory;
  });

  interceptConstructor(wasm, 'Module', (construct, bytes, options) => {
    const rewritten = host.importMemories(bytes, MEMORY_IMPORT_MODULE);
    if (rewritten === undefined) throw new wasm.CompileError('the bytes are not a WebAssembly module');
    const module = construct(rewritten[0], options);
    chargeMapping(module);
    const [, ...memories] = rewritten;
    ownMemories.set(module, memories);
    return module;
  });

  const { Memory, Module } = wasm;
  interceptConstructor(wasm, 'Instance', (construct, module, imports) => {
    const memories = ownMemories.get(module)?.map(([flags, initial, maximum]) => {
      const address = flags & ADDRESS_64 ? 'i64' : 'i32';
      return new Memory({ address, initial, maximum, shared: Boolean(flags & SHARED) });
    });
    return construct(
      module,
      memories?.length ? { __proto__: imports, [MEMORY_IMPORT_MODULE]: memories } : imports,
    );
  });

  const listImports = Module.imports;
  Module.imports = (/** @type {object} */ module) =>
    listImports(module).filter(
      (/** @type {{module: string}} */ entry) => entry.module !== MEMORY_IMPORT_MODULE,
    );

  // V8's implementations would bypass the constructors above, and compile outside the plugin's deadline.
  const { Instance } = wasm;
  /** @type {(bytes: unknown, options?: unknown) => Promise<object>} */
  const compile = (bytes, options) => settleLater(() => new Module(bytes, options));
  /** @type {(source: unknown, imports?: object, options?: unknown) => Promise<object>} */
  const instantiate = async (source, imports, options) => {
    const module = await (source instanceof Module ? source : compile(source, options));
    const instance = new Instance(module, imports);
    return module === source ? instance : { module, instance };
  };
  /** @type {(next: Function) => (response: any, ...rest: unknown[]) => Promise<object>} */
  const toStreaming =
    (next) =>
    async (response, ...rest) =>
      next(await (await response).arrayBuffer(), ...rest);
  const [compileStreaming, instantiateStreaming] = [compile, instantiate].map(toStreaming);
  ObjectAssign(wasm, { compile, instantiate, compileStreaming, instantiateStreaming });
}
