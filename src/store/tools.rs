//! The tools with which a model writes a plugin and submits it to a person for approval.

use std::path::{Component, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fetch, Source};
use crate::engine::{AgentTool, Scope};
use crate::formats::FORMATS;
use crate::formats::scaffold::{Format, Kind, Scaffold};
use crate::packages::{PackageLimits, list_files};
use crate::policy;
use crate::types::tools::{Risk, ToolOutput};
use crate::util::error::{Result, bail, error};
use crate::util::executor::run_blocking;
use crate::util::json::from_json;
use crate::util::paths;

/// Resolving a path takes time that is quadratic in its length.
const MAX_PATH_BYTES: usize = 4096;

/// Returns the tools `plugin_scaffold`, `plugin_validate`, `plugin_stage` and `plugin_status`, for
/// [`Builder::tool`](crate::Builder::tool).
///
/// They access only the workspace, use no network, and cannot approve, enable or run a plugin.
pub fn authoring_tools() -> Vec<AgentTool> {
    let path = json!({"type": "string", "description": "The plugin's directory, from the workspace"});
    let path_schema = build_object_schema(json!({"path": path}), &["path"]);
    let template = json!({
        "path": path,
        "id": {"type": "string", "description": "In lowercase kebab-case"},
        "name": {"type": "string", "description": "Its name for people"},
        "description": {"type": "string"},
        "format": {"enum": ["opendesk", "nexa", "echo"], "description": "Default: opendesk, or echo for a view"},
        "kind": {"enum": ["tool", "hook", "view", "hybrid"], "description": "Default: tool"},
        "typescript": {"type": "boolean"},
    });
    vec![
        AgentTool::new(
            "plugin_scaffold",
            "Writes a working plugin into a new directory of the workspace, to be edited from there.",
            build_object_schema(template, &["path", "id"]),
            scaffold_plugin,
        )
        .risk(Risk::Write),
        AgentTool::new(
            "plugin_validate",
            "Checks a plugin in the workspace without running it.",
            path_schema.clone(),
            validate_plugin,
        )
        .risk(Risk::Read),
        AgentTool::new(
            "plugin_stage",
            "Submits a copy of a plugin in the workspace for the user's approval. It does not run before that.",
            path_schema,
            stage_plugin,
        )
        .risk(Risk::Write),
        AgentTool::new(
            "plugin_status",
            "Lists the installed plugins, and those that wait for approval.",
            build_object_schema(json!({}), &[]),
            get_status,
        )
        .risk(Risk::Read),
    ]
}

fn build_object_schema(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

async fn scaffold_plugin(arguments: Value, scope: Scope) -> Result<ToolOutput> {
    #[derive(Deserialize)]
    struct Template {
        id: String,
        name: Option<String>,
        description: Option<String>,
        format: Option<Format>,
        #[serde(default)]
        kind: Kind,
        #[serde(default)]
        typescript: bool,
    }
    let Template { id, name, description, format, kind, typescript } =
        from_json(&arguments).map_err(|message| error!(InvalidInput, "{message}"))?;
    let format = format.unwrap_or(kind.default_format());
    let scaffold = Scaffold { id, name, description, format, kind, typescript };
    let files = run_blocking(move || scaffold.write(&resolve_workspace_path(&arguments, &scope)?)).await?;
    Ok(build_output(json!({"files": files})))
}

async fn validate_plugin(arguments: Value, scope: Scope) -> Result<ToolOutput> {
    let validation = scope.validate(resolve_plugin_path(arguments, scope.clone()).await?).await;
    Ok(build_output(
        json!({"valid": validation.is_valid(), "id": validation.id, "findings": validation.findings}),
    ))
}

async fn stage_plugin(arguments: Value, scope: Scope) -> Result<ToolOutput> {
    let source = Source::Path(resolve_plugin_path(arguments, scope.clone()).await?);
    let stage = scope.store().stage(Fetch::from(source).dependencies(false)).await?;
    let message = "Nothing is installed yet. Ask the user to review and approve this stage.";
    Ok(build_output(
        json!({"stage": stage.id, "review": stage.review, "approvalRequired": true, "message": message}),
    ))
}

/// The output omits sources, options and other workspaces, which only the operator may see.
async fn get_status(_: Value, scope: Scope) -> Result<ToolOutput> {
    let store = scope.store();
    let installed = store.plugins().await?.into_iter().map(|plugin| {
        json!({
            "id": plugin.review.id,
            "version": plugin.review.version,
            "enabled": plugin.enabled.covers(scope.workspace()),
            "state": scope.plugin(&plugin.review.id).ok().filter(|info| info.managed).map(|info| info.state),
        })
    });
    let pending = store.pending().await?.into_iter();
    let pending = pending
        .map(|stage| json!({"stage": stage.id, "id": stage.review.id, "version": stage.review.version}));
    Ok(build_output(json!({"installed": Value::from_iter(installed), "pending": Value::from_iter(pending)})))
}

fn build_output(data: Value) -> ToolOutput {
    ToolOutput::new(data.to_string()).with_data(data)
}

/// Returns the path of the plugin that `arguments` names. It fails unless the whole plugin is in the
/// workspace.
async fn resolve_plugin_path(arguments: Value, scope: Scope) -> Result<PathBuf> {
    run_blocking(move || {
        let path = resolve_workspace_path(&arguments, &scope)?;
        if !path.exists() {
            bail!(NotFound, "{} does not exist", path.display());
        }
        // This rejects symbolic links, through which a manifest or a module could be any file.
        list_files(&path, &PackageLimits::default())?;
        // The path of an entry file selects the enclosing plugin.
        if FORMATS.read_package(&path).is_ok_and(|package| !package.path.starts_with(scope.workspace())) {
            bail!(PermissionDenied, "{} belongs to a plugin outside the workspace", path.display());
        }
        Ok(path)
    })
    .await
}

/// Returns the real path of the argument `path`, if that is inside the workspace. It blocks.
fn resolve_workspace_path(arguments: &Value, scope: &Scope) -> Result<PathBuf> {
    let argument = arguments["path"].as_str().unwrap_or_default();
    if argument.len() > MAX_PATH_BYTES {
        bail!(InvalidInput, "path has {} bytes, past the limit of {MAX_PATH_BYTES}", argument.len());
    }
    let path = paths::resolve_real_path(&scope.workspace().join(argument));
    // Only the existing prefix of `path` was resolved, so a `..` or a dangling link may remain.
    let is_allowed = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    let is_inside = path.strip_prefix(scope.workspace()).is_ok_and(|rest| rest.components().all(is_allowed));
    let is_denied =
        policy::list_denied_directories(scope.home()).any(|directory| path.starts_with(directory));
    if !is_inside || is_denied || path.ancestors().any(|ancestor| ancestor.is_symlink()) {
        bail!(
            PermissionDenied,
            "\"{argument}\" is not among the workspace's own files; give a path inside it"
        );
    }
    Ok(path)
}
