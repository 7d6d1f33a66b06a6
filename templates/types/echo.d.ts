// Version 1 of Echo's plugin API, as isoplug runs it: a backend that is a JavaScript module, and
// the messages of a view. This module contains only types: use `import type`.

declare module 'isoplug/echo' {
  /** A backend's default export: the manifest's methods, by name. To fail, throw. */
  export type Backend = {
    [Name in keyof LifeCycle]?: (params: LifeCycle[Name], context: Context) => unknown;
  } & Record<string, (params: any, context: CallContext) => unknown>;

  export interface LifeCycle {
    'echo.initialize': {
      protocol: 'echo-jsonrpc-1';
      echo: { api: 1; version: string };
      plugin: { id: string; version: string };
      capabilities: string[];
    };
    'echo.configChanged': { scope: 'global' | 'workspace'; workspaceId: string };
    'echo.shutdown': {};
  }

  export interface Context {
    readonly pluginDir: string;
    /** The plugin's writable data directory. */
    readonly dataDir: string;
    /** Sends an event to the view that has this session. */
    emit(sessionId: string, topic: string, data?: unknown): void;
  }

  export interface CallContext extends Context {
    /** Aborts when the call is cancelled or times out. */
    readonly signal: AbortSignal;
  }

  /** Settings by their keys. */
  export type Config = Record<string, string | number | boolean | undefined>;

  export interface Invocation<Workspace> {
    invocationId: string;
    scope: { kind: 'global' | 'workspace'; workspaceId?: string; workspace: Workspace };
    /** Secrets are included. */
    config: Config;
    /** An RFC 3339 timestamp. */
    deadline: string;
  }

  /** `path` is given only with the `filesystem` permission. */
  export interface Root {
    id: string;
    path?: string;
  }

  /** The params of a tool's method. */
  export interface ToolCall<Arguments = Record<string, any>> extends Invocation<{
    id: string;
    roots: (Root & { label: string })[];
  }> {
    /** Validated against the tool's `inputSchema`. */
    arguments: Arguments;
  }

  /** The params of a method in `contributes.rpc`. */
  export interface RpcCall<Params = unknown> extends Invocation<Root> {
    sessionId: string;
    /** As the view sent them: no schema has checked these. */
    params: Params;
  }

  /** The `[params, result]` types of each method that a view can call on its host. */
  export interface BridgeMethods {
    'rpc.invoke': [{ method: string; params?: unknown }, any];
    'storage.get': [StorageKey, { value: any; found: boolean }];
    'storage.set': [StorageKey & { value: unknown }, { stored: true }];
    'storage.delete': [StorageKey, { deleted: true }];
    'window.close': [{}, { closed: true }];
    'window.setTitle': [{ title: string }, { title: string }];
    'notification.show': [{ message: string }, { shown: true }];
    'clipboard.write': [{ text: string }, { written: true }];
    'external.open': [{ url: string }, { opened: true }];
  }

  /** A function that sends one of the {@link BridgeMethods}, and waits for its response. */
  export type BridgeRequest = <Method extends keyof BridgeMethods>(
    method: Method,
    params: BridgeMethods[Method][0],
  ) => Promise<BridgeMethods[Method][1]>;

  export interface StorageKey {
    scope?: 'global' | 'workspace';
    key: string;
  }

  /** Every message after the first carries this. */
  export interface Identity {
    nonce: string;
    pluginId: string;
    viewId: string;
  }

  /** CSS custom properties, such as `--echo-accent`. */
  export type Theme = Record<`--echo-${string}`, string>;

  export interface Init extends Identity {
    type: 'echo-plugin-init';
    protocol: 'echo-ui-bridge-1';
    sessionId: string;
    workspaceId: string;
    /** Secrets are omitted. */
    config: Config;
    theme: Theme;
  }

  /** What a view receives from `window.parent`. */
  export type HostMessage =
    | Init
    | (Identity & { type: 'echo-plugin-response'; id: string; result?: unknown; error?: string })
    | (Identity & { type: 'echo-plugin-event'; topic: string; data: unknown })
    | (Identity & { type: 'echo-plugin-theme'; theme: Theme });
}
