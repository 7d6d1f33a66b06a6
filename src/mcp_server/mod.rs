//! Serves a scope's plugins to MCP clients.

mod admission;
mod approval;
mod handler;
mod http;
mod line_writer;
mod message_size;
mod prompts;
mod request_body;
mod resources;
mod sessions;
mod stdio;
mod tools;

use std::sync::Arc;

use rmcp::service::ServerInitializeError;
use rmcp::{ErrorData, ServiceExt};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::engine::Scope;
use crate::util::error::{Error, ErrorKind, Result, bail, error};
use admission::Admission;
pub use approval::Approval;
use handler::Handler;
pub use http::{Http, Listener};
use stdio::Stdio;

/// An MCP server with a scope's tools as its tools, its commands and skills as prompts, and its
/// skills' files as resources.
///
/// Unlike the rest of this crate, the server must run on a Tokio runtime.
///
/// ```no_run
/// # async fn example(engine: isoplug::Engine) -> isoplug::Result<()> {
/// isoplug::mcp::Server::new(&engine).serve(tokio::io::stdin(), tokio::io::stdout()).await
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Server {
    scope: Scope,
    approval: Approval,
    /// Cancelled at shutdown, to end the subscriptions and elicitations that have no timeout.
    stop: CancellationToken,
    admission: Arc<Admission>,
}

impl Server {
    /// Creates a server for the plugins of `scope`. Each request runs in the [context](Scope::with) of
    /// `scope`.
    pub fn new(scope: &Scope) -> Self {
        let admission = Arc::new(Admission::new(scope.config().limits.pending_calls));
        Self {
            scope: scope.clone(),
            approval: Approval::default(),
            stop: CancellationToken::new(),
            admission,
        }
    }

    /// Sets who decides the calls that need approval. The default is [`Approval::AskClient`].
    pub fn approval(self, approval: Approval) -> Self {
        Self { approval, ..self }
    }

    /// Serves one client over the stdio transport: reads requests from `input` until it ends, and writes
    /// responses to `output`.
    ///
    /// # Errors
    ///
    /// Returns [`ErrorKind::InvalidInput`] if the client's handshake is invalid, and [`ErrorKind::Io`] if the
    /// task that serves the session fails.
    pub async fn serve(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<()> {
        let transport = Stdio::new(input, output, self.max_parsed_size());
        match Handler::new(self).serve(transport).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|error| error!(Io, "{error}")),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => bail!(InvalidInput, "the client did not start an MCP session: {error}"),
        }
    }

    /// Bytes that a client's message may take once parsed.
    fn max_parsed_size(&self) -> usize {
        self.scope.config().limits.arguments.max(1 << 20).saturating_mul(96)
    }
}

/// Converts `error` to a JSON-RPC error, whose `data` is the line protocol's error object.
fn to_protocol_error(error: Error) -> ErrorData {
    let message = error.to_string();
    let data = Some(json!(error));
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidInput => ErrorData::invalid_params(message, data),
        _ => ErrorData::internal_error(message, data),
    }
}
