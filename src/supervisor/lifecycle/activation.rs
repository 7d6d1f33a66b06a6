//! The two steps that start a version of a plugin: import with checks of the declaration, then `setup`.
//!
//! Registrations are not visible until the caller commits the instance.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::load_order::Stage;
use super::storage;
use crate::loader::ModuleGraph;
use crate::packages::{Declaration, Package, Settings};
use crate::protocol::messages::{BootstrapOptions, BuiltinCallback, DevOptions, Request, ToPlugin};
use crate::runner;
use crate::supervisor::contributions::Name;
use crate::supervisor::contributions::registrar::Registrar;
use crate::supervisor::debug::Target;
use crate::supervisor::{CallNotStarted, CallTimeout, Instance, Plugin, leaked_threads};
use crate::types::state::State;
use crate::util::error::{Error, ErrorKind, Result, bail, error};
use crate::util::executor;
use crate::util::json::from_json;
use crate::util::time::Timestamp;

/// The reason that a version did not become active.
pub struct ActivationError {
    pub error: Error,
    /// [`State::Failed`] or [`State::Disabled`].
    pub state: State,
    /// Whether the isolate crashed, so that a retry may succeed.
    pub has_crashed: bool,
}

impl From<Error> for ActivationError {
    fn from(error: Error) -> Self {
        Self { error, state: State::Failed, has_crashed: false }
    }
}

fn to_disabled_error(error: Error) -> ActivationError {
    ActivationError { state: State::Disabled, ..error.into() }
}

/// An instance that the supervisor owns. Dropping it terminates the isolate.
pub struct OwnedInstance {
    pub instance: Arc<Instance>,
    pub package: Arc<Package>,
    /// An unload may interrupt a reload, and must not run the clean-up a second time.
    is_cleanup_started: bool,
}

impl Drop for OwnedInstance {
    fn drop(&mut self) {
        self.instance.terminate();
    }
}

/// A version whose entry module has run, and whose declaration has passed the checks.
pub struct ImportedInstance {
    running: OwnedInstance,
    declaration: Declaration,
}

