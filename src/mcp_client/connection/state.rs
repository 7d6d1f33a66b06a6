//! The state that all transports share: message parsing, error tracking and notification handling.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressToken, ServerJsonRpcMessage,
    ServerNotification,
};
use rmcp::transport::Transport;
use tokio::sync::{Notify, SetOnce, mpsc};

use super::server_requests::{UnsentResponses, create_response};
use super::{deferred, lenient_parse};
use crate::mcp_client::{ClientHost, McpClient};
use crate::protocol::json_rpc::Envelope;
use crate::types::tools::Progress;
use crate::util::error::{Error, Result, error};
use crate::util::json::escaping::escape_reserved_keys;
use crate::util::json::estimate_parsed_size;
use crate::util::limits::Limits;
use crate::util::text::{replace_lone_surrogates, truncate_with_ellipsis};

/// How many consecutive invalid messages are tolerated, as some servers print a banner.
const MAX_INVALID_MESSAGE_COUNT: usize = 100;

/// Bytes that a message may take if it is parsed as it arrives. Only a response may take more.
const MAX_EAGER_PARSED_BYTES: usize = 2 << 20;

/// A longer progress message is truncated, as a call may queue many.
const MAX_PROGRESS_MESSAGE_BYTES: usize = 16 << 10;

pub struct ConnectionState {
    pub client: Arc<McpClient>,
    pub host: Arc<dyn ClientHost>,
    /// Notified when the server may have crashed or be unresponsive.
    pub health_check_requested: Notify,
    pub progress_senders: Mutex<HashMap<ProgressToken, ProgressSender>>,
    /// Reset by each valid message.
    invalid_message_count: AtomicUsize,
    last_request_error: Mutex<Option<Error>>,
    close_reason: SetOnce<Error>,
}

/// An extension of a request, through which its progress updates are sent to the caller.
#[derive(Clone)]
pub struct ProgressSender(pub mpsc::Sender<Progress>);

impl ConnectionState {
    pub fn new(client: Arc<McpClient>, host: Arc<dyn ClientHost>) -> Arc<Self> {
        Arc::new(Self {
            client,
            host,
            health_check_requested: Notify::new(),
            progress_senders: Mutex::default(),
            invalid_message_count: AtomicUsize::new(0),
            last_request_error: Mutex::default(),
            close_reason: SetOnce::new(),
        })
    }

    pub fn limits(&self) -> &Limits {
        self.host.limits()
    }

    /// A result that exceeds `Limits::result` only fails its call. A message that exceeds this closes the
    /// connection.
    pub fn max_message_bytes(&self) -> usize {
        self.limits().result.saturating_mul(2).max(8 << 20)
    }

    /// Bytes that a response, or all pages of a list of tools, may take once parsed.
    pub fn max_parsed_size(&self) -> usize {
        self.max_message_bytes().saturating_mul(16)
    }

    /// Closes the connection because a message exceeds [`ConnectionState::max_message_bytes`].
    pub fn close_for_oversized_message(&self) -> Error {
        let error = error!(
            LimitExceeded,
            "the server sent a message of more than {} bytes",
            self.max_message_bytes()
        );
        self.close_with_error(error.clone());
        error
    }

    /// Returns `None` if `bytes` is blank or invalid. The first of consecutive invalid messages is logged.
    pub fn parse_message(&self, bytes: &[u8]) -> Option<ServerJsonRpcMessage> {
        let text = String::from_utf8_lossy(bytes);
        let text = replace_lone_surrogates(text.trim_start_matches('\u{feff}').trim_ascii());
        if text.is_empty() {
            return None;
        }
        let message = self.parse_within_limits(&escape_reserved_keys(&text));
        if message.is_some() {
            return message;
        }
        match self.invalid_message_count.fetch_add(1, Relaxed) {
            0 => {
                // Redacted first, as truncation could split a secret.
                let text = self.host.secrets().redact_message(text.into_owned());
                let start = &text[..text.floor_char_boundary(200)];
                self.log_warning(error!(InvalidOutput, "the server sent something that is not MCP: {start}"));
            }
            MAX_INVALID_MESSAGE_COUNT => {
                self.close_with_error(error!(InvalidOutput, "the server keeps sending what is not MCP, in more than {MAX_INVALID_MESSAGE_COUNT} consecutive messages"))
            }
            _ => {}
        }
        None
    }

    fn parse_within_limits(&self, text: &str) -> Option<ServerJsonRpcMessage> {
        let parsed_size = estimate_parsed_size(text.as_bytes());
        if parsed_size > MAX_EAGER_PARSED_BYTES {
            let (envelope, syntax) = Envelope::parse(text.strip_prefix('[').unwrap_or(text));
            let has_outcome = envelope.has_member("result") || envelope.has_member("error");
            if envelope.has_member("method") && (!has_outcome || envelope.id().is_none()) {
                return None;
            }
            if syntax.is_err() || !envelope.has_member("jsonrpc") {
                return lenient_parse::parse_response(text);
            }
            // Long strings are cheap to parse, unlike many values.
            if parsed_size - text.len() > MAX_EAGER_PARSED_BYTES {
                let id = envelope.id()?;
                return Some(match (envelope.get_member_json("error"), envelope.get_member_json("result")) {
                    (None, Some(result)) if parsed_size <= self.max_parsed_size() => {
                        deferred::wrap_result(result, id)
                    }
                    (None, Some(_)) => lenient_parse::create_too_large_error(id, self.max_parsed_size()),
                    _ => lenient_parse::create_too_large_error(id, MAX_EAGER_PARSED_BYTES),
                });
            }
        }
        match serde_json::from_str(text) {
            // A response that repeats its request's `method` is parsed as a request.
            Ok(request @ JsonRpcMessage::Request(_)) => lenient_parse::parse_response(text).or(Some(request)),
            parsed => parsed.ok().or_else(|| lenient_parse::parse_response(text)),
        }
    }

