//! Reconciles a scope's running plugins with the registry.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use isoplug_ops::grants::Grants;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Store;
use super::registry::Registry;
use super::settings::SettingsSnapshot;
use super::version_source::{DeployedConfig, StoreVersionSource};
use super::watch::StoreWatch;
use crate::policy::{Load, Trust};
use crate::supervisor::Plugin;
use crate::types::events::EventKind;
use crate::types::extensions::{Extension, Extensions};
use crate::types::state::State;
use crate::util::error::{Error, Result};
use crate::util::executor::{self, run_on_engine};

type LoadSelector = Arc<dyn Fn(&str, Load) -> Option<Load> + Send + Sync>;

/// The reconciliation state of one scope.
#[derive(Default)]
pub struct Reconciler {
    /// By plugin id, the configuration with which each installed plugin was last started or skipped.
    pub(super) applied: Mutex<HashMap<String, DeployedConfig>>,
    following: Mutex<Option<(LoadSelector, CancellationToken)>>,
    /// The registry of the last `StoreChanged` event. Its lock serializes reconciliations.
    last_registry: tokio::sync::Mutex<Arc<Registry>>,
    /// The number of shutdowns of the scope, so that a running reconciliation loads nothing after one.
    shutdown_count: AtomicU64,
}

impl Extension for Reconciler {
    fn handle_shutdown(&self) {
        self.shutdown_count.fetch_add(1, Relaxed);
        let subscription = self.following.lock().take();
        if let Some((_, stop)) = subscription {
            stop.cancel();
        }
    }
}

impl Reconciler {
    pub(super) fn from_extensions(scope_extensions: &Extensions) -> &Self {
        scope_extensions.get_or_insert_with(Self::default)
    }

    fn get_selector(&self) -> Option<LoadSelector> {
        self.following.lock().clone().filter(|(_, stop)| !stop.is_cancelled()).map(|(selector, _)| selector)
    }
}

/// A guard that stops [following](Store::follow) the store when it is dropped. The plugins keep running.
#[must_use = "dropping it stops following the store"]
pub struct Following {
    _stop: DropGuard,
}

impl Store {
    /// Returns the [`Load`] of the installed plugin `id`, for
    /// [`Scope::load_with`](crate::Scope::load_with).
    ///
    /// The plugin gets its approved grants and its saved configuration. Each activation verifies its
    /// digest, and a reload uses the version that is approved at that time.
    pub fn load(&self, id: &str) -> Load {
        let mut load = Load::new(self.disk().root.join(id), Trust::Only(Grants::none()));
        load.version_source = Some(Arc::new(StoreVersionSource(id.into())));
        load
    }

    /// The [`Load`] with which this scope runs the installed plugin `id`, or would start it.
    #[cfg(feature = "views")]
    pub(crate) fn resolve_load(&self, id: &str) -> Load {
        let select_load = || self.reconciler().get_selector().and_then(|choose| choose(id, self.load(id)));
        self.find_running(id)
            .map(|plugin| plugin.load.clone())
            .or_else(select_load)
            .unwrap_or_else(|| self.load(id))
    }

    /// Loads the plugins that are enabled for this workspace, and from then on applies the changes that
    /// any process makes. It uses file system notifications, and does not poll.
    ///
    /// `choose` receives each plugin's id and [`Load`]. It may adjust the `Load`, or return `None` to
    /// skip the plugin. A change that fails is reported as an [`EventKind::Failure`].
    ///
    /// It fails with `Io` if the store's directory cannot be created or watched.
    pub async fn follow(
        &self,
        choose: impl Fn(&str, Load) -> Option<Load> + Send + Sync + 'static,
    ) -> Result<Following> {
        let mut watch =
            self.run_on_disk(|disk| disk.create_root().and_then(|()| StoreWatch::new(disk.root))).await?;
        let stop = CancellationToken::new();
        let following = Following { _stop: stop.clone().drop_guard() };
        let previous_subscription =
            self.reconciler().following.lock().replace((Arc::new(choose), stop.clone()));
        if let Some((_, previous_stop)) = previous_subscription {
            previous_stop.cancel();
        }
        self.reconciler().applied.lock().retain(|id, _| self.find_running(id).is_some());

        let store = self.clone();
        let mut snapshot = SettingsSnapshot::default();
        run_on_engine(async move { store.reconcile_scope().await }).await?;
        self.sync_settings(&mut snapshot, false).await;
        let store = self.clone();
        executor::get_handle().spawn(async move {
            while let Some(watch_result) = stop.run_until_cancelled(watch.wait_for_change()).await {
                if let Err(error) = store.reconcile_scope().await.and(watch_result) {
                    crate::util::log::queue::log_warning(error.to_string());
                    store.scope.plugin_table().emit_event(None, EventKind::Failure(error));
                }
                store.sync_settings(&mut snapshot, true).await;
            }
        });
        Ok(following)
    }

