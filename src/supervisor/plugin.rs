//! One plugin in one scope: the state that persists from one instance to the next.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use isoplug_ops::grants::{Denial, Policy};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::contributions::Name;
use super::host::host_requests::HostRequestHandler;
use super::host::log::PluginLog;
use super::host::mailbox::{Mailbox, Mailboxes};
use super::host::ui_events::UiEventEmitter;
use super::statistics::Counters;
use super::status::StatusTracker;
use super::{Instance, LoadOrderBarrier, PluginInfo, PluginTable, SupervisorConfig};
use crate::configuration::Layers;
use crate::packages::{Declaration, Package};
use crate::policy::{self, Load};
use crate::types::isolation::Isolation;
use crate::types::secrets::IssuedSecrets;
use crate::types::state::State;
use crate::util::error::{Error, Result, error};
use crate::util::limits::Limits;

/// Receives the result of a load or a reload.
pub(super) type LoadResultSender = oneshot::Sender<Result<PluginInfo>>;

/// Higher layers use its methods. Its components can change its state, so only the supervisor sees them.
pub struct Plugin {
    /// The plugin's index in the hook order. It is unique in the process.
    pub order: u64,
    pub load: Load,
    pub limits: Limits,
    pub config: Arc<SupervisorConfig>,
    /// Locked during each call of a tool that requires serial execution.
    pub serial_call_lock: tokio::sync::Mutex<()>,
    pub secrets: Arc<IssuedSecrets>,

    pub(super) status: StatusTracker,
    pub(super) log: Arc<PluginLog>,
    pub(super) host_requests: Arc<HostRequestHandler>,
    pub(super) ui_events: UiEventEmitter,
    pub(super) mailboxes: Mailboxes,
    pub(super) counters: Counters,

    plugin_table: Weak<PluginTable>,
    pub(super) scope: Arc<str>,
    pub(super) load_order: LoadOrderBarrier,
    /// The names that the plugin has reserved in `plugin_table`.
    pub(super) reserved_names: Mutex<HashSet<Name>>,
    reload_requests: mpsc::Sender<LoadResultSender>,
    /// Cancelled to start unloading the plugin.
    pub(super) unload_requested: CancellationToken,
    /// Cancelled when the unload has finished.
    pub(super) unloaded: CancellationToken,
}

impl Plugin {
    pub(super) fn new(
        plugin_table: &Arc<PluginTable>,
        load: Load,
        load_order: LoadOrderBarrier,
        reload_requests: mpsc::Sender<LoadResultSender>,
    ) -> Self {
        static NEXT_ORDER: AtomicU64 = AtomicU64::new(0);
        let order = NEXT_ORDER.fetch_add(1, Relaxed);
        let config = plugin_table.config.clone();
        let scope = plugin_table.scope.clone();
        let limits = load.limits.unwrap_or(config.limits);
        let provisional_id = match &load.version_source {
            Some(source) => source.id().into(),
            None => load.path.file_stem().unwrap_or_default().to_string_lossy().into(),
        };
        let status = StatusTracker::new(provisional_id, Arc::downgrade(plugin_table), &limits);
        let log = Arc::new(PluginLog::new(status.clone(), config.clone(), scope.clone(), order, &limits));
        let secrets = Arc::<IssuedSecrets>::default();
        let unloaded = CancellationToken::new();
        Self {
            host_requests: HostRequestHandler::new(
                config.clone(),
                secrets.clone(),
                log.clone(),
                unloaded.clone(),
            )
            .into(),
            ui_events: UiEventEmitter::new(status.clone(), log.clone(), limits.log_lines),
            mailboxes: Mailboxes::new(limits.result),
            counters: Counters::default(),
            order,
            load,
            limits,
            config,
            serial_call_lock: Default::default(),
            secrets,
            status,
            log,
            plugin_table: Arc::downgrade(plugin_table),
            scope,
            load_order,
            reserved_names: Mutex::default(),
            reload_requests,
            unload_requested: CancellationToken::new(),
            unloaded,
        }
    }

    pub fn id(&self) -> Arc<str> {
        self.status.plugin_id()
    }

    pub fn get_info(&self) -> PluginInfo {
        PluginInfo::from_plugin(self)
    }

