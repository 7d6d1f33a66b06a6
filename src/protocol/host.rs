//! The traits for each direction of communication with a running plugin.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Map;
use isoplug_ops::http::{HttpRequest, MockTransport, Transport};
use tokio::sync::oneshot;

use super::host_requests::{HostRequest, HostResponse};
use super::messages::{FromPlugin, ToPlugin};

/// Sends messages to a running plugin.
pub trait Runner: Send + Sync {
    /// Queues a message without blocking.
    fn send(&self, message: ToPlugin);

    /// Terminates the plugin immediately. [`FromPlugin::Exited`] follows within a bounded time.
    fn stop(&self);

    /// Whether it answers [`ToPlugin::CheckTimeout`]. If not, a call's timeout starts as it is sent.
    fn measures_calls(&self) -> bool {
        false
    }

    /// Whether the operating system keeps the plugin's process from running.
    fn is_descheduled(&self) -> bool {
        false
    }
}

/// Receives the response to a [`HostRequest`].
pub type ResponseCallback = Box<dyn FnOnce(HostResponse) + Send>;

/// Receives a plugin's messages and requests. Neither method may block.
pub trait Host: Send + Sync {
    fn receive(&self, message: FromPlugin);

    fn ask(self: Arc<Self>, request: HostRequest, respond: ResponseCallback);
}

/// Passes a [`ResponseCallback`] to `send_request`, and returns a future for the response that it receives.
pub fn await_response<F: FnOnce(ResponseCallback)>(send_request: F) -> ResponseFuture {
    let (sender, receiver) = oneshot::channel();
    send_request(Box::new(move |response| drop(sender.send(response))));
    receiver.map(|response| response.unwrap_or_else(|_| HostResponse::create_stopping_error()))
}

pub type ResponseFuture =
    Map<oneshot::Receiver<HostResponse>, fn(Result<HostResponse, oneshot::error::RecvError>) -> HostResponse>;

/// Creates a transport that passes each request to `send_request`, which responds as to [`HostRequest::Http`].
pub fn create_mock_transport(
    send_request: impl Fn(HttpRequest, ResponseCallback) + Send + Sync + 'static,
) -> Arc<dyn Transport> {
    Arc::new(MockTransport(move |request| {
        let response = await_response(|respond| send_request(request, respond));
        async { response.await.into_http_response().map(|response| *response) }
    }))
}
