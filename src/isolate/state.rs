//! The per-isolate state, and the adapters between it and the host.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use deno_core::futures::executor::block_on;
use futures_util::future::BoxFuture;
use isoplug_ops::grants::Denial;
use isoplug_ops::http::Transport;
use isoplug_ops::{Budget, Embedder, Quotas, Sandbox};

use super::execution_monitor::{self, ExecutionMonitor};
use super::modules::linker::Modules;
use super::open_calls::OpenCalls;
use crate::protocol::host::{Host, ResponseCallback, await_response};
use crate::protocol::host_requests::{HostRequest, HostResponse};
use crate::protocol::messages::{BootstrapOptions, CallId, FromPlugin, Reply, WireError};
use crate::util::limits::Limits;
use crate::util::schema::Schema;
use crate::util::time::Timestamp;

/// The minimum time for which code may run before it counts as an infinite loop. A shorter timeout thus
/// fails the call, but does not terminate the isolate.
pub(super) const MIN_ENTRY_TIMEOUT: Duration = Duration::from_millis(200);

/// The JavaScript functions that Rust calls.
pub struct EntryPoints {
    pub context: v8::Global<v8::Context>,
    pub dispatch: v8::Global<v8::Function>,
    pub cancel: v8::Global<v8::Function>,
    pub format_stack: v8::Global<v8::Function>,
    pub import_module: v8::Global<v8::Function>,
    pub initialize_meta: v8::Global<v8::Function>,
    pub resident_exports: v8::Global<v8::Function>,
    pub export_values: v8::Global<v8::Function>,
}

/// The state of the plugin that an isolate runs.
pub struct IsolateState {
    pub entry_points: EntryPoints,
    pub host: Arc<dyn Host>,
    pub sandbox: Rc<Sandbox>,
    pub modules: Modules,
    pub budget: Arc<Budget>,
    pub limits: Limits,
    pub(super) open_calls: RefCell<OpenCalls>,
    /// When the event loop last began to run timers and I/O callbacks.
    pub(super) callbacks_started_at: Cell<Timestamp>,
    /// The `extra` JSON of the last call, such as its context, which JavaScript has cached.
    pub(super) last_extra: RefCell<Option<String>>,
    pub(super) schemas: RefCell<Vec<(String, Schema)>>,
}

impl IsolateState {
    pub fn new(
        entry_points: EntryPoints,
        options: BootstrapOptions,
        host: Arc<dyn Host>,
        monitor: &ExecutionMonitor,
        budget: Arc<Budget>,
    ) -> Self {
        let host: Arc<dyn Host> = Arc::new(MonitoredHost(host));
        let quotas = Quotas {
            memory: budget.clone(),
            disk: options.limits.disk,
            cleanup_timeout: options.limits.cleanup,
            open_resources: options.limits.open_resources,
            call_timeout: options.limits.call,
            termination: monitor.termination.clone(),
        };
        let embedder = OpsHost { host: host.clone(), is_offline: options.dev_options.offline };
        let sandbox = Rc::new(Sandbox::new(options.policy, quotas, Arc::new(embedder)));
        Self {
            entry_points,
            host,
            modules: Modules::new(sandbox.clone(), options.pinned, options.code_cache, options.bundled),
            sandbox,
            budget,
            limits: options.limits,
            open_calls: RefCell::new(OpenCalls::new()),
            callbacks_started_at: Cell::new(Timestamp::PAST),
            last_extra: RefCell::default(),
            schemas: RefCell::default(),
        }
    }

    pub fn from_isolate(isolate: &v8::Isolate) -> Option<Rc<Self>> {
        isolate.get_slot().cloned()
    }

    /// How long one callback outside a call may run without yielding.
    pub(super) fn background_timeout(&self) -> Duration {
        self.limits.background.max(MIN_ENTRY_TIMEOUT)
    }

    pub(super) fn settle_call(&self, call: CallId, result: Result<Reply, WireError>) {
        self.open_calls.borrow_mut().remove(call);
        if !self.open_calls.borrow().is_empty() {
            // Several calls can resume in one entry, and none may use up the time of the next.
            execution_monitor::with_current(ExecutionMonitor::restart_timeout);
        }
        self.host.receive(FromPlugin::Reply(call, result));
    }

    /// Blocks until the host responds or the isolate is terminated, as registrations are synchronous.
    pub(super) fn ask(&self, request: HostRequest) -> HostResponse {
        let (respond, response) = tokio::sync::oneshot::channel();
        self.host.clone().ask(request, Box::new(move |response| drop(respond.send(response))));
        // Tokio's task budget is not renewed while this blocks.
        let response = tokio::task::unconstrained(self.sandbox.termination().run_until_cancelled(response));
        let response = execution_monitor::wait_for_host(|| block_on(response));
        response.and_then(Result::ok).unwrap_or_else(HostResponse::create_stopping_error)
    }
}

/// Passes every call through [`execution_monitor::run_host_call`].
struct MonitoredHost(Arc<dyn Host>);

impl Host for MonitoredHost {
    fn receive(&self, message: FromPlugin) {
        execution_monitor::run_host_call(|| self.0.receive(message));
    }

    fn ask(self: Arc<Self>, request: HostRequest, respond: ResponseCallback) {
        execution_monitor::run_host_call(|| self.0.clone().ask(request, respond));
    }
}

struct OpsHost {
    host: Arc<dyn Host>,
    is_offline: bool,
}

impl OpsHost {
    fn ask(&self, request: HostRequest) -> impl Future<Output = HostResponse> + use<> {
        await_response(|respond| self.host.clone().ask(request, respond))
    }
}

impl Embedder for OpsHost {
    fn resolve_host(&self, name: &str) -> BoxFuture<'static, Result<Vec<IpAddr>, String>> {
        let response = self.ask(HostRequest::Resolve(name.to_owned()));
        Box::pin(async { response.await.into_addresses() })
    }

    fn get_secret(&self, id: &str) -> BoxFuture<'static, Result<String, String>> {
        let response = self.ask(HostRequest::Secret(id.to_owned()));
        Box::pin(async { response.await.into_secret() })
    }

    fn find_secrets(&self, texts: Vec<String>) -> BoxFuture<'static, Vec<bool>> {
        let response = self.ask(HostRequest::FindSecrets(texts));
        Box::pin(async { response.await.into_secret_matches().unwrap_or_default() })
    }

    fn create_mock_transport(&self) -> Option<Arc<dyn Transport>> {
        let host = self.is_offline.then(|| self.host.clone())?;
        Some(crate::protocol::host::create_mock_transport(move |request, respond| {
            host.clone().ask(HostRequest::Http(request.into()), respond)
        }))
    }

    fn report_denial(&self, denial: &Denial) {
        self.host.receive(FromPlugin::Denied(denial.clone()));
    }
}
