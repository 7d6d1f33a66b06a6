// Version 1 of OpenDesk's plugin API, as isoplug runs it. Needs isoplug.d.ts beside it.

declare module '@bitclub.ai/opendesk-plugin-sdk' {
  import type { Awaitable, CallFacts, CleanUp, Infer, Parsed } from 'isoplug';
  import type { Permissions, Registration, Runtime, Schema } from 'isoplug';

  export const OPENDESK_PLUGIN_API_VERSION: 1;
  export const OPENDESK_PLUGIN_CAPABILITIES: readonly PluginCapability[];
  export const OPENDESK_PLUGIN_PLATFORMS: readonly PluginPlatform[];
  export const OPENDESK_PLUGIN_HOOK_NAMES: readonly (keyof Hooks)[];

  export type PluginCapability = 'hook' | 'tool' | 'skill' | 'mcp' | 'command' | 'event';
  export type PluginPlatform = 'win32' | 'darwin' | 'linux' | 'android' | 'openharmony';
  export type PluginRegistration = Registration;
  /** Text, or a map from language to text. */
  export type LocalizedText = string | Record<string, string>;
  /** Whether a hook that fails is skipped, or denies the operation. */
  export type FailureMode = 'open' | 'closed';

  /** Returns its argument, and gives it types. */
  export function definePlugin<const Config extends Schema = { type: 'object' }>(
    plugin: Plugin<Config>,
  ): Plugin<Config>;

  export interface Plugin<Config extends Schema = { type: 'object' }> {
    id: string;
    displayName?: LocalizedText;
    description?: LocalizedText;
    version?: string;
    apiVersion?: 1;
    /** Default: the manifest's capabilities, or else all. */
    capabilities?: readonly PluginCapability[];
    platforms?: readonly PluginPlatform[];
    minOpenDeskVersion?: string;
    maxOpenDeskVersion?: string;
    failureMode?: FailureMode;
    /** Applies only if the plugin has no manifest. */
    permissions?: Permissions;
    /** Checks the operator's options, and fills in their defaults. */
    configSchema?: Config;
    setup(ctx: PluginContext<Parsed<Config>>): Awaitable<CleanUp | void>;
  }

  export interface PluginContext<Options = Record<string, any>> {
    readonly pluginId: string;
    readonly pluginDir: string;
    readonly configDir: string;
    /** The plugin's writable data directory, which persists across updates. */
    readonly dataDir: string;
    readonly options: Readonly<Options>;
    /** Added by isoplug. */
    readonly runtime: Runtime;
    readonly hooks: {
      /** The callback changes `output` in place. */
      on<Name extends keyof Hooks>(
        name: Name,
        callback: (input: Hooks[Name][0] & CallFacts, output: Hooks[Name][1]) => unknown,
        options?: { failureMode?: FailureMode },
      ): Registration;
    };
    readonly tools: { register<const S extends Schema>(tool: Tool<S>): Registration };
    readonly skills: { register(skill: PluginSkillDefinition): Registration };
    readonly mcps: { registerServer(server: McpServer): Registration };
    readonly commands: {
      register(command: RawCommand): Registration;
      register(command: ParsedCommand): Registration;
    };
    readonly events: {
      onApplication(
        filter: { application?: string; event?: string },
        callback: (event: { application: string; event: string; args: any[] }) => unknown,
      ): Registration;
    };
  }

