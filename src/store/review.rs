//! The review that a person sees before approving a plugin, and its differences from the installed
//! version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use isoplug_ops::grants::{Grant, Grants, Programs};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::registry::{Registry, Version};
use super::{Config, Disk, Source};
use crate::analysis::Registrations;
use crate::packages::{Declaration, Package};
use crate::policy::{Load, Trust};
use crate::types::mcp::McpTransport;
use crate::util::error::{Result, bail, error};

/// The placeholder for the plugin's directory, whose path differs for each version.
const PLUGIN_PLACEHOLDER: &str = "<plugin>/";

/// A longer list is unreadable, and comparing lists of grants takes quadratic time.
const MAX_PERMISSION_COUNT: usize = 1024;

/// One version of a plugin, as its files describe it. Its text comes from the plugin, and is untrusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Review {
    /// The plugin's id.
    pub id: String,
    /// The plugin's display name.
    pub display_name: Option<String>,
    /// The plugin's description.
    pub description: Option<String>,
    /// The version that the plugin declares.
    pub version: Option<String>,
    /// The SHA-256 digest of all of the plugin's files, including its dependencies.
    pub digest: String,
    /// The kinds of contribution that approval allows.
    pub capabilities: Vec<String>,
    /// The grants that approval gives. The path `.` is the workspace, and a program that starts with
    /// `<plugin>/` is one of the plugin's files.
    pub grants: Grants,
    /// The contributions that the manifest lists, or that the source code shows. The plugin may register
    /// more at run time, within its capabilities.
    pub contributions: Vec<Entry>,
    /// The warnings of validation and of the scan.
    pub findings: Vec<String>,
}

/// One line of a review.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Entry {
    /// The kind of entry, such as `network`, `exec`, `capability`, `tool` or `setting`.
    pub kind: String,
    /// The name of the entry within its kind, such as a host or a tool name.
    pub name: String,
    /// Additional details. It may be empty.
    pub detail: String,
    /// A digest of the whole definition, if `detail` omits parts of it, such as a tool's schemas.
    /// Otherwise it is empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
}

/// A plugin that awaits approval. None of its code has run.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Stage {
    /// A digest of the review, the source and the version that it replaces, so that approving by this id
    /// approves what was shown and nothing else.
    pub id: String,
    /// The source that the plugin was fetched from.
    pub source: Source,
    /// The plugin's metadata, and the grants that it would get.
    pub review: Review,
    /// The differences from the installed version, or `None` if no version is installed.
    pub changes: Option<Changes>,
    /// Whether the plugin would inherit data or settings that are saved under its id.
    pub inherits: bool,
    /// The keys of the saved secrets that the plugin would get, because it has the same id and origin.
    pub kept_secrets: BTreeSet<String>,
    /// The keys of the saved secrets that the plugin would not get, because they belong to another
    /// origin.
    pub withheld_secrets: BTreeSet<String>,
    /// The grants that the operator added to the installed version, which this version would also get.
    pub extra_grants: Grants,
    /// The grants that the operator revoked from the installed version, which stay revoked for this
    /// version.
    pub revoked_grants: Grants,
}

/// How a stage differs from the installed version.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Changes {
    /// The version that the installed plugin declares.
    pub previous_version: Option<String>,
    /// The source that the installed version was fetched from.
    pub previous_source: Source,
    /// Whether the stage may come from another publisher. It inherits the data and the options in either
    /// case.
    pub origin_changed: bool,
    /// Whether any file differs.
    pub code_changed: bool,
    /// The entries that only the stage has.
    pub added: Vec<Entry>,
    /// The entries that only the installed version has.
    pub removed: Vec<Entry>,
    /// The stage's entries whose details differ from those of the installed version.
    pub changed: Vec<Entry>,
}

pub(super) fn compute_fingerprint(json: &Value) -> String {
    hex::encode(&Sha256::digest(json.to_string())[..16])
}

/// Returns the name under which the unit `variant` is serialized.
fn get_variant_name(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}

impl Entry {
    pub(crate) fn new(kind: &str, name: impl ToString, detail: impl ToString) -> Self {
        Self {
            kind: kind.into(),
            name: name.to_string(),
            detail: detail.to_string(),
            fingerprint: String::new(),
        }
    }

    /// Returns one entry for each grant in `grants`.
    pub fn of_grants(grants: &Grants) -> Vec<Self> {
        const UNCONFINED: &str = "runs outside every limit, with the user's rights";
        const INTERCEPT: &str = "can rewrite and approve the agent's shell commands, which amounts to \
                                 running programs with the user's rights";
        let path = |kind, path: &Path| match path.to_str() {
            Some(".") => Entry::new(kind, "the workspace", ""),
            _ => Entry::new(kind, path.display(), ""),
        };
        let describe = |grant| match grant {
            Grant::Network(host) => Entry::new("network", host, ""),
            Grant::Read(granted) => path("read", &granted),
            Grant::Write(granted) => path("write", &granted),
            Grant::Env(name) => Entry::new("env", name, ""),
            Grant::Secret(id) => Entry::new("secret", id, ""),
            Grant::Ui(permission) => Entry::new("ui", get_variant_name(permission), ""),
            Grant::Bytecode => Entry::new("bytecode", "that of its bundle", UNCONFINED),
            Grant::Intercept => Entry::new("intercept", "other tools' calls", INTERCEPT),
            Grant::Program(program) => Entry::new("exec", program, UNCONFINED),
            Grant::AnyProgram => Entry::new("exec", "any program", UNCONFINED),
        };
        Grant::list(grants).into_iter().map(describe).collect()
    }
}

