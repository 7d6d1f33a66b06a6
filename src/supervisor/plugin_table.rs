//! The plugins of one scope, and the names that they have reserved.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::contributions::Name;
use super::{Plugin, SupervisorConfig};
use crate::policy::ScopeContext;
use crate::types::events::{Event, EventKind, Events};
use crate::types::extensions::Extensions;
use crate::util::error::{Result, error};

pub struct PluginTable {
    pub config: Arc<SupervisorConfig>,
    pub scope: Arc<str>,
    pub workspace: PathBuf,
    /// The per-scope state of higher layers.
    pub extensions: Extensions,
    /// In hook order.
    plugins: Mutex<Vec<Arc<Plugin>>>,
    /// The [`Plugin::order`] and id of each name's holder.
    names: Mutex<HashMap<Name, (u64, Arc<str>)>>,
    /// The ids that must belong to an active plugin for any tool to run.
    required_ids: Mutex<Vec<Arc<str>>>,
    /// Incremented at each change to the contributions, so that a registry can detect that it is stale.
    revision: AtomicU64,
    /// Notified at each such change.
    pub changes: watch::Sender<()>,
}

impl PluginTable {
    pub fn new(config: Arc<SupervisorConfig>, scope: &str, workspace: PathBuf) -> Self {
        Self {
            config,
            scope: scope.into(),
            workspace,
            extensions: Extensions::default(),
            plugins: Mutex::default(),
            names: Mutex::default(),
            required_ids: Mutex::default(),
            revision: AtomicU64::new(0),
            changes: watch::Sender::default(),
        }
    }

    pub fn context(&self) -> ScopeContext<'_> {
        ScopeContext {
            home: &self.config.home,
            name: &self.scope,
            workspace: &self.workspace,
            engine_extensions: &self.config.extensions,
            extensions: &self.extensions,
        }
    }

    pub fn plugins(&self) -> Vec<Arc<Plugin>> {
        self.plugins.lock().clone()
    }

    /// Returns the plugin that has reserved `id` or, if none has, the first that is listed under `id`.
    pub fn find_plugin(&self, id: &str) -> Result<Arc<Plugin>> {
        let holder = self.names.lock().get(&Name::from_plugin_id(id)).map(|(order, _)| *order);
        let is_match =
            |plugin: &&Arc<Plugin>| holder.map_or_else(|| *plugin.id() == *id, |order| plugin.order == order);
        let found = self.plugins().iter().find(is_match).cloned();
        found.ok_or_else(|| error!(NotFound, "no plugin has the id \"{id}\""))
    }

    pub(super) fn add_plugin(&self, plugin: Arc<Plugin>) {
        let mut plugins = self.plugins.lock();
        let index = plugins.partition_point(|earlier| earlier.order < plugin.order);
        plugins.insert(index, plugin);
        self.revision.fetch_add(1, Ordering::Release);
    }

    pub(super) fn remove_plugin(&self, plugin: &Plugin) {
        self.plugins.lock().retain(|other| other.order != plugin.order);
        self.notify_changed(plugin.id());
    }

    /// Reserves `name` for `plugin`, or returns the id of the plugin that holds it.
    pub(super) fn reserve_name(&self, name: &Name, plugin: &Plugin) -> Result<(), Arc<str>> {
        let id = plugin.id();
        let mut names = self.names.lock();
        let (order, holder) = names.entry(name.clone()).or_insert((plugin.order, id));
        if *order != plugin.order {
            return Err(holder.clone());
        }
        plugin.reserved_names.lock().insert(name.clone());
        Ok(())
    }

    /// Releases each name of `plugin` for which `keep` returns false.
    pub(super) fn release_names(&self, plugin: &Plugin, keep: impl Fn(&Name) -> bool) {
        let mut names = self.names.lock();
        for name in plugin.reserved_names.lock().extract_if(|name| !keep(name)) {
            names.remove(&name);
        }
    }

    pub fn add_required_id(&self, id: &str) {
        let mut required_ids = self.required_ids.lock();
        if !required_ids.iter().any(|required_id| **required_id == *id) {
            required_ids.push(id.into());
            self.revision.fetch_add(1, Ordering::Release);
        }
    }

    pub fn required_ids(&self) -> Vec<Arc<str>> {
        self.required_ids.lock().clone()
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    /// Call this after each change to what `plugin` contributes, or to whether it is listed.
    pub(super) fn notify_changed(&self, plugin: Arc<str>) {
        self.revision.fetch_add(1, Ordering::Release);
        self.changes.send_replace(());
        self.emit_event(Some(plugin), EventKind::RegistryChanged);
    }

    /// Subscribes to the events of all scopes.
    pub fn subscribe_to_events(&self) -> Events {
        Events::new(self.config.events.subscribe())
    }

    pub fn emit_event(&self, plugin: Option<Arc<str>>, kind: EventKind) {
        self.config.events.send(Event { scope: self.scope.clone(), plugin, kind });
    }
}