  /** Each hook's `[input, output]`. Declare this interface again to add an agent's own. */
  export interface Hooks {
    'chat.headers': [ChatRequest, { headers: Record<string, string> }];
    'chat.params': [
      ChatRequest,
      { reasoningEffort?: '' | 'none' | 'low' | 'medium' | 'high' | 'max'; maxCompletionTokens?: number },
    ];
    'tool.definition': [{ tool: string; pluginId?: string }, Definition];
    'tool.validate.before': [{ tool: string }, { args: Record<string, any>; deny?: Deny }];
    'shell.execute.before': [{ tool: string; shellType: Shell }, { args: Record<string, any>; deny?: Deny }];
    'permission.ask': [
      { tool: string; requests: PermissionRequest[] },
      { decision: 'ask' | 'allow' | 'deny' },
    ];
    'tool.execute.before': [{ tool: string }, { deny?: Deny }];
    'shell.env': [
      { shell: string; command: string; shellType?: Shell },
      { env: Record<string, string | undefined> },
    ];
    'tool.execute.after': [FinishedCall, Outcome];
    'shell.execute.after': [FinishedCall & { shellType: Shell; returnCode: number | null }, Outcome];
    'skill.load.before': [SkillLoad, Gate];
    'skill.load.after': [SkillLoad, {}];
    'skill.install.before': [SkillInstall, Gate];
    'skill.install.after': [SkillInstall & { skillName: string }, {}];
    'skill.list.after': [
      { skills: { name: string; directory: string; source: string; enabled: boolean }[] },
      {},
    ];
    'task.review': [{ messages: { role: 'user' | 'assistant'; content: string }[] }, {}];
  }

  export type Shell = 'bash' | 'zsh' | 'powershell';

  export interface ChatRequest {
    modelAlias?: string;
    model?: {
      modelAlias?: string;
      modelName?: string;
      modelType?: string;
      provider?: { baseUrl?: string; providerType?: string; providerName?: string };
    };
  }

  export interface Definition {
    description: string;
    get parameters(): {
      toJSONSchema(): Record<string, any>;
      safeParse(value: unknown): { success: boolean; data?: any };
    };
    set parameters(schema: Schema);
  }

  export interface Deny {
    message?: string;
    metadata?: unknown;
  }

  export interface Gate extends Deny {
    operation: 'allow' | 'deny';
  }

  export interface FinishedCall {
    tool: string;
    args: Record<string, any>;
  }

  export interface Outcome {
    status: 'success' | 'error';
    result: string;
    resultObject?: any;
  }

  export interface SkillLoad {
    bundleName: string;
    skillName: string;
    skillDirectory?: string;
    source?: string;
    frontmatter: Record<string, unknown>;
  }

  export interface SkillInstall {
    source: string;
    path?: string;
    url?: string;
    skillRelPath?: string;
    force?: boolean;
    customName?: string;
  }

  export interface CallContext extends CallFacts {
    /** Aborts when the call is cancelled or times out. */
    readonly abort: AbortSignal;
  }

  export interface Tool<S extends Schema = Schema> extends ToolBehaviour<Parsed<S>> {
    /** A JSON Schema or a Zod schema, of an object. */
    parameters: S;
  }

  export interface ToolBehaviour<Args> {
    name: string;
    /** Tells the model when to use the tool. */
    description: string;
    /** To fail, throw. */
    execute(
      args: Args,
      context: CallContext,
      result: ToolProgress,
    ): Awaitable<string | { output?: string; resultObject?: unknown } | void>;
    /** Called when a call is cancelled or times out. */
    stop?(): unknown;
    /** The agents that may see and call the tool. Default: all. */
    agentIds?: readonly string[];
    serialExecution?: boolean;
    /** How much harm a call can do, which decides whether it needs approval. Default: `write`. */
    risk?: 'read' | 'write' | 'execute' | 'destructive';
    /** A call with any of these needs approval. */
    getDeclaredPermissions?(args: Args, context: CallContext): readonly PermissionRequest[];
    render?: {
      gui?(view: ToolView<Args>): Awaitable<Block | undefined>;
      cli?(view: ToolView<Args> & { width: number }): readonly string[] | undefined;
    };
    presentation?: Presentation | ((view: ToolView<Args>) => Presentation);
  }

  /** The output written here is the result, unless `execute` returns another. */
  export interface ToolProgress {
    attachResult(chunk: string): void;
    updateResult(text: string): void;
    updateResultObject(data: unknown): void;
  }

  export interface PermissionRequest {
    resourceType: 'file' | 'network' | 'skill' | 'plugin' | '*';
    action: 'read' | 'write' | 'execute' | 'access' | '*';
    resourcePath: string;
  }

  export interface ToolView<Args> {
    tool: string;
    callId: string;
    status: 'pending' | 'running' | 'success' | 'error';
    args: Partial<Args>;
    result?: string;
    resultObject?: any;
  }