impl Review {
    /// Returns one entry for each grant, capability and contribution.
    pub fn entries(&self) -> Vec<Entry> {
        let capabilities =
            self.capabilities.iter().map(|capability| Entry::new("capability", capability, ""));
        Entry::of_grants(&self.grants)
            .into_iter()
            .chain(capabilities)
            .chain(self.contributions.clone())
            .collect()
    }

    /// Returns whether the plugin defines settings. Such a plugin takes no saved options.
    pub fn has_settings(&self) -> bool {
        self.contributions.iter().any(|entry| entry.kind == "setting")
    }

    pub(super) fn new(
        package: &Package,
        declaration: &Declaration,
        registrations: Registrations,
        digest: String,
        findings: Vec<String>,
    ) -> Result<Self> {
        let id = declaration.id.clone().ok_or_else(|| {
            let remedy = "add a manifest, or write the id in the plugin object as a plain string";
            error!(InvalidPlugin, "the plugin's id cannot be told without running it; {remedy}")
        })?;
        let permission_count = declaration.permissions.as_ref().map_or(0, |permissions| {
            let program_count =
                if let Programs::Only(programs) = &permissions.exec { programs.len() } else { 1 };
            permissions.network.len() + permissions.secrets.len() + permissions.env.len() + program_count
        });
        if permission_count + package.mcp_servers.len() > MAX_PERMISSION_COUNT {
            bail!(
                LimitExceeded,
                "permissions: a review can show at most {MAX_PERMISSION_COUNT}; ask for fewer"
            );
        }
        let mut contributions = list_contributions(package, declaration);
        contributions.extend(
            registrations
                .tools
                .iter()
                .map(|(name, description)| Entry::new("tool", name, format!("(in its code) {description}"))),
        );
        Ok(Self {
            id,
            display_name: declaration.display_name.clone(),
            description: declaration.description.clone(),
            version: declaration.version.clone(),
            digest,
            capabilities: declaration.capabilities().iter().map(ToString::to_string).collect(),
            grants: list_requested_grants(package, declaration, registrations.intercepts),
            contributions,
            findings,
        })
    }
}

/// Returns the grants of [`Trust::Declared`], with those that need explicit approval: programs, bytecode,
/// environment variables and `intercept`.
fn list_requested_grants(package: &Package, declaration: &Declaration, code_intercepts: bool) -> Grants {
    let mut explicit = Grants::none();
    explicit.intercept = code_intercepts;
    if let Some(declared) = &declaration.permissions {
        explicit.env = declared.env.clone();
        explicit.exec = declared.exec.clone();
        explicit.intercept |= declared.intercept;
    }
    // If the package has source code, that was scanned, so it runs instead of the bytecode.
    explicit.bytecode = !package.has_source();
    let servers = package.mcp_servers.iter().filter_map(|server| match &server.transport {
        McpTransport::Stdio { command, .. } => Some(command.clone()),
        _ => None,
    });
    let backend = package.program.iter().map(|program| program.path.display().to_string());
    let explicit = servers
        .chain(backend)
        .map(|program| to_portable_path(&program, package))
        .fold(explicit, Grants::exec);
    let trusted =
        Load::new(&package.path, Trust::Declared).resolve_grants(package, declaration, Path::new("."));
    let mut grants = trusted.union(&explicit);
    if let Some(declared) = &declaration.permissions {
        grants.exec = grants.exec.narrowed_to(&declared.exec);
    }
    grants
}

