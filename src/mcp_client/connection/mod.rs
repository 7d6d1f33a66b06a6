//! One connection to a server, from its handshake to its end.

mod deferred;
mod endpoint;
mod lenient_parse;
mod result;
mod server_requests;
mod session;
mod sse;
mod state;
mod stdio;
mod streamable;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientCapabilities, ClientConfig, ProtocolVersion};
use rmcp::transport::Transport;
use rmcp::{RoleClient, ServiceExt};
use tokio::time::sleep;

use super::{ClientHost, McpClient};
use crate::types::mcp::McpTransport;
use crate::util::error::{Error, Result, error};
use crate::util::executor::timeout;
use endpoint::Endpoint;
pub use session::Session;
use state::{ConnectionState, MessageInterceptor};

/// How long closing a session, or reading an exited server's last output, may take, unless `Limits::cleanup`
/// is shorter.
const MAX_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Caps the delay after listing the tools, as calls wait for the next list.
const MAX_LIST_INTERVAL: Duration = Duration::from_secs(1);

/// Connects, keeps the tools of `client` up to date, and returns why the connection ended.
pub async fn run_connection(client: &Arc<McpClient>, host: &Arc<dyn ClientHost>) -> Error {
    let state = ConnectionState::new(client.clone(), host.clone());
    let connection = async {
        Ok(match client.transport() {
            McpTransport::Stdio { command, args, cwd, env } => {
                stdio::run_server(&state, stdio::spawn_server(&state, command, args, cwd.as_deref(), env)?)
                    .await
            }
            McpTransport::Sse { url, headers } => {
                run_session(&state, sse::open_transport(Endpoint::new(&state, url, headers)?)).await
            }
            McpTransport::StreamableHttp { url, headers } => {
                let transport = streamable::create_transport(Endpoint::new(&state, url, headers)?);
                run_session(&state, async { Ok(transport) }).await
            }
        })
    };
    connection.await.unwrap_or_else(|error| error)
}

/// Runs a session on the transport that `pending_transport` opens, closes it, and returns why it ended.
async fn run_session<T>(
    state: &Arc<ConnectionState>,
    pending_transport: impl Future<Output = Result<T>>,
) -> Error
where
    T: Transport<RoleClient> + 'static,
{
    let mut service = None;
    let handshake = async {
        let config =
            ClientConfig::new(ClientCapabilities::default(), crate::protocol::mcp::get_implementation_info())
                .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let started = config.serve(MessageInterceptor::new(pending_transport.await?, state.clone())).await;
        started.map_err(|error| state.last_request_error().unwrap_or_else(|| error!(Unavailable, "{error}")))
    };
    let session_loop = async {
        let peer = service
            .insert(await_response(state.limits().activation, "the handshake", handshake).await?)
            .peer();
        let session = Arc::new(Session::new(peer.clone(), state.clone()));
        tokio::select! {
            result = refresh_tools(state, &session) => result,
            result = monitor_health(state, &session) => result,
        }
    };
    let error = tokio::select! {
        biased;
        error = state.client.wait_for_disconnect_request() => error,
        error = state.wait_for_close() => error,
        Err(error) = session_loop => state.close_reason().unwrap_or(error),
    };
    if let Some(mut service) = service {
        let _ = timeout(get_close_timeout(state), service.close()).await;
    }
    error
}

async fn refresh_tools(state: &ConnectionState, session: &Arc<Session>) -> Result<()> {
    loop {
        let list_change_count = state.client.list_change_count();
        let start = std::time::Instant::now();
        let tools =
            await_response(state.limits().activation, "the request for its tools", session.list_tools())
                .await?;
        state.client.publish_tools(&state.host, session, tools, list_change_count);
        // An endless stream of notifications must not keep the shared I/O thread parsing lists.
        sleep(start.elapsed().saturating_mul(3).min(MAX_LIST_INTERVAL)).await;
        state.client.wait_for_list_change().await;
        // Debounce, so that a burst of notifications causes one request.
        sleep(Duration::from_millis(20)).await;
    }
}

/// Pings the server whenever a health check is requested, and returns the error of the first ping that fails.
async fn monitor_health(state: &ConnectionState, session: &Session) -> Result<()> {
    loop {
        state.health_check_requested.notified().await;
        await_response(state.limits().hook, "a ping", session.ping()).await?;
    }
}

async fn await_response<T>(
    limit: Duration,
    request_description: &str,
    response: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, response)
        .await
        .map_err(|_| error!(Timeout, "the server did not answer {request_description} within {limit:?}"))?
}

fn get_close_timeout(state: &ConnectionState) -> Duration {
    MAX_CLOSE_TIMEOUT.min(state.limits().cleanup)
}
