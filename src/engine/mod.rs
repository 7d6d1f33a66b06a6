//! The public facade: [`Builder`], [`Engine`] and [`Scope`].
//!
//! `scope.rs` has every public method of a scope, except those of the features above this layer.

mod agent_tool;
mod builder;
mod loading;
mod scope;
mod settings;
pub mod validation;

use std::collections::HashMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::dispatch::DispatchConfig;
use crate::supervisor::SupervisorConfig;
use crate::types::events::Events;
use crate::types::settings::Level;
use crate::util::error::{Result, bail};
use crate::util::paths::DEFAULT_SCOPE;
pub use agent_tool::AgentTool;
pub use builder::{Builder, Persistence};
pub use scope::Scope;

/// Runs plugins. Clones share everything, and several engines can live in one process.
///
/// An engine dereferences to its default [`Scope`], which has the methods for loading and calling.
/// Dropping the last handle unloads the plugins in the background; [`Engine::shutdown`] waits.
#[derive(Clone)]
pub struct Engine {
    default: Scope,
    scopes: Arc<Mutex<ScopeTable>>,
}

/// The scopes other than the default one, by the names that the agent gave them.
#[derive(Default)]
struct ScopeTable {
    open: HashMap<String, Scope>,
    /// The workspaces of closed scopes that had their own, so that none reopens in the engine's.
    closed_workspaces: HashMap<String, PathBuf>,
}

impl Engine {
    /// Returns a [`Builder`] with the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn new(config: SupervisorConfig, dispatch_config: DispatchConfig) -> Self {
        let workspace = config.workspace.clone();
        let default = Scope::new(Arc::new(config), Arc::new(dispatch_config), DEFAULT_SCOPE, workspace);
        Self { default, scopes: Arc::default() }
    }

    /// Returns the scope `name`, which is created on first use and starts with no plugins. It uses the
    /// engine's workspace, unless [`Engine::create_scope`] has assigned `name` another.
    ///
    /// No value of `name` returns the engine's default scope. Events and requests identify that scope as
    /// `default`, and a scope whose `name` is `default` as `default+`.
    pub fn scope(&self, name: &str) -> Scope {
        let mut scopes = self.scopes.lock();
        if let Some(scope) = scopes.open.get(name) {
            return scope.clone();
        }
        let workspace = scopes.closed_workspaces.get(name).unwrap_or(&self.config().workspace).clone();
        self.insert_scope(&mut scopes, name, workspace)
    }

    /// Creates the scope `name`, with its own `workspace` directory.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidInput` if `workspace` is not a directory, with `Conflict` if `name` is in use,
    /// and with `Unavailable` if the engine is shut down.
    pub fn create_scope(&self, name: &str, workspace: impl AsRef<Path>) -> Result<Scope> {
        let workspace = builder::resolve_workspace(workspace.as_ref())?;
        let mut scopes = self.scopes.lock();
        self.dispatcher.check_open()?;
        if scopes.open.contains_key(name) {
            bail!(Conflict, "there is a scope named \"{name}\" already");
        }
        Ok(self.insert_scope(&mut scopes, name, workspace))
    }

    fn insert_scope(&self, scopes: &mut ScopeTable, name: &str, workspace: PathBuf) -> Scope {
        // Each name of the form `default++` gains a `+`, so no two scopes share a directory or a secret.
        let suffix = if name.trim_end_matches('+') == DEFAULT_SCOPE { "+" } else { "" };
        let dispatch_config = self.dispatcher.dispatch_config().clone();
        let scope = Scope::new(self.config().clone(), dispatch_config, &[name, suffix].concat(), workspace);
        if self.dispatcher.check_open().is_err() {
            scope.dispatcher.mark_closed();
        }
        scopes.closed_workspaces.remove(name);
        scopes.open.insert(name.to_owned(), scope.clone());
        scope
    }

    /// Unloads the plugins of the scope `name`, if it is open. Their data directories are kept.
    ///
    /// Loads, tool calls and hooks through its existing handles fail with
    /// [`Unavailable`](crate::ErrorKind::Unavailable) from now on. [`Engine::scope`] opens it again,
    /// empty and in the same workspace.
    pub async fn close_scope(&self, name: &str) {
        let scope = {
            let mut scopes = self.scopes.lock();
            let Some(scope) = scopes.open.remove(name) else { return };
            if scope.workspace() != self.config().workspace {
                scopes.closed_workspaces.insert(name.to_owned(), scope.workspace().to_owned());
            }
            scope
        };
        scope.dispatcher.close().await;
    }

    /// The open scopes, including the default one.
    fn list_scopes(&self) -> Vec<Scope> {
        self.scopes.lock().open.values().chain([&self.default]).cloned().collect()
    }

    /// Notifies the engine that another writer has changed the saved settings of `plugin`: those for the
    /// `workspace` at this canonical path or, with `None`, the global ones. Every matching scope is notified.
    pub fn settings_changed(&self, plugin: &str, workspace: Option<&Path>) {
        let level = workspace.map_or(Level::Global, |_| Level::Workspace);
        // `Place::plugin` may have a suffix after the id.
        let plugin_id = plugin.split_once('+').map_or(plugin, |(id, _suffix)| id);
        let scopes = self.list_scopes();
        for scope in scopes.iter().filter(|scope| workspace.is_none_or(|path| path == scope.workspace())) {
            scope.notify_settings_changed(plugin_id, level);
        }
    }

    /// Subscribes to all later events, in all scopes.
    pub fn events(&self) -> Events {
        self.plugin_table().subscribe_to_events()
    }

    /// [Closes](Self::close_scope) every scope, the default one too, and waits for the plugins'
    /// clean-up and logs, each for at most [`Limits::cleanup`](crate::Limits::cleanup).
    /// No plugin loads in this engine afterwards.
    pub async fn shutdown(&self) {
        self.dispatcher.mark_closed();
        let scopes = self.list_scopes();
        futures_util::future::join_all(scopes.iter().map(|scope| scope.dispatcher.close())).await;
        crate::util::log::queue::flush_within(self.config().limits.cleanup).await;
    }
}

impl Deref for Engine {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        &self.default
    }
}
