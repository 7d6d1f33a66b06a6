// What deno_core, deno_web and the engine's own lazy globals provide.

declare module 'ext:*';

declare var process: any;
declare var Buffer: any;

interface ErrorConstructor {
  captureStackTrace(target: object, above?: Function): void;
  prepareStackTrace?: (error: Error, frames: any[]) => unknown;
  stackTraceLimit: number;
}