/// Starts an isolate, imports the entry, and checks what it declares.
pub async fn import_entry(
    plugin: &Arc<Plugin>,
    package: Arc<Package>,
    pinned: Arc<ModuleGraph>,
) -> Result<ImportedInstance, ActivationError> {
    let config = &plugin.config;
    let manifest_declaration =
        package.manifest.as_ref().map(|manifest| manifest.declaration.clone()).unwrap_or_default();
    if let Some(id) = &manifest_declaration.id
        && !storage::try_claim_storage(plugin, &package, id).await?
    {
        reserve_id(plugin, &manifest_declaration).await?;
        storage::claim_storage(plugin, &package).await?;
    }
    let instance = Instance::new(plugin, pinned.clone());
    let mut policy = plugin.resolve_policy(&package, &manifest_declaration)?;
    config.protected_paths.complete_policy(&mut policy);
    let bundled =
        package.bundle.as_ref().map(|bundle| bundle.load_bytecode(policy.grants.bytecode)).transpose()?;
    let debugging = config.debugging.as_ref().filter(|_| package.program.is_none());
    let dev_options =
        DevOptions { offline: config.http_mock.is_some(), debugging: debugging.map(|(start, _)| *start) };
    // V8 must not serialise code that has breakpoints in it.
    let code_cache = config.code_cache.clone().filter(|_| debugging.is_none());
    let options = BootstrapOptions {
        limits: plugin.limits,
        policy: policy.clone(),
        code_cache,
        pinned,
        bundled,
        dev_options,
    };
    if debugging.is_some() {
        instance.debuggers.enable();
    }
    let runner = if let Some(program) = package.program.clone() {
        package.format.start_native_runner(package.clone(), program, options, instance.clone())?
    } else {
        let isolation = leaked_threads::select_isolation(&instance.thread_owner, plugin.isolation(), config)?;
        runner::start_runner(&isolation, &config.threads, options, instance.clone()).await?
    };
    instance.calls.runner.get_or_init(|| runner);
    config.protected_paths.enforce_policy(&instance, policy);
    if let Some((_, handle_target)) = debugging {
        handle_target(Target { path: plugin.load.path.clone(), instance: Arc::downgrade(&instance) });
    }
    let running = OwnedInstance { instance, package, is_cleanup_started: false };

    #[derive(Deserialize)]
    struct Entry {
        declaration: Value,
    }
    let url =
        running.package.entry.as_ref().and_then(|entry| deno_core::url::Url::from_file_path(entry).ok());
    let request = json!({"format": running.package.format.name(), "url": url.map(String::from)});
    let entry: Entry =
        match running.call_builtin(BuiltinCallback::Import, &request, plugin.limits.activation).await {
            Ok(entry) => entry,
            Err(error) => {
                // An import often fails because the host version or platform is wrong, so report that first.
                running.package.format.check_versions(&manifest_declaration, &config.host_version)?;
                manifest_declaration.check_platform().map_err(to_disabled_error)?;
                return Err(running.terminate_with_error(error.context("plugin.import_failed")).await);
            }
        };

    let file = running.package.entry.as_ref().unwrap_or(&running.package.path).display();
    let entry_declaration: Declaration =
        from_json(&entry.declaration).map_err(|message| error!(InvalidPlugin, "{file}: {message}"))?;
    // A manifest's id has passed the rule of its own format.
    entry_declaration.check_id()?;
    let declaration = running.package.merge_declaration(entry_declaration)?;
    running.package.installed_version.iter().try_for_each(|approval| approval.check_id(&declaration))?;
    reserve_id(plugin, &declaration).await?;
    running.package.format.check_versions(&declaration, &config.host_version)?;
    declaration.check_platform().map_err(to_disabled_error)?;
    plugin
        .load
        .check_capabilities(&running.package, declaration.capabilities())
        .map_err(to_disabled_error)?;
    plugin.check_options(&running.package.interface.settings)?;
    storage::claim_storage(plugin, &running.package).await?;
    storage::load_config_file(plugin, &running.package).await?;
    Ok(ImportedInstance { running, declaration })
}

async fn reserve_id(plugin: &Plugin, declaration: &Declaration) -> Result<()> {
    let id = declaration.id.as_deref().ok_or_else(|| error!(InvalidPlugin, "the plugin has no id"))?;
    let has_been_active = plugin.get_state_and_instance().1.is_some();
    if has_been_active && *plugin.id() != *id {
        bail!(InvalidPlugin, "the id changed to \"{id}\"; unload the plugin, and load it again");
    }
    plugin.status.update(|status| status.id = id.into());
    plugin.load_order.wait_for_earlier(Stage::Identified).await;
    plugin.plugin_table()?.reserve_name(&Name::from_plugin_id(id), plugin).map_err(|_| {
        error!(
            Conflict,
            "plugin.duplicate_id: another plugin has the id \"{id}\"; change one, or load only one"
        )
    })?;
    plugin.load_order.advance_to(Stage::Identified);
    Ok(())
}