    pub fn log_warning(&self, error: Error) {
        self.host.log_warning(self.host.secrets().redact_error(self.client.add_error_context(error)));
    }

    pub fn log_output(&self, text: &str) {
        let line = format!("{}: {text}", self.client.definition.name);
        self.host.log_output(self.host.secrets().redact_message(line));
    }

    /// Records the `error` of one HTTP request and requests a health check, as the server may still work.
    pub fn record_request_error(&self, error: Error) -> Error {
        self.health_check_requested.notify_one();
        self.last_request_error.lock().insert(error).clone()
    }

    /// The last recorded request error, which rmcp's errors do not always include.
    pub fn last_request_error(&self) -> Option<Error> {
        self.last_request_error.lock().clone()
    }

    /// Closes the connection. Only the first `error` is kept as the reason.
    pub fn close_with_error(&self, error: Error) {
        let _ = self.close_reason.set(error);
    }

    pub fn close_reason(&self) -> Option<Error> {
        self.close_reason.get().cloned()
    }

    pub async fn wait_for_close(&self) -> Error {
        self.close_reason.wait().await.clone()
    }

    #[expect(deprecated, reason = "servers still send their logs this way")]
    fn handle_notification(&self, notification: ServerNotification) {
        match notification {
            ServerNotification::ToolListChangedNotification(_) => self.client.record_list_change(),
            ServerNotification::ProgressNotification(message) => {
                let step = message.params;
                let progress_senders = self.progress_senders.lock();
                let Some(ProgressSender(progress_sender)) = progress_senders.get(&step.progress_token) else {
                    return;
                };
                let message = step.message.map(|text| self.host.secrets().redact_message(text));
                let _ = progress_sender.try_send(Progress::Step {
                    done: step.progress,
                    total: step.total,
                    message: message.map(|text| truncate_with_ellipsis(&text, MAX_PROGRESS_MESSAGE_BYTES)),
                });
            }
            ServerNotification::LoggingMessageNotification(message) => match message.params.data {
                serde_json::Value::String(text) => self.log_output(&text),
                data => self.log_output(&data.to_string()),
            },
            _ => {}
        }
    }
}

/// Handles the server's requests and notifications in their order of arrival. rmcp would handle each in a
/// task of its own, where a result could overtake the progress or the list-changed notification that came
/// before it.
pub struct MessageInterceptor<T> {
    transport: T,
    state: Arc<ConnectionState>,
    unsent_responses: UnsentResponses,
}

impl<T> MessageInterceptor<T> {
    pub fn new(transport: T, state: Arc<ConnectionState>) -> Self {
        Self { transport, state, unsent_responses: UnsentResponses::default() }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for MessageInterceptor<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(call) = &message
            && let Some(progress_sender) = call.request.extensions().get::<ProgressSender>()
            && let Some(token) = call.request.get_meta().get_progress_token()
        {
            // Checked under the lock, as a cancelled caller has already removed its entry.
            let mut progress_senders = self.state.progress_senders.lock();
            if !progress_sender.0.is_closed() {
                progress_senders.insert(token, progress_sender.clone());
            }
        }
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Err(error) = self.unsent_responses.wait_for_capacity(self.state.limits().hook).await {
                self.state.close_with_error(error);
                return None;
            }
            let message = self.transport.receive().await;
            if message.is_some() {
                self.state.invalid_message_count.store(0, Relaxed);
            }
            match message {
                Some(JsonRpcMessage::Notification(message)) => {
                    self.state.handle_notification(message.notification)
                }
                Some(JsonRpcMessage::Request(request)) => {
                    self.unsent_responses.push(self.transport.send(create_response(request)));
                }
                Some(message) => return Some(message),
                None => {
                    self.state.close_with_error(
                        self.state.last_request_error().unwrap_or_else(create_closed_error),
                    );
                    return None;
                }
            }
            // Yield periodically, as all plugins share the I/O thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}

pub fn create_closed_error() -> Error {
    error!(Unavailable, "the server closed the connection")
}

/// A transport made of one stream of messages, and a function that sends one.
pub struct Duplex {
    pub incoming: BoxStream<'static, ServerJsonRpcMessage>,
    pub outgoing: Box<dyn Fn(Vec<u8>) -> BoxFuture<'static, Result<()>> + Send>,
}

impl Transport<RoleClient> for Duplex {
    type Error = Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<()>> + Send + 'static {
        (self.outgoing)(encode_message(&message))
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.incoming.next().await
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

pub fn encode_message(message: &ClientJsonRpcMessage) -> Vec<u8> {
    serde_json::to_vec(message).expect("a message always serializes")
}
