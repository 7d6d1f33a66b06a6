//! One client's connection, with a timeout wherever the server waits for that client.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::{FutureExt, StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// How long a client may take to send its first headers, to send a body, or to accept one write.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
/// The same, once the server is shutting down.
const SHUTDOWN_CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves requests until the client disconnects or, during shutdown, the running one is answered. It sets
/// `has_request` when the headers of the first have arrived.
pub async fn serve(stream: Stream, router: Router, has_request: Arc<AtomicBool>) {
    let (router, shutdown) = (TowerToHyperService::new(router), stream.shutdown.clone());
    let service = service_fn(|request: hyper::Request<Incoming>| {
        has_request.store(true, Relaxed);
        router.call(request.map(|body| add_timeout(body, shutdown.clone())))
    });
    // hyper's own timeout for headers would also close a connection that is idle between requests.
    let first_request_timeout = async {
        sleep(CLIENT_TIMEOUT).await;
        if has_request.load(Relaxed) {
            std::future::pending().await
        }
    };
    let mut connection =
        pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades());
    // An error of the connection concerns only its client.
    tokio::select! {
        _ = connection.as_mut() => {}
        () = first_request_timeout => {}
        // hyper closes a connection that is between requests, but waits for the headers of its first.
        () = shutdown.cancelled() => if has_request.load(Relaxed) {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

async fn wait_for_client_timeout(shutdown: CancellationToken) {
    let after_shutdown = shutdown.cancelled().then(|()| sleep(SHUTDOWN_CLIENT_TIMEOUT));
    let _ = tokio::time::timeout(CLIENT_TIMEOUT, after_shutdown).await;
}

fn add_timeout(body: Incoming, shutdown: CancellationToken) -> Body {
    let mut chunks = Body::new(body).into_data_stream();
    let mut timeout = wait_for_client_timeout(shutdown).boxed().fuse();
    Body::from_stream(stream::poll_fn(move |context| match chunks.poll_next_unpin(context) {
        Poll::Pending => {
            timeout.poll_unpin(context).map(|()| Some(Err(axum::Error::new(create_timeout_error()))))
        }
        chunk => chunk,
    }))
}

fn create_timeout_error() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the client stalled")
}

/// A TCP stream whose writes time out. It keeps that limit after an upgrade to a WebSocket.
pub struct Stream {
    tcp: TcpStream,
    shutdown: CancellationToken,
    /// Completes when the server is gone, after which the stream reads as closed.
    closed: Fuse<BoxFuture<'static, ()>>,
    /// Set while a write is pending.
    write_timeout: Option<BoxFuture<'static, ()>>,
}

impl Stream {
    pub fn new(tcp: TcpStream, shutdown: CancellationToken, closed: CancellationToken) -> Self {
        // Events are small writes, each of which would wait for the last one's acknowledgement.
        let _ = tcp.set_nodelay(true);
        Self { tcp, shutdown, closed: closed.cancelled_owned().boxed().fuse(), write_timeout: None }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.closed.is_terminated() || self.closed.poll_unpin(context).is_ready() {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.tcp).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { tcp, shutdown, write_timeout, .. } = self.get_mut();
        let result = match Pin::new(tcp).poll_write_vectored(context, slices) {
            Poll::Ready(result) => result,
            Poll::Pending => {
                let timeout =
                    write_timeout.get_or_insert_with(|| wait_for_client_timeout(shutdown.clone()).boxed());
                ready!(timeout.poll_unpin(context));
                Err(create_timeout_error())
            }
        };
        *write_timeout = None;
        Poll::Ready(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
