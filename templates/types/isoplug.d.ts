// What the plugin formats have in common. These modules contain only types: use `import type`.

declare module 'isoplug' {
  export type Awaitable<T> = T | PromiseLike<T>;

  /** The permissions that a plugin requests. The engine denies all other access. */
  export interface Permissions {
    /** Hosts, such as `api.example.com` or `*.example.org:8443`. */
    network?: readonly string[];
    /** Access to the workspace. */
    filesystem?: 'none' | 'read' | 'write';
    /** Programs. The operator must allow them too. */
    exec?: boolean | readonly string[];
    secrets?: readonly string[];
    /** Environment variables. The operator must allow them too. */
    env?: readonly string[];
    /** Changing or approving other tools' calls, and `shell.env`. The operator must allow it too. */
    intercept?: boolean;
  }

  export interface Runtime {
    /** The global `fetch`, which reaches only the declared hosts. */
    fetch(input: string | URL | Request, init?: RequestInit): Promise<Response>;
    /** Rejects if the id is not declared, or has no value. */
    secret(id: string): Promise<string>;
    /** Runs a program, with no shell. */
    exec(program: string, args?: readonly string[], options?: ExecOptions): Promise<ExecResult>;
  }

  export interface ExecOptions {
    cwd?: string;
    input?: string | Uint8Array;
    env?: Record<string, string | undefined>;
    timeoutMs?: number;
    signal?: AbortSignal;
  }

  export interface ExecResult {
    code: number;
    stdout: string;
    stderr: string;
  }

  /** The agent's context for a call. */
  export interface CallFacts {
    taskId?: string;
    callId?: string;
    agentId?: string;
    workspace?: string;
  }

  export interface Registration {
    /** Removes the registration. */
    dispose(): Promise<void>;
  }

  /** Runs at unload, reload and shutdown. */
  export type CleanUp = (() => unknown) | { dispose(): unknown };

  /** A JSON Schema, or a Zod 4 schema. */
  export type Schema = object;

  /** The type of the values that a schema accepts. */
  export type Infer<S> = S extends { _zod: { output: infer Output } }
    ? Output
    : S extends { const: infer Value }
      ? Value
      : S extends { enum: readonly (infer Value)[] }
        ? Value
        : S extends { properties: object }
          ? Fields<S>
          : S extends { items: infer Item }
            ? Infer<Item>[]
            : S extends { type: infer Name extends keyof Types }
              ? Types[Name]
              : S extends { type: readonly (infer Name extends keyof Types)[] }
                ? Types[Name]
                : any;

  /** As {@link Infer}, for arguments and options, whose top-level defaults are filled in. */
  export type Parsed<S> = S extends { properties: infer Properties }
    ? Infer<S> & { -readonly [Key in Defaulted<Properties>]: Infer<Properties[Key]> }
    : Infer<S>;

  interface Types {
    string: string;
    number: number;
    integer: number;
    boolean: boolean;
    null: null;
    array: any[];
    object: Record<string, any>;
  }

  type Needed<S> = S extends { required: readonly (infer Key)[] } ? Key : never;

  type Defaulted<Properties> = {
    [Key in keyof Properties]: Properties[Key] extends { default: {} } ? Key : never;
  }[keyof Properties];

  type Fields<S extends { properties: object }, Properties = S['properties']> = {
    -readonly [Key in keyof Properties & Needed<S>]: Infer<Properties[Key]>;
  } & { -readonly [Key in Exclude<keyof Properties, Needed<S>>]?: Infer<Properties[Key]> };
}
