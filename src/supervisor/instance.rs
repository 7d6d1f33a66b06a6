//! One run of a plugin, from the start of its isolate to its exit. It implements the host's end of the protocol.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use isoplug_ops::grants::Policy;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Plugin;
use super::calls::Calls;
use super::contributions::Contribution;
use super::contributions::registrar::{Registrar, Rejection};
use super::host::call_redaction::CallRedactor;
use super::host::debuggers::Debuggers;
use super::host::secrets;
use super::leaked_threads::{self, ThreadOwner};
use super::lifecycle::load_order::Stage;
use crate::loader::ModuleGraph;
use crate::mcp_client::McpClient;
use crate::packages::Package;
use crate::protocol::host::{Host, ResponseCallback};
use crate::protocol::host_requests::{HostRequest, HostResponse, RegistrationId};
use crate::protocol::messages::{CallId, FromPlugin};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::executor;
use crate::util::json::estimate_parsed_size;
use crate::util::time::Timestamp;

pub struct Instance {
    plugin: Weak<Plugin>,
    /// The owner that a leaked thread is counted against, even after the plugin is unloaded.
    pub(super) thread_owner: ThreadOwner,
    pub calls: Arc<Calls>,
    /// Set after the declaration has been checked, just before `setup`.
    pub(super) registrar: OnceLock<Registrar>,
    /// The modules that this instance has loaded. A restart reuses them.
    pub(super) graph: Mutex<Arc<ModuleGraph>>,
    /// When a name reservation stops waiting for the plugins that are earlier in the load order.
    pub(super) load_order_deadline: Mutex<Timestamp>,
    pub(super) debuggers: Debuggers,
    /// Each MCP connection holds a receiver until it has closed, even after its server is unregistered.
    pub(super) connections: watch::Sender<()>,
    call_redactor: CallRedactor,
    termination: watch::Sender<Termination>,
}

#[derive(Default)]
struct Termination {
    /// Set when termination starts.
    reason: Option<Error>,
    has_exited: bool,
    /// Whether the isolate's thread could not be stopped.
    has_leaked_thread: bool,
}

impl Instance {
    pub(super) fn new(plugin: &Arc<Plugin>, graph: Arc<ModuleGraph>) -> Arc<Self> {
        let calls = Calls::new(&plugin.limits);
        Arc::new(Self {
            plugin: Arc::downgrade(plugin),
            thread_owner: ThreadOwner::Plugin { scope: plugin.scope.clone(), path: plugin.load.path.clone() },
            registrar: OnceLock::new(),
            graph: Mutex::new(graph),
            load_order_deadline: Mutex::new(Timestamp::PAST),
            debuggers: Debuggers::new(calls.clone()),
            connections: watch::Sender::default(),
            call_redactor: CallRedactor::new(plugin.secrets.clone(), calls.clone()),
            termination: watch::Sender::default(),
            calls,
        })
    }

    /// Returns the contributions in registration order.
    pub fn list_contributions(&self) -> Vec<Contribution> {
        self.registrar.get().map(Registrar::list_contributions).unwrap_or_default()
    }

    /// Returns the clients of the instance's MCP servers, including those of its skills.
    pub fn list_mcp_clients(&self) -> Vec<Arc<McpClient>> {
        self.list_contributions().iter().flat_map(Contribution::mcp_clients).cloned().collect()
    }

    pub fn package(&self) -> Result<Arc<Package>> {
        Ok(self.registrar()?.package.clone())
    }

    /// Resolves the policy of this instance's version of `plugin`.
    pub(super) fn resolve_policy(&self, plugin: &Plugin) -> Result<Policy> {
        let registrar = self.registrar()?;
        plugin.resolve_policy(&registrar.package, &registrar.declaration)
    }

    /// The reason for the termination, or `None` while the instance runs.
    pub fn termination_reason(&self) -> Option<Error> {
        self.termination.borrow().reason.clone()
    }

    /// Terminates the isolate without running the plugin's clean-up.
    pub(super) fn terminate(&self) {
        let reason = error!(Aborted, "the plugin was stopped");
        if self.record_termination(&reason) {
            self.calls.close_with_error(&reason, CallId::MAX);
        }
        if let Some(runner) = self.calls.runner.get() {
            runner.stop();
        }
    }

