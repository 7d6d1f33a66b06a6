//! The public snapshot of a plugin.

use std::path::PathBuf;

use isoplug_ops::grants::Grants;
use serde::Serialize;

use super::contributions::Descriptor;
use super::status::PluginStatus;
use super::{Plugin, Stats};
use crate::types::capability::Capability;
use crate::types::state::State;
use crate::util::error::Error;

/// A snapshot of a plugin's state, declaration and statistics.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginInfo {
    /// The plugin's id. If loading failed before the id was known, this is derived from the plugin's files.
    pub id: String,
    /// The plugin's lifecycle state.
    pub state: State,
    /// The number of restarts after a crash.
    pub restarts: u64,
    /// The error that keeps the plugin from being active, if any.
    pub error: Option<Error>,
    /// The directory or file that the plugin was loaded from.
    pub path: PathBuf,
    /// Whether the plugin is installed, and so runs only as approved. It is false for one loaded by path.
    pub managed: bool,
    /// The human-readable name that the plugin declares.
    pub display_name: Option<String>,
    /// The description that the plugin declares.
    pub description: Option<String>,
    /// The version that the plugin declares.
    pub version: Option<String>,
    /// The kinds of contribution that the plugin may register.
    pub capabilities: Vec<Capability>,
    /// The plugin's permissions, in addition to access to its own directories.
    pub grants: Grants,
    /// The names of the hooks that the plugin listens to, once for each callback.
    pub hooks: Vec<String>,
    /// The events that the plugin listens to, as `application/event`, where `*` matches any value.
    pub events: Vec<String>,
    /// The plugin's call and memory statistics.
    pub stats: Stats,
}

impl PluginInfo {
    pub(super) fn from_plugin(plugin: &Plugin) -> Self {
        let (id, state, restarts, error, instance) = {
            let PluginStatus { id, state, restart_count, error, instance, .. } = &*plugin.status.borrow();
            (id.to_string(), *state, *restart_count, error.clone(), instance.clone())
        };
        let registrar = instance.as_ref().and_then(|instance| instance.registrar.get());
        let declaration = registrar.map(|registrar| &registrar.declaration);
        let managed = plugin.load.version_source.is_some();
        let mut hooks = Vec::new();
        let mut events = Vec::new();
        for contribution in instance.iter().flat_map(|instance| instance.list_contributions()) {
            match contribution.to_descriptor() {
                Descriptor::Hook(hook) => hooks.push(hook.name.clone()),
                Descriptor::Listener(listener) => {
                    let parts = [&listener.application, &listener.event];
                    events.push(parts.map(|part| part.as_deref().unwrap_or("*")).join("/"));
                }
                _ => {}
            }
        }
        let installed_path = registrar.filter(|_| managed).map(|registrar| &registrar.package.path);
        let grants = registrar.map(|registrar| {
            plugin.load.resolve_grants(&registrar.package, &registrar.declaration, &plugin.workspace())
        });
        Self {
            id,
            state,
            restarts,
            error,
            path: installed_path.unwrap_or(&plugin.load.path).clone(),
            managed,
            display_name: declaration.and_then(|declaration| declaration.display_name.clone()),
            description: declaration.and_then(|declaration| declaration.description.clone()),
            version: declaration.and_then(|declaration| declaration.version.clone()),
            capabilities: declaration
                .map(|declaration| declaration.capabilities().to_vec())
                .unwrap_or_default(),
            grants: grants.unwrap_or_default(),
            hooks,
            events,
            stats: plugin.counters.to_stats(),
        }
    }
}
