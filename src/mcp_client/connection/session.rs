//! The requests that the engine sends to a server.

use std::collections::HashSet;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ErrorCode, ListToolsRequest,
    PaginatedRequestParams, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

use super::result::ToolResult;
use super::state::{self, ConnectionState, ProgressSender};
use super::{deferred, lenient_parse};
use crate::mcp_client::ServerTool;
use crate::mcp_client::client::CallOutcome;
use crate::types::tools::Progress;
use crate::util::error::{Error, Result, bail, error};
use crate::util::json::{estimate_parsed_size, values};

pub struct Session {
    peer: Peer<RoleClient>,
    state: Arc<ConnectionState>,
}

impl Session {
    pub(super) fn new(peer: Peer<RoleClient>, state: Arc<ConnectionState>) -> Self {
        Self { peer, state }
    }

    /// Requests a ping. If the server does not respond to it, the connection is closed.
    pub fn request_health_check(&self) {
        self.state.health_check_requested.notify_one();
    }

    pub(super) async fn ping(&self) -> Result<()> {
        match self.peer.send_request(ClientRequest::PingRequest(Default::default())).await {
            // An error response also shows that the server is responsive.
            Ok(_) | Err(ServiceError::McpError(_)) => Ok(()),
            Err(error) => Err(convert_service_error(error)),
        }
    }

    /// Lists the tools on all pages. A malformed tool is logged and skipped.
    pub(super) async fn list_tools(&self) -> Result<Vec<ServerTool>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            tools: Vec<Value>,
            next_cursor: Option<String>,
        }
        let mut tools = Vec::new();
        let mut names = HashSet::new();
        let mut cursors = HashSet::new();
        let mut cursor = None;
        let mut remaining_bytes = self.state.max_message_bytes();
        let mut parsed_size = 0;
        let max_tool_count = self.state.limits().registrations;
        loop {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let page: Page = match self.peer.send_request(request.into()).await {
                Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => break,
                reply => self.parse_result(
                    reply.map_err(convert_service_error)?,
                    "list of tools",
                    &mut remaining_bytes,
                )?,
            };
            if tools.len() + page.tools.len() > max_tool_count || cursors.len() > max_tool_count {
                bail!(LimitExceeded, "the server's list is longer than the limit of {max_tool_count} tools");
            }
            for json in page.tools {
                // Yield periodically, as compiling a schema is slow and all plugins share the I/O thread.
                tokio::task::coop::consume_budget().await;
                parsed_size += estimate_parsed_size(json.to_string().as_bytes());
                if parsed_size > self.state.max_parsed_size() {
                    bail!(
                        LimitExceeded,
                        "the server's tools take more than {} bytes of memory",
                        self.state.max_parsed_size()
                    );
                }
                match ServerTool::from_json(&self.state.client, &json) {
                    Ok(tool) => {
                        if names.insert(tool.remote_name.clone()) {
                            tools.push(tool);
                        }
                    }
                    Err(message) => self
                        .state
                        .log_warning(error!(InvalidOutput, "tool {} is left out: {message}", json["name"])),
                }
            }
            cursor = match page.next_cursor.filter(|next| !next.is_empty()) {
                Some(next) if cursors.insert(next.clone()) => Some(next),
                Some(_) => bail!(InvalidOutput, "the server's list of tools repeats a pagination cursor"),
                None => break,
            };
        }
        Ok(tools)
    }

    /// Calls `tool`. The future runs on any executor, and dropping it sends a cancellation to the server.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: &Value,
        on_progress: &(dyn Fn(Progress) + Sync),
    ) -> CallOutcome {
        let mut parameters = CallToolRequestParams::new(tool.to_owned());
        parameters.arguments = arguments.as_object().cloned();
        let mut request = CallToolRequest::new(parameters);
        let (progress_sender, updates) = mpsc::channel(Progress::MAX_BACKLOG_COUNT);
        request.extensions.insert(ProgressSender(progress_sender));
        let sending = self.peer.send_cancellable_request(request.into(), PeerRequestOptions::no_options());
        let Ok(handle) = sending.await else { return CallOutcome::NotSent };
        let reply = PendingRequest { state: &self.state, handle: Some(handle), updates }
            .wait_for_response(on_progress)
            .await;

        let result = match reply {
            Err(ServiceError::TransportClosed) => return CallOutcome::ConnectionLost,
            Err(ServiceError::TransportSend(_)) if self.state.close_reason().is_some() => {
                return CallOutcome::ConnectionLost;
            }
            reply => reply.map_err(convert_service_error),
        };
        let result = result
            .and_then(|result| self.parse_result(result, "result", &mut { self.state.limits().result }));
        let add_context = |error| {
            self.state.host.secrets().redact_error(self.state.client.add_error_context(error)).into_inner()
        };
        let output = result.map_err(add_context).and_then(ToolResult::into_output);
        CallOutcome::Completed(output.map_err(|error| error.with_may_have_run(true)))
    }

    /// Subtracts the size of `result` from `remaining_bytes`, redacts it, and parses it more leniently than
    /// rmcp.
    fn parse_result<T: DeserializeOwned>(
        &self,
        result: ServerResult,
        description: &str,
        remaining_bytes: &mut usize,
    ) -> Result<T> {
        let json = deferred::serialize_result(&result)
            .map_err(|error| error!(InvalidOutput, "the server's {description} cannot be read: {error}"))?;
        let Some(bytes_left) = remaining_bytes.checked_sub(json.len()) else {
            bail!(
                LimitExceeded,
                "the server's {description} takes {} bytes, past the limit of {remaining_bytes}",
                json.len()
            );
        };
        *remaining_bytes = bytes_left;
        let json = self.state.host.secrets().redact_json(json);
        values::parse_output(&json)
            .map_err(|error| error.context(format!("the server's {description} cannot be read")))
    }
}

