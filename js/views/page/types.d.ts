// What src/views/page/report.rs sends.

export interface State {
  workspace: string;
  plugins: Plugin[];
  stages: Stage[];
}

export interface Plugin {
  id: string;
  name: string | null;
  version: string | null;
  description: string | null;
  state: string;
  error: string | null;
  installed: boolean;
  loaded: boolean;
  views: View[];
  /** Set if this plugin was loaded by path, and an installed one has its id. */
  shadowed?: { path: string; installedVersion: string | null };
}

export interface View {
  id: string;
  kind: 'page' | 'floating';
  title: string;
  icon: string | null;
  defaultSize: Size;
  minimumSize: Size;
}

interface Size {
  width: number | null;
  height: number | null;
}

export interface Entry {
  kind: string;
  name: string;
  detail: string;
}

export interface Details {
  about: Entry[];
  figures: { calls: number; errors: number; timeMs: number; memory: number; restarts: number } | null;
  grants: Entry[];
  contributions: Entry[];
  form: Form | null;
  /** The secrets of an installed plugin that takes options. */
  secrets: Settings | null;
  log: string;
}

export type Form = Settings | Options | { error: string };

export interface Options {
  options: Record<string, unknown>;
  /** The host's options, which take precedence over the saved ones. */
  overrides: Record<string, unknown>;
  /** The required properties that neither `config.json` nor a default supplies. */
  requiredKeys: string[];
  /** The JSON Schema in the manifest, which nothing has checked. */
  schema: any;
}

export interface Settings {
  definitions: Definition[];
  values: Record<string, unknown>;
  /** The keys in `values` that the host's options set. */
  overriddenKeys: string[];
  secrets: Record<string, SecretStatus>;
}

export interface SecretStatus {
  saved: { source: 'keyring' | 'memory' | 'environment'; variable?: string } | null;
  /** Whether the plugin gets a value. */
  isSet: boolean;
  remark: string | null;
}

export interface Definition {
  key: string;
  type: 'string' | 'url' | 'number' | 'boolean' | 'select' | 'secret';
  scope: 'global' | 'workspace';
  label: string;
  help?: string;
  required: boolean;
  default?: unknown;
  minimum?: number;
  maximum?: number;
  options: { value: string; label: string }[];
  environment?: string;
  /** Added by the page, for a value that the host's options set. */
  isOverridden?: boolean;
  /** Added by the page, for a value that has line breaks. */
  isMultiline?: boolean;
}

export interface Stage {
  id: string;
  source: string;
  inherits: boolean;
  keptSecrets: string[];
  withheldSecrets: string[];
  /** The requested grants that the plugin will get. */
  grants: Entry[];
  extraGrants: Entry[];
  hostGrants: Entry[];
  /** The requested grants that the plugin will not get. */
  revokedGrants: Entry[];
  overrides: Record<string, unknown>;
  /** The path of a plugin that has its id and is not installed. */
  shadowedBy: string | null;
  review: {
    id: string;
    displayName: string | null;
    description: string | null;
    version: string | null;
    digest: string;
    capabilities: string[];
    contributions: Entry[];
    findings: string[];
  };
  changes: {
    previousVersion: string | null;
    previousSource: string;
    originChanged: boolean;
    codeChanged: boolean;
    added: Entry[];
    removed: Entry[];
    changed: Entry[];
  } | null;
}