    /// Terminates the isolate and waits for its exit. Returns whether its thread was leaked.
    pub(super) async fn terminate_and_wait(&self) -> bool {
        self.terminate();
        self.connections.closed().await;
        let mut receiver = self.termination.subscribe();
        let exit = receiver.wait_for(|termination| termination.has_exited).await;
        exit.is_ok_and(|termination| termination.has_leaked_thread)
    }

    /// Makes the MCP clients reject new calls. The returned future waits up to `timeout` for pending ones.
    pub(super) fn drain_mcp_clients(&self, timeout: Duration) -> impl Future<Output = ()> + use<> {
        let draining = executor::timeout(
            timeout,
            join_all(self.list_mcp_clients().into_iter().map(McpClient::drain_calls)),
        );
        async { drop(draining.await) }
    }

    /// Closes the registrar, the debuggers and the MCP clients. Returns false if a reason is already set.
    fn record_termination(&self, reason: &Error) -> bool {
        if let Some(registrar) = self.registrar.get() {
            registrar.close();
        }
        self.debuggers.disable();
        for client in self.list_mcp_clients() {
            client.close_permanently();
        }
        self.termination.send_if_modified(|termination| {
            let is_first = termination.reason.is_none();
            termination.reason.get_or_insert_with(|| reason.clone());
            is_first
        })
    }

    fn handle_crash(&self, plugin: &Plugin, error: Error, last_started: CallId) {
        let kind = match error.kind() {
            kind @ (ErrorKind::Timeout | ErrorKind::OutOfMemory) => kind,
            _ => ErrorKind::Crashed,
        };
        self.fail_with_error(plugin, error.with_kind(kind).context("the plugin crashed"), last_started);
    }

    /// Terminates the isolate for a registration that its manifest does not list, during `setup` or later.
    fn fail_on_manifest_violation(&self, plugin: &Plugin, error: Error) {
        self.fail_with_error(plugin, error, CallId::MAX);
        self.terminate();
    }

    fn fail_with_error(&self, plugin: &Plugin, error: Error, last_started: CallId) {
        let error = error.with_plugin_id(&plugin.id());
        if self.record_termination(&error) {
            // Update the state first, so that a caller that receives `error` finds the plugin restarting.
            plugin.status.record_instance_crash(self, &error);
            self.calls.close_with_error(&error, last_started);
        }
    }

    /// Waits until the plugins earlier in the load order have reserved their names, or until
    /// `load_order_deadline`.
    pub(super) async fn wait_for_earlier_plugins(&self, plugin: &Plugin) {
        let deadline = executor::sleep_until(*self.load_order_deadline.lock());
        tokio::select! {
            () = plugin.load_order.wait_for_earlier(Stage::Finished) => {}
            () = deadline => {}
        }
    }

    fn registrar(&self) -> Result<&Registrar> {
        self.registrar.get().ok_or_else(|| error!(Unavailable, "register from within `setup`, or later"))
    }

    /// Adds `contribution`, whose parsed size is `bytes`.
    pub(super) fn add_contribution(
        &self,
        plugin: &Plugin,
        contribution: Contribution,
        bytes: usize,
    ) -> Result<RegistrationId> {
        let id = self.registrar()?.add(plugin, contribution, bytes)?;
        plugin.status.notify_contributions_changed(self);
        Ok(id)
    }

    fn remove_contribution(&self, plugin: &Plugin, id: RegistrationId) {
        let Some(removed) = self.registrar.get().and_then(|registrar| registrar.remove(id)) else { return };
        for client in removed.mcp_clients() {
            client.close_permanently();
        }
        if let Some(name) = removed.to_descriptor().unique_name()
            && let Ok(plugin_table) = plugin.plugin_table()
        {
            plugin_table.release_names(plugin, |reserved| *reserved != name);
        }
        plugin.status.notify_contributions_changed(self);
    }

