//! What the engine's HTTP servers share: their socket, its limits, and their tokens.

#![cfg_attr(not(any(feature = "mcp", feature = "store")), expect(dead_code, reason = "nothing listens"))]

mod connection;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::serve::Listener;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::error::{Result, error};

/// The most connections that have sent no request yet. One more closes the oldest, so they cannot
/// lock out other clients. A router closes the connections that it does not authenticate.
const MAX_UNUSED_CONNECTION_COUNT: usize = 1024;

/// A bound listener that does not accept connections yet.
pub struct Socket {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Socket {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let to_bind_error = |error| error!(Io, "cannot listen on {address}: {error}; choose another address");
        let listener = TcpListener::bind(address).await.map_err(to_bind_error)?;
        Ok(Self { address: listener.local_addr().map_err(to_bind_error)?, listener })
    }

    /// Serves until `shutdown` is cancelled and the running requests are answered. A client that stalls
    /// does not delay that. Dropping this future cancels `shutdown` and closes every connection.
    pub async fn serve(self, router: Router, shutdown: CancellationToken) -> Result<()> {
        let closed = CancellationToken::new();
        let _guards = (shutdown.clone().drop_guard(), closed.clone().drop_guard());
        let mut listener = self.listener;
        let mut tasks = JoinSet::new();
        let mut unused_connections = VecDeque::<(Arc<AtomicBool>, AbortHandle)>::new();
        // axum's `accept` retries after an error, such as a lack of descriptors.
        while let Some((stream, _)) = shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
            while tasks.try_join_next().is_some() {}
            unused_connections
                .retain(|(has_request, task)| !has_request.load(Relaxed) && !task.is_finished());
            if unused_connections.len() >= MAX_UNUSED_CONNECTION_COUNT
                && let Some((_, oldest)) = unused_connections.pop_front()
            {
                oldest.abort();
            }
            let stream = connection::Stream::new(stream, shutdown.clone(), closed.clone());
            let has_request = Arc::new(AtomicBool::new(false));
            let task = tasks.spawn(connection::serve(stream, router.clone(), has_request.clone()));
            unused_connections.push_back((has_request, task));
        }
        drop(listener);
        while tasks.join_next().await.is_some() {}
        Ok(())
    }
}

pub fn generate_random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| error!(Io, "cannot generate a token: {error}"))?;
    Ok(bytes)
}

/// Hexadecimal, so that it is safe in a URL and on a command line.
pub fn generate_token() -> Result<String> {
    generate_random_bytes::<24>().map(hex::encode)
}

/// Compares `candidate` with `token` in constant time.
pub fn is_token(candidate: &str, token: &str) -> bool {
    candidate.as_bytes().ct_eq(token.as_bytes()).into()
}