impl ImportedInstance {
    /// Registers the static contributions, and runs `setup`.
    pub async fn run_setup(self, plugin: &Arc<Plugin>) -> Result<OwnedInstance, ActivationError> {
        let Self { running, declaration } = self;
        let (instance, package) = (&running.instance, &running.package);
        let policy = plugin.resolve_policy(package, &declaration)?;
        plugin.status.update(|status| {
            status.secret_ids = Some(policy.grants.secrets.clone());
            status.origin = package.installed_version.as_ref().map(|approval| approval.origin.clone());
            status.storage_id = package.storage_id.get().cloned();
        });
        let settings = package.settings.as_ref();
        let mut context = json!({
            "pluginId": declaration.id,
            "pluginVersion": declaration.version,
            "pluginDir": package.root.0.to_string_lossy(),
            "configDir": plugin.config.home.to_string_lossy(),
            "dataDir": policy.own_directories.data.as_ref().map(|data| data.to_string_lossy()),
            "options": settings.and_then(Settings::values).or(plugin.get_option_layers(package).resolve_options().as_deref()).unwrap_or(&json!({})),
        });
        package.format.extend_setup_context(&mut context, package, &declaration);
        plugin.config.protected_paths.enforce_policy(instance, policy);

        // Wait for half of the activation timeout, so that a slow earlier plugin cannot use all of it.
        let reset_load_order_deadline =
            || *instance.load_order_deadline.lock() = Timestamp::after(plugin.limits.activation / 2);
        let registrar = instance.registrar.get_or_init(|| Registrar::new(package.clone(), declaration));
        reset_load_order_deadline();
        for contribution in registrar.list_static_contributions(plugin) {
            instance.wait_for_earlier_plugins(plugin).await;
            instance.add_contribution(plugin, contribution, 0)?;
        }
        reset_load_order_deadline();
        match running.call_builtin::<Value>(BuiltinCallback::SetUp, &context, plugin.limits.activation).await
        {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                return Err(running.terminate_with_error(error).await);
            }
            Err(error) => {
                return Err(running.terminate_with_error(error.context("plugin.setup_failed")).await);
            }
        }
        running.instance.calls.send_message(ToPlugin::ReportModules);
        storage::save_defaults_after_reload(plugin, &running.package).await;
        Ok(running)
    }
}

impl OwnedInstance {
    /// Rejects new calls, waits for pending ones, runs the clean-up, and terminates the isolate. Calls
    /// that take longer than `timeout` are aborted.
    pub async fn drain_and_stop(&mut self, plugin: &Plugin, timeout: Duration) {
        let instance = &self.instance;
        if let Some(registrar) = instance.registrar.get() {
            registrar.close();
        }
        instance.debuggers.disable();
        let servers_drained = instance.drain_mcp_clients(timeout);
        if executor::timeout(timeout, instance.calls.drain()).await.is_err() {
            instance.calls.abort_all(&error!(Aborted, "the plugin was unloaded"));
        }
        servers_drained.await;
        if instance.termination_reason().is_none()
            && !std::mem::replace(&mut self.is_cleanup_started, true)
            && let Err(error) = self
                .call_builtin::<Value>(BuiltinCallback::CleanUp, &Value::Null, plugin.limits.cleanup)
                .await
        {
            plugin.report_failure(error.context("plugin.dispose_failed"));
        }
        instance.terminate_and_wait().await;
    }

    async fn call_builtin<T: DeserializeOwned>(
        &self,
        callback: BuiltinCallback,
        input: &Value,
        timeout: Duration,
    ) -> Result<T> {
        let request = Request::for_builtin(callback, input, 1 << 20);
        let deadline = Timestamp::after(timeout);
        // An unload must not wait for a thread that is blocked in an aborted call.
        let timeout = if self.is_cleanup_started {
            CallTimeout::with_caller_deadline(timeout, deadline)
        } else {
            deadline.into()
        };
        let reply = match self.instance.calls.start_internal(request, timeout).await {
            Ok(reply) => reply?,
            Err(CallNotStarted) => {
                return Err(self
                    .instance
                    .termination_reason()
                    .expect("only a terminated instance rejects a lifecycle call"));
            }
        };
        serde_json::from_str(reply.json.as_deref().unwrap_or("null"))
            .map_err(|error| error!(InvalidPlugin, "the entry object cannot be read: {error}"))
    }

    /// Terminates the isolate after a failed step, so that two versions never run concurrently.
    async fn terminate_with_error(&self, error: Error) -> ActivationError {
        let has_crashed = self.instance.termination_reason().is_some();
        let has_leaked_thread = self.instance.terminate_and_wait().await;
        ActivationError { has_crashed: has_crashed && !has_leaked_thread, ..error.into() }
    }
}
