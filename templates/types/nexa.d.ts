// Nexa's plugin API, as isoplug runs it. Needs isoplug.d.ts beside it.
// Nexa does not publish its commands, hooks, channels and providers: those shapes are isoplug's.

declare module 'nexa-plugin' {
  import type { Awaitable, CallFacts, CleanUp, Parsed, Registration, Runtime, Schema } from 'isoplug';

  /** Returns its argument, and gives it types. */
  export function definePlugin(plugin: Plugin): Plugin;

  export const RiskLevel: {
    readonly Read: 'read';
    readonly Write: 'write';
    readonly Execute: 'execute';
    readonly Destructive: 'destructive';
  };
  export type RiskLevel = (typeof RiskLevel)[keyof typeof RiskLevel];

  export interface Plugin {
    id: string;
    activate(api: PluginApi): Awaitable<CleanUp | void>;
    deactivate?(): unknown;
  }

  /** Each name that is registered must be in the manifest's `contributes`. */
  export interface PluginApi {
    readonly id: string;
    readonly pluginDir: string;
    /** The plugin's writable data directory, which persists across updates. */
    readonly dataDir: string;
    /** The operator's `config.json`, over the defaults of the manifest's `configSchema`. */
    readonly config: Readonly<Record<string, any>>;
    /** `exec` is defined only if the manifest declares it. */
    readonly runtime: Omit<Runtime, 'exec'> & Partial<Pick<Runtime, 'exec'>>;
    registerTool<const S extends Schema = { type: 'object' }>(tool: Tool<S>): Registration;
    registerCommand(command: Command): Registration;
    /** Observes a turn, and changes nothing. */
    registerHook<Name extends keyof TurnEvents>(
      name: Name,
      callback: (event: { type: Name } & TurnEvents[Name] & CallFacts) => unknown,
    ): Registration;
    registerChannel(channel: Channel): Registration;
    registerProvider(provider: Provider): Registration;
  }

  export interface CallContext extends CallFacts {
    /** Aborts when the call is cancelled or times out. */
    readonly signal: AbortSignal;
  }

  export interface Tool<S extends Schema = Schema> {
    name: string;
    /** Tells the model when to use the tool. */
    description: string;
    /** A JSON Schema or a Zod schema, of an object. */
    inputSchema?: S;
    /** The highest risk of any call. Default: `destructive`. */
    risk?: RiskLevel;
    /** The risk of one call. */
    assessRisk?(input: Parsed<S>): Awaitable<RiskLevel | undefined>;
    /** The summary of a call that is shown in its approval prompt. */
    summarize?(input: Parsed<S>): Awaitable<string>;
    execute(input: Parsed<S>, context: CallContext & { progress(update: unknown): void }): Awaitable<Result>;
  }

  export interface Command {
    name: string;
    description: string;
    /** `args` is what was typed after the name. */
    execute(args: string, context: CallContext): Awaitable<Result | { text: string }>;
  }

  export type Result =
    { status?: 'ok' | 'error' | 'denied' | 'aborted'; content: string | readonly Block[] } | string | void;

  export type Block =
    | { type: 'text'; text: string }
    | { type: 'thinking'; thinking: string }
    | { type: 'image' | 'document'; source: Source }
    | { type: 'tool-use'; id: string; name: string; input: unknown }
    | { type: 'tool-result'; toolUseId: string; content: string | readonly Block[]; isError?: boolean };

  export type Source = { kind: 'base64'; mediaType: string; data: string } | { kind: 'url'; url: string };

  export interface Usage {
    inputTokens: number;
    outputTokens: number;
  }

  export interface TurnEvents {
    'turn-start': {};
    'iteration-start': { iteration: number };
    text: { text: string };
    reasoning: { text: string };
    'tool-start': { tool: string; input: any };
    'tool-progress': { tool: string; text: string };
    'tool-finish': { tool: string; isError: boolean; text: string };
    'approval-required': { tool: string; summary: string };
    compacted: {};
    usage: { usage: Usage };
    error: { message: string };
    'turn-finish': {};
  }

  /** A chat platform that the agent talks on. */
  export interface Channel {
    id: string;
    /** Runs when the agent begins to listen, and may continue until `signal` aborts. */
    start(context: { onMessage(message: InboundMessage): Promise<void>; signal: AbortSignal }): unknown;
    /** Return a handle to let the agent stream into the message. */
    send(message: Message, context: CallContext): Awaitable<MessageHandle | void>;
  }

  export interface InboundMessage {
    text: string;
    conversationId?: string | number;
    senderId?: string | number;
    [field: string]: unknown;
  }

  export interface Message {
    text: string;
    conversationId?: string;
    senderId?: string;
    [field: string]: any;
  }

  export interface MessageHandle {
    edit(text: string): unknown;
    finish(text: string): unknown;
  }

  /** A source of completions. */
  export interface Provider {
    id: string;
    /** The agent reads one event at a time. Its `finally` runs if the turn is cancelled. */
    complete(
      request: any,
      context: CallContext,
    ): Awaitable<AsyncIterable<StreamEvent> | Iterable<StreamEvent>>;
  }

  export type StreamEvent =
    | { type: 'text' | 'reasoning'; text: string }
    | { type: 'usage'; usage: Usage }
    | Extract<Block, { type: 'tool-use' }>;
}
