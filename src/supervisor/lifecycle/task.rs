//! The task on the engine thread that loads, restarts, reloads and unloads one plugin.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::activation::{self, ActivationError, OwnedInstance};
use super::load_order::Stage;
use super::slots::IsolateSlot;
use super::version::{self, Version};
use crate::loader::ModuleGraph;
use crate::packages::Package;
use crate::policy::{Lease, Load};
use crate::supervisor::plugin::LoadResultSender;
use crate::supervisor::status::PluginStatus;
use crate::supervisor::{LoadOrderBarrier, Plugin, PluginInfo, PluginTable};
use crate::types::isolation::Isolation;
use crate::types::state::State;
use crate::util::error::{Error, Result, error};
use crate::util::executor;

/// Adds a plugin to the end of `plugin_table`, and activates it. If `conflict` is set, the load fails with it.
pub fn start_plugin(
    plugin_table: &Arc<PluginTable>,
    load: Load,
    load_order: LoadOrderBarrier,
    conflict: Option<Error>,
) -> impl Future<Output = Result<PluginInfo>> + use<> {
    let (reload_sender, requests) = mpsc::channel(1);
    let plugin = Arc::new(Plugin::new(plugin_table, load, load_order, reload_sender));
    plugin_table.add_plugin(plugin.clone());
    let (result_sender, result) = oneshot::channel();
    executor::get_handle().spawn(
        LifecycleTask { plugin, running: None, lease: None, slot: None, is_quarantine_logged: false }.run(
            conflict,
            result_sender,
            requests,
        ),
    );
    async {
        result.await.unwrap_or_else(|_| Err(error!(Aborted, "the plugin was unloaded during its activation")))
    }
}

struct LifecycleTask {
    plugin: Arc<Plugin>,
    /// The last instance that became active, whether or not it still runs.
    running: Option<OwnedInstance>,
    /// Keeps the files of that version in the store.
    lease: Option<Lease>,
    /// Held while the plugin has an isolate, or is about to get one.
    slot: Option<IsolateSlot>,
    /// Whether the current quarantine has been logged.
    is_quarantine_logged: bool,
}

impl LifecycleTask {
    async fn run(
        mut self,
        conflict: Option<Error>,
        result_sender: LoadResultSender,
        reloads: mpsc::Receiver<LoadResultSender>,
    ) {
        let plugin = self.plugin.clone();
        let _unloaded = plugin.unloaded.clone().drop_guard();
        plugin
            .unload_requested
            .run_until_cancelled(self.run_until_unload(conflict, result_sender, reloads))
            .await;

        plugin.load_order.advance_to(Stage::Finished);
        plugin.status.update(|status| {
            status.state = State::Disabled;
            status.error = None;
            status.instance = None;
        });
        if let Some(running) = &mut self.running {
            running.drain_and_stop(&plugin, plugin.limits.cleanup).await;
        }
        version::release_lease(&plugin, self.lease.take()).await;
        self.slot = None;
        plugin.config.threads.refill_warm_isolate();
        plugin.config.protected_paths.unprotect_plugin(&plugin);
        if let Ok(plugin_table) = plugin.plugin_table() {
            plugin_table.release_names(&plugin, |_| false);
            // A required plugin stays listed, and so continues to deny tool calls.
            if !plugin.load.required {
                plugin_table.remove_plugin(&plugin);
            }
        }
    }

    async fn run_until_unload(
        &mut self,
        conflict: Option<Error>,
        result_sender: LoadResultSender,
        mut reloads: mpsc::Receiver<LoadResultSender>,
    ) {
        // The steps are boxed, so that an idle plugin's task does not reserve memory for them.
        let result = Box::pin(self.load_version(conflict)).await;
        self.plugin.load_order.advance_to(Stage::Finished);
        self.send_result(result_sender, result);
        let mut status = self.plugin.status.subscribe();
        loop {
            let has_crashed = |status: &PluginStatus| {
                // A quarantine needs no restart, but it must be logged once.
                status.state == State::Restarting
                    || status.state == State::Quarantined && !self.is_quarantine_logged
            };
            tokio::select! {
                biased;
                Some(result_sender) = reloads.recv() => {
                    let result = Box::pin(self.load_version(None)).await;
                    self.send_result(result_sender, result);
                }
                () = async { drop(status.wait_for(has_crashed).await) } => Box::pin(self.handle_crash()).await,
            }
        }
    }

    fn send_result(&self, result_sender: LoadResultSender, result: Result<()>) {
        let _ = result_sender.send(
            result.map(|()| self.plugin.get_info()).map_err(|error| error.with_plugin_id(&self.plugin.id())),
        );
        self.plugin.config.threads.refill_warm_isolate();
    }

    /// Reads the plugin from disk and activates it, in place of the version that runs.
    async fn load_version(&mut self, conflict: Option<Error>) -> Result<()> {
        let plugin = self.plugin.clone();
        // Taken before the first wait, so that plugins get slots in their load order.
        self.slot = self.slot.take().or_else(|| plugin.config.isolate_slots.acquire_slot().ok());
        if self.slot.is_some()
            && matches!(plugin.isolation(), Isolation::Thread)
            && plugin.limits.check().is_ok()
        {
            // The isolate starts while the package is being read.
            plugin.config.threads.start_warm_isolate(plugin.limits.memory);
        }
        let Version { package, unverified_update, lease } =
            version::read_version(&plugin, self.running.is_none()).await;
        let result =
            self.activate_package(package.and_then(|package| conflict.map_or(Ok(package), Err)), lease).await;
        let Some(unverified_update) = unverified_update else { return result };
        let is_rolled_back =
            version::commit_or_roll_back(&plugin, unverified_update, result.clone().err()).await;
        match result {
            Err(error) if is_rolled_back && plugin.get_state_and_instance().0 != State::Active => {
                plugin.report_failure(error.context("the update failed, so the earlier version is restored"));
                let Version { package, lease, .. } = version::read_version(&plugin, false).await;
                self.activate_package(package, lease).await
            }
            result => result,
        }
    }

