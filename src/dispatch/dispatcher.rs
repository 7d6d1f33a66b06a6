//! The handle through which the plugins of one scope are called.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};

use super::registry::Registry;
use super::tools::CompiledAgentTool;
use crate::supervisor::{PluginTable, SupervisorConfig};
use crate::types::context::{CallContext, Context};
use crate::types::tools::ApprovalConfig;
use crate::util::error::{Result, bail};
use crate::util::executor;

/// How long a scope unloads its plugins one at a time, before it unloads the remaining ones in parallel.
const SEQUENTIAL_UNLOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// The part of an engine's configuration that only dispatch reads.
pub struct DispatchConfig {
    /// The agent's own tools, by name.
    pub tools: BTreeMap<String, CompiledAgentTool>,
    pub approval: ApprovalConfig,
}

/// The plugins of one scope, and the [`CallContext`] of the calls that are made through this handle.
///
/// Clones share the plugins. Dropping the last clone unloads them in the background.
#[derive(Clone)]
pub struct Dispatcher {
    shared: Arc<SharedState>,
    pub(super) context: Arc<Context>,
}

struct SharedState {
    plugin_table: Arc<PluginTable>,
    dispatch_config: Arc<DispatchConfig>,
    registry: RwLock<Arc<Registry>>,
    is_closed: AtomicBool,
    /// Serializes [`Dispatcher::run_if_open`] with [`Dispatcher::mark_closed`].
    closing_lock: Mutex<()>,
}

impl Drop for SharedState {
    fn drop(&mut self) {
        executor::get_handle().spawn(unload_all(self.plugin_table.clone()));
    }
}

impl Dispatcher {
    pub fn new(plugin_table: PluginTable, dispatch_config: Arc<DispatchConfig>) -> Self {
        let context = Context::new(CallContext::new(), &plugin_table.workspace).into();
        let shared = SharedState {
            registry: RwLock::new(Registry::new(&plugin_table).into()),
            plugin_table: Arc::new(plugin_table),
            dispatch_config,
            is_closed: false.into(),
            closing_lock: Mutex::default(),
        };
        Self { shared: Arc::new(shared), context }
    }

    /// Returns a handle to the same plugins that makes its calls in `context`.
    #[must_use]
    pub fn with_context(&self, context: CallContext) -> Self {
        let context = Context::new(context, self.workspace()).into();
        Self { shared: self.shared.clone(), context }
    }

    pub fn context(&self) -> &CallContext {
        &self.context.call_context
    }

    pub fn workspace(&self) -> &Path {
        &self.plugin_table().workspace
    }

    pub fn plugin_table(&self) -> &Arc<PluginTable> {
        &self.shared.plugin_table
    }

    pub fn dispatch_config(&self) -> &Arc<DispatchConfig> {
        &self.shared.dispatch_config
    }

    pub fn config(&self) -> &Arc<SupervisorConfig> {
        &self.plugin_table().config
    }

    /// The current contributions. The index is rebuilt on first use after a change, not at each change.
    pub fn registry(&self) -> Arc<Registry> {
        let is_current = |registry: &Registry| registry.revision == self.plugin_table().revision();
        let registry = self.shared.registry.read().clone();
        if is_current(&registry) {
            return registry;
        }
        let mut registry = self.shared.registry.write();
        if !is_current(&registry) {
            *registry = Registry::new(self.plugin_table()).into();
        }
        registry.clone()
    }

    /// Fails once the scope is closed. Its fail-closed hooks are unloaded then, so a call would bypass them.
    pub fn check_open(&self) -> Result<()> {
        if self.shared.is_closed.load(Relaxed) {
            bail!(Unavailable, "the scope \"{}\" is closed", self.plugin_table().scope);
        }
        Ok(())
    }

    /// Runs `action` unless the scope is closed. The scope cannot close while `action` runs, so
    /// [`Dispatcher::close`] unloads every plugin that `action` adds.
    pub fn run_if_open<T>(&self, action: impl FnOnce() -> T) -> Result<T> {
        let _lock = self.shared.closing_lock.lock();
        self.check_open()?;
        Ok(action())
    }

    pub fn mark_closed(&self) {
        let _lock = self.shared.closing_lock.lock();
        self.shared.is_closed.store(true, Relaxed);
    }

    /// Rejects further loads and calls, and unloads all plugins.
    pub async fn close(&self) {
        self.mark_closed();
        unload_all(self.plugin_table().clone()).await;
    }
}

/// Unloads in reverse load order. After [`SEQUENTIAL_UNLOAD_TIMEOUT`] or `limits.cleanup`, whichever is shorter,
/// the remaining plugins unload in parallel, so the total time is bounded however many clean-ups hang.
async fn unload_all(plugin_table: Arc<PluginTable>) {
    let task = executor::get_handle().spawn(async move {
        plugin_table.extensions.notify_shutdown();
        let timeout = plugin_table.config.limits.cleanup.min(SEQUENTIAL_UNLOAD_TIMEOUT);
        let deadline = tokio::time::Instant::now() + timeout;
        let plugins = plugin_table.plugins();
        for plugin in plugins.iter().rev() {
            let _ = tokio::time::timeout_at(deadline, plugin.unload()).await;
        }
        join_all(plugins.iter().map(|plugin| plugin.unload())).await;
    });
    let _ = task.await;
}
