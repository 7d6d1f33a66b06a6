//! The reconnecting client of one registered server: lazy connection, backoff and shutdown.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use super::connection::{self, Session};
use super::{ClientHost, ServerTool};
use crate::types::mcp::{McpServer, McpTransport};
use crate::types::tools::{Progress, ToolOutput};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::executor;
use crate::util::limits::Limits;
use crate::util::time::Timestamp;

/// The maximum backoff after a failure, during which a list or a call fails without a new attempt.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The bounds of the delay between background reconnect attempts.
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(5 * 60);

/// A call waits for a remaining backoff up to this long. During a longer backoff, the call fails at once.
const MAX_AWAITED_BACKOFF: Duration = Duration::from_secs(2);

/// How long a skill's server stays connected without a call.
const SKILL_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct McpClient {
    /// With the plugin's secrets redacted.
    pub definition: McpServer,
    /// The transport with its real credentials, if `definition` has redacted ones.
    unredacted_transport: OnceLock<McpTransport>,
    /// The skill that the server is private to.
    pub skill: Option<String>,
    state: watch::Sender<ClientState>,
    /// Cancelled when the registration ends.
    unregistered: CancellationToken,
}

/// Why a caller requests a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectReason {
    /// To list tools, which can succeed without this server.
    List,
    /// To call a tool, which requires this server.
    Call,
}

/// The registration has ended, and the call never started.
pub struct Unregistered;

/// The outcome of one `tools/call` request.
pub enum CallOutcome {
    Completed(Result<ToolOutput>),
    /// The connection ended before the request was sent.
    NotSent,
    /// The connection ended after the request was sent.
    ConnectionLost,
}

#[derive(Default)]
struct ClientState {
    phase: Phase,
    /// The last listed tools. They are kept when a connection ends, and cleared if the next attempt fails.
    tools: Arc<[Arc<ServerTool>]>,
    /// How many list-changed notifications have arrived, and how many of them `tools` reflects.
    list_change_count: u64,
    applied_change_count: u64,
    attempt_count: u64,
    failure_count: u32,
    pending_call_count: usize,
    last_used: Option<Timestamp>,
    /// Set once no further call may start.
    is_closed: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Holds the previous attempt's error, if that was a timeout and no tools are known.
    Connecting(Option<Error>),
    Ready(Arc<Connection>),
    Disconnected {
        error: Error,
        retry_time: Timestamp,
    },
}

struct Connection {
    session: Arc<Session>,
    close_reason: SetOnce<Error>,
}

