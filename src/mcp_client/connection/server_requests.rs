//! Responds to a server's requests. rmcp would queue the responses without limit.

use std::time::Duration;

use rmcp::model::{
    ClientJsonRpcMessage, ClientResult, CustomResult, ErrorCode, ErrorData, JsonRpcRequest, ServerRequest,
};
use serde_json::json;
use tokio::task::JoinSet;

use crate::util::error::{Result, error};

/// Reading pauses while this many responses are unsent.
const MAX_UNSENT_COUNT: usize = 16;

#[derive(Default)]
pub struct UnsentResponses(JoinSet<()>);

impl UnsentResponses {
    /// Drives `sending` until it completes or the connection ends.
    pub fn push(&mut self, sending: impl Future + Send + 'static) {
        self.0.spawn(async { drop(sending.await) });
    }

    /// Waits until another request may be read. Fails if the server accepts no response for `timeout`.
    pub async fn wait_for_capacity(&mut self, timeout: Duration) -> Result<()> {
        while self.0.len() >= MAX_UNSENT_COUNT {
            let sent = crate::util::executor::timeout(timeout, self.0.join_next()).await;
            sent.map_err(|_| {
                error!(
                    LimitExceeded,
                    "the server keeps sending requests, and has read no answer for {timeout:?}"
                )
            })?;
        }
        Ok(())
    }
}

/// The client declares no capability, but some servers ask for roots or input regardless.
pub fn create_response(
    JsonRpcRequest { id, request, .. }: JsonRpcRequest<ServerRequest>,
) -> ClientJsonRpcMessage {
    let result = match request.method() {
        "ping" => json!({}),
        "roots/list" => json!({"roots": []}),
        "elicitation/create" => json!({"action": "decline"}),
        _ => {
            let error =
                ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "the client does not support this method", None);
            return ClientJsonRpcMessage::error(error, Some(id));
        }
    };
    ClientJsonRpcMessage::response(ClientResult::CustomResult(CustomResult(result)), id)
}