/// A sent request, which is cancelled if it is dropped before its response.
struct PendingRequest<'a> {
    state: &'a ConnectionState,
    handle: Option<RequestHandle<RoleClient>>,
    updates: mpsc::Receiver<Progress>,
}

impl PendingRequest<'_> {
    async fn wait_for_response(
        mut self,
        on_progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<ServerResult, ServiceError> {
        let handle = self.handle.as_mut().expect("the handle is taken only after the response, or on drop");
        let reply = loop {
            tokio::select! {
                biased;
                reply = &mut handle.rx => break reply,
                Some(update) = self.updates.recv() => on_progress(update),
            }
        };
        while let Ok(update) = self.updates.try_recv() {
            on_progress(update);
        }
        self.unsubscribe_progress();
        reply.unwrap_or(Err(ServiceError::TransportClosed))
    }

    fn unsubscribe_progress(&mut self) -> Option<RequestHandle<RoleClient>> {
        self.updates.close();
        let handle = self.handle.take()?;
        self.state.progress_senders.lock().remove(&handle.progress_token);
        Some(handle)
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        if let Some(unanswered) = self.unsubscribe_progress() {
            isoplug_ops::io_runtime().spawn(unanswered.cancel(None));
        }
    }
}

fn convert_service_error(error: ServiceError) -> Error {
    match error {
        ServiceError::McpError(error_data) => match error_data.code {
            ErrorCode::INVALID_PARAMS => error!(InvalidInput, "{}", error_data.message),
            ErrorCode::PARSE_ERROR => error!(InvalidOutput, "{}", error_data.message),
            lenient_parse::STREAM_FAILED => error!(Unavailable, "{}", error_data.message),
            lenient_parse::TOO_LARGE => error!(LimitExceeded, "{}", error_data.message),
            _ => error!(Threw, "{}", error_data.message),
        },
        ServiceError::TransportClosed => state::create_closed_error(),
        ServiceError::TransportSend(sending) => match sending.error.downcast_ref() {
            Some(StreamableHttpError::<Error>::Client(error)) => error.clone(),
            _ => sending
                .error
                .downcast_ref()
                .cloned()
                .unwrap_or_else(|| error!(Unavailable, "{}", sending.error)),
        },
        other => error!(InvalidOutput, "{other}"),
    }
}