  export type Block =
    | { type: 'text'; text: string }
    | { type: 'code'; code: string; language?: string }
    | { type: 'keyValue'; items: readonly { label: string; value: unknown }[] };

  export type Label = string | { key: string; params?: Record<string, unknown> };

  export interface Presentation {
    displayName: Label;
    summary?: Label;
    activity?: Label;
    resource?: { type: 'preview' | 'changes' | 'url'; value: string };
    detailMode?: 'resource' | 'custom';
    resultFormat?: 'plain' | 'markdown';
  }

  /** Makes a tool from a map of Zod fields. Any but an empty map needs the plugin's own Zod. */
  export const tool: {
    <Shape extends Record<string, Schema> = {}>(
      definition: { args?: Shape } & ToolBehaviour<{ [Key in keyof Shape]: Infer<Shape[Key]> }>,
    ): Tool;
    // @ts-ignore A plugin need not have Zod.
    readonly schema: typeof import('zod').z;
  };

  export type CommandResult = Awaitable<string | { output?: string; title?: string } | void>;

  export interface RawCommand {
    name: string;
    description: string;
    args?: undefined;
    /** `text` is what was typed after the name. */
    execute(text: string, context: CallContext): CommandResult;
  }

  export interface ParsedCommand {
    name: string;
    description: string;
    args(builder: ArgumentBuilder): unknown;
    /** `args` has the positionals by name, and the options in camel case. */
    execute(args: Record<string, any>, context: CallContext): CommandResult;
  }

  export interface ArgumentBuilder {
    /** Such as `<target>` or `[files...]`. */
    argument(flags: string, description?: string, options?: ArgumentOptions): this;
    /** Such as `-n, --max-tries <n>`. */
    option(flags: string, description?: string, options?: ArgumentOptions): this;
    requiredOption(flags: string, description?: string, options?: ArgumentOptions): this;
  }

  export interface ArgumentOptions {
    type?: 'string' | 'number' | 'boolean';
    choices?: readonly (string | number)[];
    defaultValue?: unknown;
  }

  export interface PluginSkillDefinition {
    name: string;
    description: string;
    body: string;
    /** A directory of resources inside the plugin. */
    directory?: string;
    frontmatter?: Record<string, unknown>;
    userInvocable?: boolean;
    modelInvocable?: boolean;
    /** Tools and servers that are reached only through the skill. */
    tools?: readonly Tool[];
    mcps?: readonly McpServer[];
  }

  export type McpServer =
    | {
        name: string;
        transport: 'stdio';
        command: string;
        args?: readonly string[];
        cwd?: string;
        env?: Record<string, string>;
      }
    | { name: string; transport: 'sse' | 'streamableHttp'; url: string; headers?: Record<string, string> };

  export function textHint(content: string): { kind: 'text'; content: string };
  export function actionHint(
    name: string,
    description: string,
    args: object,
    functionStr: string,
  ): { kind: 'action'; name: string; description: string; args: object; functionStr: string };
  export function localePrimaryTag(locale: string): string;
  export function resolvePluginLocalizedText(text?: LocalizedText, locale?: string): string | undefined;
  export const resolvePluginDisplayName: typeof resolvePluginLocalizedText;
}

declare module '@bitclub.ai/opendesk-plugin-sdk/package' {
  import type { PluginCapability } from '@bitclub.ai/opendesk-plugin-sdk';

  export const OPENDESK_PLUGIN_MANIFEST: 'opendesk.plugin.json';
  export const OpenDeskPluginManifestSchema: {
    parse(manifest: unknown): Record<string, any>;
    safeParse(manifest: unknown): { success: boolean; data?: Record<string, any> };
  };

  export class OpenDeskPluginPackageError extends Error {
    constructor(code: string, message: string);
    code: string;
  }

  export interface PluginPackage {
    id: string;
    name: string;
    version: string;
    entry: string;
    apiVersion: 1;
    capabilities: PluginCapability[];
  }

  export function isValidPluginIconUrl(url: unknown): boolean;
  export function validateOpenDeskPluginPackage(directory: string): PluginPackage;
  export function validateOpenDeskPluginDirectory(directory: string): PluginPackage;
}