    async fn activate_package(&mut self, package: Result<Arc<Package>>, lease: Option<Lease>) -> Result<()> {
        let plugin = self.plugin.clone();
        let imported = match package {
            Ok(package) => match self.update_slot(&package).await {
                Ok(()) => activation::import_entry(&plugin, package, Arc::default()).await,
                Err(error) => Err(error.into()),
            },
            Err(error) => Err(error.into()),
        };
        let was_active = matches!(plugin.get_state_and_instance().0, State::Active | State::Restarting);
        let imported = match imported {
            Ok(imported) => imported,
            Err(failure) if was_active => return Err(failure.error),
            Err(failure) => return Err(self.mark_failed(failure)),
        };

        if let Some(old) = &mut self.running {
            plugin.status.set_state(State::Restarting, None);
            // Each pending call has a deadline, so this wait has one too.
            old.drain_and_stop(&plugin, Duration::MAX).await;
        }
        match imported.run_setup(&plugin).await {
            Ok(running) => {
                plugin.status.update(|status| status.recent_crashes.clear());
                self.commit_instance(running);
                self.lease = lease;
                Ok(())
            }
            Err(failure) if was_active => {
                self.restart_last_version().await;
                Err(failure.error)
            }
            Err(failure) => Err(self.mark_failed(failure)),
        }
    }

    /// Acquires a slot if `package` needs an isolate, and releases it if no version does.
    async fn update_slot(&mut self, package: &Package) -> Result<()> {
        if package.program.is_some() {
            self.slot.take_if(|_| self.running.as_ref().is_none_or(|old| old.package.program.is_some()));
        } else if self.slot.is_none() {
            // A plugin earlier in the batch may still fail, and free its slot.
            self.plugin.load_order.wait_for_earlier(Stage::Finished).await;
            self.slot = Some(self.plugin.config.isolate_slots.acquire_slot()?);
        }
        Ok(())
    }

    async fn handle_crash(&mut self) {
        let plugin = self.plugin.clone();
        let has_leaked_thread = match &self.running {
            Some(running) => running.instance.terminate_and_wait().await,
            None => false,
        };
        let (state, error, crash_count) = {
            let status = plugin.status.borrow();
            (status.state, status.error.clone(), status.recent_crashes.len())
        };
        let reason = error.as_ref().map(Error::to_string).unwrap_or_default();
        if has_leaked_thread || state == State::Quarantined {
            plugin
                .log
                .write_lifecycle_error(&format!("{reason}; the plugin is quarantined until it is reloaded"));
            self.is_quarantine_logged = true;
            self.slot = None;
            return plugin.status.set_state(State::Quarantined, error);
        }
        plugin.log.write_lifecycle_error(&format!("{reason}; restarting the plugin"));
        plugin.status.update(|status| status.restart_count += 1);
        let backoff_exponent = crash_count.saturating_sub(1).min(6);
        tokio::time::sleep(plugin.limits.backoff.saturating_mul(1 << backoff_exponent)).await;
        self.restart_last_version().await;
        plugin.config.threads.refill_warm_isolate();
    }

    /// Activates the last good version again, from the modules that it had loaded.
    async fn restart_last_version(&mut self) {
        let Some(last) = &self.running else { return };
        let (package, graph): (_, Arc<ModuleGraph>) =
            (last.package.clone(), last.instance.graph.lock().clone());
        let plugin = self.plugin.clone();
        let restarting = async {
            version::verify_digest(&package).await?;
            activation::import_entry(&plugin, package, graph).await?.run_setup(&plugin).await
        };
        match restarting.await {
            Ok(running) => self.commit_instance(running),
            Err(ActivationError { error, has_crashed: true, .. }) => {
                plugin.status.record_crash_if(&error, |_| true)
            }
            Err(failure) => drop(self.mark_failed(failure)),
        }
    }

    /// Makes all of an instance's contributions visible at once.
    fn commit_instance(&mut self, running: OwnedInstance) {
        let plugin = &self.plugin;
        let instance = running.instance.clone();
        self.running = Some(running);
        self.is_quarantine_logged = false;
        self.release_unused_names();
        plugin.status.update(|status| {
            status.state = State::Active;
            status.error = None;
            status.instance = Some(instance.clone());
        });
        // A crash before this point was not recorded, because the instance was not active yet.
        if let Some(error) = instance.termination_reason() {
            plugin.status.record_instance_crash(&instance, &error);
        }
    }

    fn mark_failed(&mut self, ActivationError { error, state, .. }: ActivationError) -> Error {
        let error = error.with_plugin_id(&self.plugin.id());
        self.slot = None;
        self.release_unused_names();
        self.plugin.status.set_state(state, Some(error.clone()));
        if self.running.is_some() {
            self.plugin.log.write_lifecycle_error(&error.to_string());
        }
        error
    }

    /// Releases the names that only a failed activation or an earlier version had reserved.
    fn release_unused_names(&self) {
        let Ok(plugin_table) = self.plugin.plugin_table() else { return };
        match self.running.as_ref().and_then(|running| running.instance.registrar.get()) {
            Some(registrar) => registrar.with_names(|used| {
                plugin_table.release_names(&self.plugin, |name| name.kind.is_none() || used.contains(name));
            }),
            None => plugin_table.release_names(&self.plugin, |_| false),
        }
    }
}