impl McpClient {
    pub fn new(definition: McpServer, skill: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            definition,
            unredacted_transport: OnceLock::new(),
            skill,
            state: watch::Sender::default(),
            unregistered: CancellationToken::new(),
        })
    }

    /// Sets the `transport` to connect with, in place of the redacted one in `definition`.
    pub fn set_unredacted_transport(&self, transport: McpTransport) {
        let _ = self.unredacted_transport.set(transport);
    }

    pub(super) fn transport(&self) -> &McpTransport {
        self.unredacted_transport.get().unwrap_or(&self.definition.transport)
    }

    pub fn tools(&self) -> Arc<[Arc<ServerTool>]> {
        self.state.borrow().tools.clone()
    }

    /// Connects if necessary, and waits until [`McpClient::tools`] is up to date.
    pub async fn connect(
        self: &Arc<Self>,
        host: &Arc<dyn ClientHost>,
        reason: ConnectReason,
    ) -> Result<Result<()>, Unregistered> {
        Ok(self.wait_for_connection(host, reason).await?.map(drop))
    }

    async fn wait_for_connection(
        self: &Arc<Self>,
        host: &Arc<dyn ClientHost>,
        reason: ConnectReason,
    ) -> Result<Result<Arc<Connection>>, Unregistered> {
        let backoff_end = match &self.state.borrow().phase {
            Phase::Disconnected { error, retry_time } if error.kind() != ErrorKind::PermissionDenied => {
                Some(*retry_time)
            }
            _ => None,
        };
        if let Some(retry_time) = backoff_end.filter(|retry_time| {
            reason == ConnectReason::Call && retry_time.remaining() <= MAX_AWAITED_BACKOFF
        }) {
            executor::sleep_until(retry_time).await;
        }
        let mut list_change_count = 0;
        self.state.send_if_modified(|state| {
            list_change_count = state.list_change_count;
            state.last_used = Some(Timestamp::now());
            let is_new_attempt = state.begin_attempt();
            if is_new_attempt {
                let task = self.clone().maintain_connection(host.clone());
                let guard = host.track_connection();
                isoplug_ops::io_runtime().spawn(async move {
                    task.await;
                    drop(guard);
                });
            }
            is_new_attempt
        });
        let mut changes = self.state.subscribe();
        loop {
            match &*changes.borrow_and_update() {
                ClientState { is_closed: true, .. } | ClientState { phase: Phase::Idle, .. } => {
                    return Err(Unregistered);
                }
                ClientState { phase: Phase::Ready(connection), applied_change_count, .. }
                    if *applied_change_count >= list_change_count =>
                {
                    return Ok(Ok(connection.clone()));
                }
                ClientState { phase: Phase::Disconnected { error, .. }, .. } => {
                    return Ok(Err(error.clone()));
                }
                // An unresponsive server delays only the first list request.
                ClientState { phase: Phase::Connecting(Some(error)), .. }
                    if reason == ConnectReason::List =>
                {
                    return Ok(Err(error.clone()));
                }
                _ => {}
            }
            changes.changed().await.expect("the client holds the sender");
        }
    }

    /// Calls the server's current tool with the name of `tool`. Dropping the future cancels the call.
    /// `on_start` runs before the request is sent, and a call that is dropped after `deadline` triggers a
    /// health check.
    pub async fn call_tool(
        self: &Arc<Self>,
        host: &Arc<dyn ClientHost>,
        tool: &ServerTool,
        arguments: &Value,
        deadline: &Mutex<Timestamp>,
        on_progress: &(dyn Fn(Progress) + Sync),
        on_start: &(dyn Fn() + Sync),
    ) -> Result<Result<ToolOutput>, Unregistered> {
        loop {
            let connection = match self.wait_for_connection(host, ConnectReason::Call).await? {
                Ok(connection) => connection,
                Err(error) => return Ok(Err(error)),
            };
            if !self.tools().iter().any(|current| current.can_replace(tool)) {
                return Ok(Err(self.add_error_context(error!(
                    NotFound,
                    "the server no longer has the tool {}", tool.remote_name
                ))));
            }
            let Some(_pending) = PendingCall::new(self, &connection, deadline, host.limits().pending_calls)?
            else {
                return Ok(Err(self.add_error_context(error!(
                    LimitExceeded,
                    "the server has too many calls running; the limit is {}",
                    host.limits().pending_calls
                ))));
            };
            on_start();
            let outcome = tokio::select! {
                biased;
                outcome = connection.session.call_tool(&tool.remote_name, arguments, on_progress) => outcome,
                _ = connection.close_reason.wait() => CallOutcome::ConnectionLost,
            };
            match outcome {
                CallOutcome::Completed(result) => return Ok(result),
                CallOutcome::ConnectionLost => {
                    return Ok(Err(connection.close_reason.wait().await.clone().with_may_have_run(true)));
                }
                CallOutcome::NotSent => drop(connection.close_reason.wait().await),
            }
        }
    }

    /// Rejects further calls, and returns a future that waits for the pending ones.
    pub fn drain_calls(self: Arc<Self>) -> impl Future<Output = ()> {
        self.state.send_modify(|state| state.is_closed = true);
        async move { self.wait_until(|state| state.pending_call_count == 0).await }
    }

    /// Closes the connection, and prevents any reconnect.
    pub fn close_permanently(&self) {
        self.state.send_modify(|state| state.is_closed = true);
        self.unregistered.cancel();
    }

    async fn wait_until(&self, condition: impl FnMut(&ClientState) -> bool) {
        drop(self.state.subscribe().wait_for(condition).await);
    }

    /// Adds the server's name and the plugin's id to `error`.
    pub(super) fn add_error_context(&self, error: Error) -> Error {
        error
            .context(format!("MCP server \"{}\"", self.definition.name))
            .with_plugin_id(&self.definition.plugin)
    }

    /// Runs a connection, and reconnects in the background after a failure. An agent may list the tools only
    /// once, in which case no later request would trigger a reconnect.
    async fn maintain_connection(self: Arc<Self>, host: Arc<dyn ClientHost>) {
        // The previous attempt's error, and the delay that followed it.
        let mut previous_failure: Option<(Error, Duration)> = None;
        loop {
            let start_time = Timestamp::now();
            let error = host
                .secrets()
                .redact_error(self.add_error_context(connection::run_connection(&self, &host).await));
            if error.kind() == ErrorKind::Aborted {
                return self.state.send_modify(|state| {
                    state.mark_disconnected(error.into_inner(), Timestamp::PAST, &host)
                });
            }
            let error = error.with_context("plugin.mcp_connection_failed");
            if self.state.borrow().is_ready() {
                previous_failure = None;
            }
            if previous_failure
                .as_ref()
                .is_none_or(|(previous_error, _)| previous_error.message() != error.message())
            {
                host.log_warning(error.clone());
            }
            let error = error.into_inner();
            let mut delay = Duration::ZERO;
            let mut attempt = 0;
            self.state.send_modify(|state| {
                // A failed background reconnect does not extend the backoff for a reconnect that a caller
                // requests.
                let backoff = match previous_failure {
                    Some(_) => Duration::ZERO,
                    None => state.record_failure(start_time, host.limits()),
                };
                state.mark_disconnected(error.clone(), Timestamp::after(backoff), &host);
                let next_delay =
                    previous_failure.as_ref().map_or(backoff, |(_, previous_delay)| *previous_delay * 2);
                delay = next_delay.clamp(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY);
                attempt = state.attempt_count;
            });
            let is_permanent = matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidPlugin);
            if is_permanent || self.skill.is_some() || !self.wait_for_reconnect(attempt, delay).await {
                return;
            }
            previous_failure = Some((error, delay));
        }
    }

    /// Begins the attempt after `attempt` once `delay` has passed. Returns `false` if a caller has begun it
    /// by then, or if the client is closed.
    async fn wait_for_reconnect(&self, attempt: u64, delay: Duration) -> bool {
        let is_superseded = |state: &ClientState| state.is_closed || state.attempt_count != attempt;
        tokio::select! {
            () = self.wait_until(is_superseded) => false,
            () = executor::sleep_until(Timestamp::after(delay)) => {
                self.state.send_if_modified(|state| !is_superseded(state) && state.begin_attempt())
            }
        }
    }

    /// Waits until the registration ends or a skill's server is idle, and returns that reason as an error.
    pub(super) async fn wait_for_disconnect_request(&self) -> Error {
        let idle = async {
            let mut idle_deadline =
                if self.skill.is_some() { Timestamp::after(SKILL_IDLE_TIMEOUT) } else { Timestamp::NEVER };
            while idle_deadline > Timestamp::now() {
                executor::sleep_until(idle_deadline).await;
                let state = self.state.borrow();
                idle_deadline =
                    state.last_used.filter(|_| state.pending_call_count == 0).unwrap_or_else(Timestamp::now)
                        + SKILL_IDLE_TIMEOUT;
            }
        };
        tokio::select! {
            () = self.unregistered.cancelled() => error!(Aborted, "the plugin has unregistered the server"),
            () = idle => error!(Aborted, "the connection was closed after {SKILL_IDLE_TIMEOUT:?} without a call"),
        }
    }

    /// Counts a list-changed notification.
    pub(super) fn record_list_change(&self) {
        self.state.send_modify(|state| state.list_change_count += 1);
    }

    pub(super) fn list_change_count(&self) -> u64 {
        self.state.borrow().list_change_count
    }

    pub(super) async fn wait_for_list_change(&self) {
        self.wait_until(|state| state.list_change_count > state.applied_change_count).await;
    }

    /// Publishes the `tools` that `session` listed after `list_change_count` notifications.
    pub(super) fn publish_tools(
        &self,
        host: &Arc<dyn ClientHost>,
        session: &Arc<Session>,
        tools: Vec<ServerTool>,
        list_change_count: u64,
    ) {
        self.state.send_modify(|state| {
            if !state.is_ready() {
                state.phase = Phase::Ready(
                    Connection { session: session.clone(), close_reason: SetOnce::new() }.into(),
                );
            }
            state.applied_change_count = list_change_count;
            state.replace_tools(tools, host);
        });
    }
}

