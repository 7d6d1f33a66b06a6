//! Serves the requests that call the agent's code, which may block or panic: DNS, secrets and the HTTP mock.

use std::sync::Arc;

use isoplug_ops::grants::{Network, Policy};
use isoplug_ops::http::{Client, HttpRequest};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::log::PluginLog;
use crate::protocol::host::{self, ResponseCallback, await_response};
use crate::protocol::host_requests::HostResponse;
use crate::supervisor::SupervisorConfig;
use crate::types::secrets::IssuedSecrets;
use crate::util::executor;
use crate::util::log::Level;

/// How many of the shared blocking threads one plugin may use for each kind of request.
const MAX_CONCURRENT_REQUEST_COUNT: usize = 4;

pub(in crate::supervisor) struct HostRequestHandler {
    config: Arc<SupervisorConfig>,
    secrets: Arc<IssuedSecrets>,
    log: Arc<PluginLog>,
    /// Drops the requests that still wait for a permit.
    unloaded: CancellationToken,
    network_semaphore: Arc<Semaphore>,
    /// Separate from `network_semaphore`, so that a locked keyring does not block network requests.
    secret_semaphore: Arc<Semaphore>,
}

impl HostRequestHandler {
    pub fn new(
        config: Arc<SupervisorConfig>,
        secrets: Arc<IssuedSecrets>,
        log: Arc<PluginLog>,
        unloaded: CancellationToken,
    ) -> Self {
        Self {
            config,
            secrets,
            log,
            unloaded,
            network_semaphore: Semaphore::new(MAX_CONCURRENT_REQUEST_COUNT).into(),
            secret_semaphore: Semaphore::new(MAX_CONCURRENT_REQUEST_COUNT).into(),
        }
    }

    pub fn resolve_host_name(&self, name: String, respond: ResponseCallback) {
        let config = self.config.clone();
        self.spawn_request(&self.network_semaphore, "the resolver", respond, move || {
            (config.resolver)(&name).map(HostResponse::Addresses).map_err(|error| error.to_string())
        });
    }

    pub fn send_to_http_mock(self: &Arc<Self>, request: HttpRequest, respond: ResponseCallback) {
        let handler = self.clone();
        self.spawn_request(&self.network_semaphore, "the stand-in for the network", respond, move || {
            let mock = handler.config.http_mock.as_ref().ok_or("no HTTP mock is configured")?;
            let result = mock(request);
            if let Err(message) = &result {
                // Log the error, because the plugin may ignore it.
                let message = handler.secrets.redact_message(message.clone());
                handler.log.write_output(Level::Warn, &message.with_prefix("a request failed: "));
            }
            result.map(|response| HostResponse::Http(response.into()))
        });
    }

    /// Runs `find_secret` on a blocking thread, and passes its result to `respond`.
    pub fn run_secret_lookup(
        &self,
        respond: ResponseCallback,
        find_secret: impl FnOnce() -> Result<String, String> + Send + 'static,
    ) {
        self.spawn_request(&self.secret_semaphore, "the source of secrets", respond, || {
            find_secret().map(HostResponse::Secret)
        });
    }

    pub async fn acquire_secret_permit(&self) -> Result<OwnedSemaphorePermit, AcquireError> {
        self.secret_semaphore.clone().acquire_owned().await
    }

    /// Creates an HTTP client that runs in the host and enforces the network grants of `policy`.
    pub fn create_http_client(self: &Arc<Self>, policy: &Policy) -> Client {
        let network = Network::new(&policy.plugin, &policy.grants.network);
        let handler = self.clone();
        let client = if self.config.http_mock.is_some() {
            let transport = host::create_mock_transport(move |request, respond| {
                handler.send_to_http_mock(request, respond)
            });
            Client::with_transport(network, transport)
        } else {
            let resolver = Arc::new(move |name: &str| {
                let response = await_response(|respond| handler.resolve_host_name(name.to_owned(), respond));
                Box::pin(async { response.await.into_addresses() }) as _
            });
            Client::new(network, resolver)
        };
        // The detector keeps a redirect from sending a secret in a header to another origin.
        let secrets = self.secrets.clone();
        client.with_secret_detector(Arc::new(move |texts| {
            Box::pin(std::future::ready(secrets.find_secrets(&texts)))
        }))
    }

    /// Runs `work` on a blocking thread with a permit of `semaphore`. If it panics, the error names `subject`.
    fn spawn_request(
        &self,
        semaphore: &Arc<Semaphore>,
        subject: &'static str,
        respond: ResponseCallback,
        work: impl FnOnce() -> Result<HostResponse, String> + Send + 'static,
    ) {
        let permit = self.unloaded.clone().run_until_cancelled_owned(semaphore.clone().acquire_owned());
        executor::get_handle().spawn(async move {
            let Some(_permit) = permit.await else { return };
            respond(executor::run_blocking_as(subject, || Ok(HostResponse::from(work()))).await.into());
        });
    }
}