    /// Returns the state, and the last instance that became active.
    pub fn get_state_and_instance(&self) -> (State, Option<Arc<Instance>>) {
        let status = self.status.borrow();
        (status.state, status.instance.clone())
    }

    /// Returns the last version that became active.
    pub fn package(&self) -> Result<Arc<Package>> {
        self.get_state_and_instance().1.ok_or_else(|| self.create_unavailable_error())?.package()
    }

    /// Creates the error for a call that cannot reach the plugin in its current state.
    pub fn create_unavailable_error(&self) -> Error {
        self.status.borrow().create_unavailable_error()
    }

    pub fn require_active(&self) -> Result<()> {
        self.status.require_active()
    }

    /// Waits for the instance that replaces `previous`. Fails if the plugin does not become active.
    pub async fn wait_for_next_instance(&self, previous: &Instance) -> Result<Arc<Instance>> {
        self.status.wait_for_next_instance(previous).await
    }

    /// Logs and emits an `error` that no caller receives.
    pub fn report_failure(&self, error: Error) {
        self.log.report_failure(error);
    }

    /// Redacts, logs and emits `denial`.
    pub fn report_denial(&self, denial: Denial) {
        self.log.report_denial(self.secrets.redact_denial(denial));
    }

    pub fn record_call(&self, duration: Duration, has_failed: bool) {
        self.counters.record_call(duration, has_failed);
    }

    /// Fails with `Conflict` if `channel` has an open mailbox.
    pub fn open_mailbox(&self, channel: &str) -> Result<Arc<Mailbox>> {
        self.mailboxes.open_mailbox(channel)
    }

    pub async fn reload(&self) -> Result<PluginInfo> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.reload_requests.send(sender).await;
        receiver
            .await
            .unwrap_or_else(|_| Err(error!(Aborted, "the plugin was unloaded").with_plugin_id(&self.id())))
    }

    /// Starts the unload immediately. The returned future waits until it has finished.
    pub fn unload(&self) -> impl Future<Output = ()> + use<> {
        self.unload_requested.cancel();
        self.unloaded.clone().cancelled_owned()
    }

    /// Removes a plugin that is not running from its scope, even if it is required.
    pub fn remove_from_scope(&self) {
        self.unload_requested.cancel();
        if let Ok(plugin_table) = self.plugin_table() {
            plugin_table.release_names(self, |_| false);
            plugin_table.remove_plugin(self);
        }
    }

    /// The options that the agent has set for this plugin.
    pub(super) fn options(&self) -> Option<&Value> {
        self.load.options.as_ref().or(self.config.options.get(&*self.id()))
    }

    /// Returns the sources of the options for the version `package`.
    pub(super) fn get_option_layers<'a>(&'a self, package: &'a Package) -> Layers<'a> {
        let installed = package.installed_version.as_ref().map(|version| &version.options);
        Layers { stored: None, installed, host: self.options() }
    }

    /// Returns the policy of the version `package`. It fails if the scope was shut down.
    pub fn resolve_policy(&self, package: &Package, declaration: &Declaration) -> Result<Policy> {
        Ok(policy::resolve(self.plugin_table()?.context(), &self.id(), &self.load, package, declaration))
    }

    /// Whether the plugin is unmanaged, and has the id of one that is installed or has left data. It blocks.
    pub fn shadows_installed_plugin(&self) -> bool {
        self.load.version_source.is_none() && (self.config.is_installed_id)(&self.id())
    }

    /// The key under which the plugin's settings and secrets are stored.
    pub fn storage_id(&self) -> String {
        let status = self.status.borrow();
        status.storage_id.clone().unwrap_or_else(|| status.id.to_string())
    }

    pub(super) fn isolation(&self) -> &Isolation {
        self.load.isolation.as_ref().unwrap_or(&self.config.isolation)
    }

    pub(super) fn workspace(&self) -> PathBuf {
        self.plugin_table
            .upgrade()
            .map_or_else(|| self.config.workspace.clone(), |plugin_table| plugin_table.workspace.clone())
    }

    pub(super) fn plugin_table(&self) -> Result<Arc<PluginTable>> {
        self.plugin_table.upgrade().ok_or_else(|| error!(Unavailable, "the scope was shut down"))
    }
}