    fn handle_registration(self: Arc<Self>, plugin: Arc<Plugin>, json: String, respond: ResponseCallback) {
        let (json, unredacted_json) = plugin.secrets.redact_json_and_keep_original(json);
        let registrar = self.registrar().map_err(Rejection::Recoverable);
        let parsed = registrar
            .and_then(|registrar| registrar.parse_registration(&plugin, &json, unredacted_json.as_deref()));
        let contribution = match parsed {
            Ok(contribution) => contribution,
            Err(Rejection::Recoverable(error)) => return respond(HostResponse::Failed(error.to_string())),
            Err(Rejection::ManifestViolation(error)) => {
                self.fail_on_manifest_violation(&plugin, error.clone());
                return respond(HostResponse::Failed(error.to_string()));
            }
        };
        let must_wait = contribution.to_descriptor().has_unqualified_name()
            && !plugin.load_order.have_earlier_reached(Stage::Finished);
        let add_and_respond = move |instance: &Self, plugin: &Plugin| {
            let id = instance.add_contribution(plugin, contribution, estimate_parsed_size(json.as_bytes()));
            respond(id.map(HostResponse::Registered).into());
        };
        if must_wait {
            executor::get_handle().spawn(async move {
                self.wait_for_earlier_plugins(&plugin).await;
                add_and_respond(&self, &plugin);
            });
        } else {
            add_and_respond(&self, &plugin);
        }
    }
}

impl Host for Instance {
    fn receive(&self, message: FromPlugin) {
        if let FromPlugin::Reply(id, result) = message {
            return self.call_redactor.forward_reply(id, result);
        }
        if let FromPlugin::Exited { abandoned: true } = message {
            leaked_threads::record_leak(&self.thread_owner);
        }
        let Some(plugin) = self.plugin.upgrade() else { return };
        match message {
            FromPlugin::Reply(..) => {}
            FromPlugin::Progress(id, update) => self.call_redactor.forward_progress(id, update),
            FromPlugin::RemainingTime(id, remaining) => self.calls.set_remaining_time(id, remaining),
            FromPlugin::Unregister(id) => self.remove_contribution(&plugin, id),
            FromPlugin::Log(level, text) => {
                plugin.log.write_output(level, &plugin.secrets.redact_message(text));
            }
            FromPlugin::Denied(denial) => plugin.report_denial(denial),
            FromPlugin::UiEvent(json) => plugin.ui_events.emit_event(&plugin.secrets.redact_json(json)),
            FromPlugin::Memory(bytes) => plugin.counters.set_memory_bytes(bytes),
            // Not redacted, because only the plugin's next instance receives the modules.
            FromPlugin::Modules(graph) => *self.graph.lock() = graph,
            // Not redacted, because a debugger can read the isolate's memory anyway.
            FromPlugin::Inspector(message) => self.debuggers.handle_inspector_message(message),
            FromPlugin::Crashed { error, last_started } => {
                self.handle_crash(&plugin, self.call_redactor.to_redacted_error(error), last_started);
            }
            FromPlugin::Exited { abandoned } => self.termination.send_modify(|termination| {
                termination.has_exited = true;
                termination.has_leaked_thread = abandoned;
            }),
        }
    }

    fn ask(self: Arc<Self>, request: HostRequest, respond: ResponseCallback) {
        let Some(plugin) = self.plugin.upgrade() else { return };
        match request {
            HostRequest::Register(json) => self.handle_registration(plugin, json, respond),
            HostRequest::Deliver { channel, json } => {
                let json = plugin.secrets.redact_json(json);
                let result = plugin.mailboxes.deliver_message(&plugin.id(), &channel, &json);
                respond(result.map(HostResponse::Delivered).into());
            }
            // These requests are not redacted, because only the plugin receives their results.
            HostRequest::Resolve(name) => plugin.host_requests.resolve_host_name(name, respond),
            HostRequest::Http(request) => plugin.host_requests.send_to_http_mock(*request, respond),
            HostRequest::Secret(id) => {
                let requester = plugin.clone();
                plugin
                    .host_requests
                    .run_secret_lookup(respond, move || secrets::issue_by_id(&requester, &id));
            }
            HostRequest::FindSecrets(texts) => {
                respond(HostResponse::SecretMatches(plugin.secrets.find_secrets(&texts)));
            }
        }
    }
}
