//! Asks the client's user to approve a call, through an MCP elicitation.

use std::sync::{Arc, OnceLock};

use rmcp::model::{
    CallToolResponse, ClientResult, ElicitRequest, InputRequest, InputRequiredResult, InputResponses,
    ProtocolVersion, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::Server;
use crate::types::context::CallContext;
use crate::types::tools::ApprovalRequest;
use crate::util::error::{Result, bail};

/// Who decides a call that needs approval, if neither the agent's rules nor a
/// `permission.ask` hook has decided it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// The client's user decides, through an elicitation. If the client does not support that, the call is
    /// denied.
    #[default]
    AskClient,
    /// The engine's own [approval prompt](crate::Builder::approval_prompt) decides.
    AskHost,
    /// The call is denied without a prompt.
    Deny,
}

/// The approval prompt of one call.
pub struct ApprovalPrompt {
    approval: Approval,
    /// Cancels a pending elicitation at shutdown, as the server would never receive the response.
    stop: CancellationToken,
    delivery: Option<Delivery>,
    /// The first elicitation that got no response.
    unanswered: OnceLock<Elicitation>,
}

struct Elicitation {
    text: String,
    /// A digest of the whole call, which `text` may truncate, so that a response approves no other call.
    key: String,
}

impl Elicitation {
    fn from_approval_request(request: &ApprovalRequest) -> Self {
        let key = hex::encode(Sha256::digest(json!([request, request.arguments]).to_string()));
        Self { text: format!("{request}\nAllow it?"), key }
    }

    fn to_request(&self) -> ElicitRequest {
        let form = json!({"message": self.text, "requestedSchema": {"type": "object", "properties": {}}});
        ElicitRequest::new(serde_json::from_value(form).expect("an empty form is valid"))
    }
}

/// How an elicitation is delivered to the client.
enum Delivery {
    /// As a request of the server's, while the call waits.
    Request(Peer<RoleServer>),
    /// As the call's result, from protocol version 2026-07-28. The client then repeats the call with
    /// responses.
    Result(InputResponses),
}

impl ApprovalPrompt {
    pub fn new(
        server: &Server,
        request: &RequestContext<RoleServer>,
        responses: Option<InputResponses>,
    ) -> Arc<Self> {
        let approval = server.approval;
        let stop = server.stop.clone();
        let elicitation = request.client_capabilities().and_then(|client| client.elicitation);
        let supports_forms = elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
        let delivery = match request.protocol_version() {
            _ if !supports_forms || approval != Approval::AskClient => None,
            Some(version) if version >= ProtocolVersion::V_2026_07_28 => {
                Some(Delivery::Result(responses.unwrap_or_default()))
            }
            _ => Some(Delivery::Request(request.peer.clone())),
        };
        Arc::new(Self { approval, stop, delivery, unanswered: OnceLock::new() })
    }

    /// Sets this as the approval prompt of `context`, unless the engine's own prompt is to decide.
    pub fn attach_to_context(self: &Arc<Self>, context: CallContext) -> CallContext {
        let prompt = self.clone();
        match self.approval {
            Approval::AskHost => context,
            _ => context.approval_prompt(move |request| {
                prompt.clone().request_approval(Elicitation::from_approval_request(&request))
            }),
        }
    }

    async fn request_approval(self: Arc<Self>, elicitation: Elicitation) -> bool {
        let response = match &self.delivery {
            Some(Delivery::Request(peer)) => {
                let pending_response =
                    peer.send_request(ServerRequest::ElicitRequest(elicitation.to_request()));
                let response = self.stop.run_until_cancelled(pending_response).await;
                response.and_then(Result::ok).map(|response: ClientResult| json!(response))
            }
            Some(Delivery::Result(responses)) => responses.get(&elicitation.key).cloned(),
            None => None,
        };
        if response.is_none() {
            let _ = self.unanswered.set(elicitation);
        }
        response.is_some_and(|response| response["action"] == "accept")
    }

    /// If the call to `tool` was denied because its elicitation got no response, returns the result that
    /// carries the elicitation to the client. Fails if the client cannot receive it that way.
    pub fn create_input_request(&self, tool: &str) -> Result<Option<CallToolResponse>> {
        let Some(elicitation) = self.unanswered.get() else { return Ok(None) };
        let Some(Delivery::Result(_)) = self.delivery else {
            bail!(
                PermissionDenied,
                "{tool} needs approval, and there is nobody to ask; use a client that supports \
                 elicitation, or serve with --approve all"
            );
        };
        let input_requests = [(elicitation.key.clone(), InputRequest::Elicitation(elicitation.to_request()))];
        Ok(Some(InputRequiredResult::from_input_requests(input_requests.into()).into()))
    }
}