    /// Unloads and restarts plugins to match the registry. If this scope follows the store, it also loads
    /// new ones.
    pub(super) async fn reconcile_scope(&self) -> Result<()> {
        let reconciler = self.reconciler();
        let shutdown_count = reconciler.shutdown_count.load(Relaxed);
        let mut last_registry = reconciler.last_registry.lock().await;
        let registry = self.read_registry().await?;
        let mut enabled = registry.plugins.iter().collect::<Vec<_>>();
        enabled.retain(|record| record.enabled.covers(self.scope.workspace()));

        let ids: HashSet<_> = enabled.iter().map(|record| record.id()).collect();
        let removed: Vec<_> =
            reconciler.applied.lock().extract_if(|id, _| !ids.contains(id.as_str())).collect();
        let mut has_released_lease = !removed.is_empty();
        for (id, _) in removed {
            self.unload_installed(&id).await;
        }
        let mut loads = Vec::new();
        for record in enabled {
            let id = record.id();
            let current = DeployedConfig::new(&record.approved, &registry);
            let previous = reconciler.applied.lock().insert(id.to_owned(), current.clone());
            if previous.as_ref() == Some(&current) {
                continue;
            }
            has_released_lease |= previous.is_some();
            let load = match self.find_running(id) {
                Some(plugin) => self.restart_plugin(&plugin, previous, &current).await,
                None => reconciler.get_selector().and_then(|choose| choose(id, self.load(id))),
            };
            loads.extend(load);
        }
        if reconciler.shutdown_count.load(Relaxed) == shutdown_count {
            for failure in self.scope.load_all(loads).await.into_iter().filter_map(Result::err) {
                self.report_failure(failure);
            }
        }
        if std::mem::replace(&mut *last_registry, registry.clone()) != registry {
            self.scope.plugin_table().emit_event(None, EventKind::StoreChanged);
        }
        if has_released_lease {
            // The process that made the change could not delete the files that this scope had leased.
            self.collect_garbage().await?;
        }
        Ok(())
    }

    /// Restarts `plugin` with the `current` configuration. Returns a `Load` if it was unloaded and must
    /// be loaded again.
    async fn restart_plugin(
        &self,
        plugin: &Plugin,
        previous: Option<DeployedConfig>,
        current: &DeployedConfig,
    ) -> Option<Load> {
        let error = plugin.reload().await.err()?;
        self.report_failure(error);
        let previous = previous?;
        // The instance that keeps running after a failed reload must not keep a revoked grant or secret.
        if current.revokes_since(&previous) {
            plugin.unload().await;
            return Some(plugin.load.clone());
        }
        // An update that was rolled back needs no second restart.
        let registry = self.read_registry().await.ok()?;
        let id = plugin.id();
        if DeployedConfig::new(&registry.find_record(&id)?.approved, &registry) == previous {
            self.reconciler().applied.lock().insert(id.to_string(), previous);
        }
        None
    }

    /// Starts and stops an update that has never run, so that it is committed or rolled back.
    pub(super) async fn verify_update(&self, id: &str) -> Result<()> {
        let _lock = self.reconciler().last_registry.lock().await;
        let registry = self.read_registry().await?;
        let record = registry.get_record(id)?;
        let should_start =
            record.enabled.covers(self.scope.workspace()) && self.reconciler().get_selector().is_none();
        if record.fallback.is_some() && should_start && self.scope.plugin(id).is_err() {
            // The result is recorded in the registry.
            let _ = self.scope.load_with(self.load(id)).await;
            self.unload_installed(id).await;
        }
        Ok(())
    }

    pub(super) async fn unload_installed(&self, id: &str) {
        for plugin in self.list_loaded(id) {
            plugin.unload().await;
        }
    }

    fn find_running(&self, id: &str) -> Option<Arc<Plugin>> {
        self.list_loaded(id).into_iter().find(|plugin| plugin.get_state_and_instance().0 != State::Disabled)
    }

    /// The entries of the installed plugin `id` in this scope, without unmanaged plugins that have the
    /// same id.
    fn list_loaded(&self, id: &str) -> Vec<Arc<Plugin>> {
        let mut plugins = self.scope.plugin_table().plugins();
        plugins.retain(|plugin| plugin.load.version_source.as_ref().is_some_and(|origin| origin.id() == id));
        plugins
    }

    fn report_failure(&self, failure: Error) {
        if let Some(plugin) = failure.plugin().and_then(|id| self.list_loaded(id).pop()) {
            plugin.report_failure(failure);
        }
    }

    fn reconciler(&self) -> &Reconciler {
        Reconciler::from_extensions(&self.scope.plugin_table().extensions)
    }
}