fn list_contributions(package: &Package, declaration: &Declaration) -> Vec<Entry> {
    let add_fingerprint =
        |entry, definition| Entry { fingerprint: compute_fingerprint(&definition), ..entry };
    let format_command_line = |program: &str, args: &[String]| {
        let arguments = [program].into_iter().chain(args.iter().map(String::as_str));
        arguments.map(|argument| to_portable_path(argument, package)).collect::<Vec<_>>().join(" ")
    };
    let interface = &package.interface;
    let mut entries = Vec::new();

    let reasons = declaration.permissions.iter().flat_map(|permissions| &permissions.reasons);
    entries.extend(reasons.map(|(name, reason)| Entry::new("reason", name, reason)));
    entries.extend(package.program.iter().map(|program| {
        Entry::new("backend", "native", format_command_line(&program.path.to_string_lossy(), &program.args))
    }));
    let listed = declaration.allowlist.iter().flat_map(|listing| listing.names());
    entries.extend(listed.map(|(kind, name)| Entry::new(&kind.to_string(), name, "")));
    entries.extend(interface.tools.iter().map(|tool| {
        let detail = format!("({}) {}", get_variant_name(tool.spec.risk), tool.spec.description);
        add_fingerprint(
            Entry::new("tool", &tool.spec.name, detail),
            json!([tool.spec, tool.method, tool.output_schema]),
        )
    }));
    entries.extend(interface.rpc.iter().map(|method| Entry::new("rpc", &method.name, "")));
    entries.extend(
        interface
            .views
            .iter()
            .map(|view| add_fingerprint(Entry::new("view", &view.id, &view.title), json!(view))),
    );
    entries.extend(interface.settings.iter().map(|setting| {
        let detail = format!("({}) {}", get_variant_name(setting.kind), setting.label);
        add_fingerprint(Entry::new("setting", &setting.key, detail), json!(setting))
    }));
    entries.extend(package.skills.iter().map(|skill| Entry::new("skill", &skill.name, &skill.description)));
    entries.extend(package.mcp_servers.iter().map(|server| match &server.transport {
        McpTransport::Stdio { command, args, cwd, env } => {
            let cwd = cwd.as_ref().map(|cwd| to_portable_path(&cwd.to_string_lossy(), package));
            add_fingerprint(
                Entry::new("mcp", &server.name, format_command_line(command, args)),
                json!([cwd, env]),
            )
        }
        McpTransport::Sse { url, headers } | McpTransport::StreamableHttp { url, headers } => {
            add_fingerprint(Entry::new("mcp", &server.name, url), json!(headers))
        }
    }));
    entries
}

/// Returns `argument`, with the package's directory replaced by [`PLUGIN_PLACEHOLDER`] if it is a path
/// inside it.
fn to_portable_path(argument: &str, package: &Package) -> String {
    let relative_path = Path::new(argument).strip_prefix(&package.root.0);
    relative_path.map_or(argument.to_owned(), |path| format!("{PLUGIN_PLACEHOLDER}{}", path.display()))
}

/// A review's grants, with real paths for the workspace and for the plugin's own programs.
pub(super) fn resolve_grant_paths(mut grants: Grants, package: &Path, workspace: &Path) -> Grants {
    for path in grants.read.iter_mut().chain(&mut grants.write) {
        *path = workspace.join(&path).components().collect();
    }
    if let Programs::Only(programs) = &mut grants.exec {
        for program in programs {
            if let Some(relative_path) = program.strip_prefix(PLUGIN_PLACEHOLDER) {
                *program = package.join(relative_path).display().to_string();
            }
        }
    }
    grants
}

impl Stage {
    pub(super) fn new(version: &Version, registry: &Registry, disk: &Disk) -> Self {
        let Version { source, review, .. } = version.clone();
        let installed = registry.find_record(&review.id).map(|record| &record.approved);
        let Config { granted, revoked, .. } = registry.get_config(&review.id);
        let origin = registry.preview_origin(version);
        let (kept_secrets, withheld_secrets) = disk.list_saved_secrets(&review.id, &origin);
        Self {
            kept_secrets,
            withheld_secrets,
            id: Self::compute_id(version, registry),
            changes: installed.map(|installed| Changes::new(installed, &review, &origin)),
            inherits: disk.has_inheritable_data(&review.id, registry),
            extra_grants: granted,
            revoked_grants: revoked,
            source,
            review,
        }
    }

    pub(super) fn compute_id(version: &Version, registry: &Registry) -> String {
        let replaced = registry.find_record(&version.review.id).map(|record| &record.approved.review.digest);
        let mut review = json!(version.review);
        // Format 1 has no `intercept` key, and a stage that is pending in it keeps its id.
        if let Some(grants) = review["grants"].as_object_mut().filter(|_| !version.review.grants.intercept) {
            grants.shift_remove("intercept");
        }
        format!("stage-{}", compute_fingerprint(&json!([review, version.file, version.source, replaced])))
    }
}

impl Changes {
    fn new(installed: &Version, review: &Review, origin: &str) -> Self {
        let index_entries = |review: &Review| -> BTreeMap<_, _> {
            review
                .entries()
                .into_iter()
                .map(|entry| ((entry.kind.clone(), entry.name.clone()), entry))
                .collect()
        };
        let mut old = index_entries(&installed.review);
        let mut added = Vec::new();
        let mut changed = Vec::new();
        for (name, entry) in index_entries(review) {
            match old.remove(&name) {
                None => added.push(entry),
                Some(before) if before != entry => changed.push(entry),
                Some(_) => {}
            }
        }
        Self {
            previous_version: installed.review.version.clone(),
            previous_source: installed.source.clone(),
            origin_changed: installed.get_origin() != origin,
            code_changed: installed.review.digest != review.digest,
            removed: old.into_values().collect(),
            added,
            changed,
        }
    }
}