impl ClientState {
    fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready(_))
    }

    /// Enters `Phase::Connecting` if an attempt is due. If this returns `true`, the caller must connect.
    fn begin_attempt(&mut self) -> bool {
        let previous_timeout = match &self.phase {
            _ if self.is_closed => return false,
            Phase::Idle => None,
            Phase::Disconnected { error, retry_time } if *retry_time <= Timestamp::now() => {
                (error.kind() == ErrorKind::Timeout && self.tools.is_empty()).then(|| error.clone())
            }
            _ => return false,
        };
        self.phase = Phase::Connecting(previous_timeout);
        self.attempt_count += 1;
        true
    }

    /// Counts a failure of the attempt that began at `start_time`, and returns the backoff. A connection that
    /// lasted for `limits.crash_window` resets the count.
    fn record_failure(&mut self, start_time: Timestamp, limits: &Limits) -> Duration {
        if self.is_ready() && Timestamp::now().since(start_time) >= limits.crash_window {
            self.failure_count = 0;
        }
        let backoff = limits.backoff.saturating_mul(1 << self.failure_count.min(16));
        self.failure_count += 1;
        backoff.min(MAX_BACKOFF)
    }

    fn mark_disconnected(&mut self, error: Error, retry_time: Timestamp, host: &Arc<dyn ClientHost>) {
        match std::mem::replace(&mut self.phase, Phase::Disconnected { error: error.clone(), retry_time }) {
            Phase::Ready(connection) => drop(connection.close_reason.set(error)),
            _ => self.replace_tools(Vec::new(), host),
        }
    }

    /// Notifies `host` under the state lock, so that a woken caller finds the registry already invalidated.
    fn replace_tools(&mut self, tools: Vec<ServerTool>, host: &Arc<dyn ClientHost>) {
        if !self.tools.iter().map(|tool| &tool.spec).eq(tools.iter().map(|tool| &tool.spec)) {
            self.tools = tools.into_iter().map(Arc::new).collect();
            host.notify_tools_changed();
        }
    }
}

/// Counts one pending call until it is dropped.
struct PendingCall<'a> {
    client: &'a McpClient,
    connection: &'a Connection,
    deadline: &'a Mutex<Timestamp>,
}

impl<'a> PendingCall<'a> {
    /// Returns `None` if `max_call_count` calls are already pending.
    fn new(
        client: &'a McpClient,
        connection: &'a Connection,
        deadline: &'a Mutex<Timestamp>,
        max_call_count: usize,
    ) -> Result<Option<Self>, Unregistered> {
        let mut admitted = Err(Unregistered);
        client.state.send_if_modified(|state| {
            if state.is_closed {
                return false;
            }
            if state.pending_call_count < max_call_count {
                state.pending_call_count += 1;
                admitted = Ok(Some(Self { client, connection, deadline }));
            } else {
                admitted = Ok(None);
            }
            false
        });
        admitted
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        if *self.deadline.lock() <= Timestamp::now() {
            self.connection.session.request_health_check();
        }
        self.client.state.send_if_modified(|state| {
            state.pending_call_count -= 1;
            state.last_used = Some(Timestamp::now());
            state.is_closed
        });
    }
}
