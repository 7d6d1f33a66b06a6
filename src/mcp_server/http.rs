//! The streamable HTTP transport, behind a bearer token.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use deno_core::url::Url;
use futures_util::StreamExt;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use secrecy::{ExposeSecret, SecretString};
use tokio_util::sync::CancellationToken;

use super::Server;
use super::handler::Handler;
use super::message_size::MAX_REQUEST_BYTES;
use super::request_body::BodyReader;
use super::sessions::Sessions;
use crate::util::error::{Result, bail, error};
use crate::util::http::{Socket, generate_token, is_token};

const MCP_PATH: &str = "/mcp";
/// The health check needs no token, as a load balancer has none.
const HEALTH_PATH: &str = "/health";
const MIN_TOKEN_LENGTH: usize = 16;
/// How long connections may stay open at shutdown, once no request is running.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// The options of the HTTP transport, for [`Server::listen`]. The default is a free port on the loopback
/// address, with a random token.
#[derive(Clone, Debug)]
#[must_use]
pub struct Http {
    address: SocketAddr,
    token: Option<SecretString>,
    stateless: bool,
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Default for Http {
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self { address, token: None, stateless: false, hosts: Vec::new(), origins: Vec::new() }
    }
}

impl Http {
    /// Sets the `address` to listen on. The default is a free port on 127.0.0.1. The server has no TLS, so
    /// put a reverse proxy in front of any address that is not loopback.
    pub fn address(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Sets the bearer `token` that clients must send, which must have at least 16 characters, all visible
    /// ASCII. The default is a random token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into().into()), ..self }
    }

    /// If `stateless` is `true`, the server keeps no sessions, so that any replica can serve any request. The
    /// default is `false`.
    pub fn stateless(self, stateless: bool) -> Self {
        Self { stateless, ..self }
    }

    /// Accepts requests whose `Host` header is `host`, which may include a port. Loopback hosts and the
    /// listening address are always accepted.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Accepts requests whose `Origin` header is `origin`, such as `https://app.example.com`. By default,
    /// every request with an `Origin` header is rejected.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    fn create_config(&self) -> Result<StreamableHttpServerConfig> {
        let origins: Vec<_> =
            self.origins.iter().map(|origin| normalize_origin(origin)).collect::<Result<_>>()?;
        let mut config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(!self.stateless)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_REQUEST_BYTES)
            .with_allowed_origins(origins)
            .enforce_origin_validation();
        config.allowed_hosts.push(self.address.ip().to_string());
        config.allowed_hosts.extend_from_slice(&self.hosts);
        Ok(config)
    }
}

/// A server whose socket is bound. It serves requests once [`Listener::run`] is called.
pub struct Listener {
    server: Server,
    socket: Socket,
    token: SecretString,
    config: StreamableHttpServerConfig,
}

impl Server {
    /// Binds the address in `http`, to serve any number of clients over streamable HTTP.
    ///
    /// # Errors
    ///
    /// Returns [`InvalidInput`](crate::ErrorKind::InvalidInput) if the token or an origin in `http` is
    /// invalid. Also fails if the address cannot be bound.
    pub async fn listen(self, http: Http) -> Result<Listener> {
        let config = http.create_config()?;
        let token = http.token.map_or_else(|| generate_token().map(Into::into), Ok)?;
        let text = token.expose_secret();
        if text.len() < MIN_TOKEN_LENGTH || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(InvalidInput, "the token must be at least {MIN_TOKEN_LENGTH} visible ASCII characters");
        }
        Ok(Listener { server: self, socket: Socket::bind(http.address).await?, token, config })
    }
}

impl Listener {
    /// Returns the URL of the MCP endpoint, such as `http://127.0.0.1:8080/mcp`.
    pub fn url(&self) -> String {
        format!("http://{}{MCP_PATH}", self.socket.address)
    }

    /// Returns the token that clients must send as `Authorization: Bearer <token>`.
    pub fn token(&self) -> &str {
        self.token.expose_secret()
    }

    /// Serves requests until the returned future is dropped, which ends every session.
    pub async fn run(self) -> Result<()> {
        self.run_until(CancellationToken::new()).await
    }

    /// As [`Listener::run`], but once `stop` is cancelled the server accepts no more requests, and returns
    /// when the running requests have finished. It then waits at most 3 seconds for a stalled client.
    pub async fn run_until(self, stop: CancellationToken) -> Result<()> {
        let Self { server, socket, token, config } = self;
        let stop = stop.child_token();
        let _session_guard = config.cancellation_token.clone().drop_guard();
        let server = Server { stop: stop.clone(), ..server };
        let admission = server.admission.clone();
        let sessions = Sessions::new();
        let body_reader = BodyReader::new(server.max_parsed_size());
        let create_handler = move || Ok(Handler::new(server.clone()));
        let service = StreamableHttpService::new(create_handler, sessions.manager.clone(), config);
        let endpoint = Arc::new(Endpoint { service, sessions, body_reader, token, stop: stop.clone() });
        // A client without the token cannot keep a connection open.
        let close_header = [(header::CONNECTION, "close")];
        let routes = Router::new()
            .route(MCP_PATH, any(async move |request: Request| endpoint.handle_request(request).await))
            .route(
                HEALTH_PATH,
                get((close_header.clone(), "ok\n"))
                    .fallback((StatusCode::METHOD_NOT_ALLOWED, close_header.clone())),
            )
            .fallback((StatusCode::NOT_FOUND, close_header));
        let wait_for_drain_timeout = async {
            stop.cancelled().await;
            loop {
                admission.wait_until_idle().await;
                tokio::time::sleep(DRAIN_TIMEOUT).await;
                if admission.is_idle() {
                    break;
                }
            }
        };
        tokio::select! {
            result = socket.serve(routes, stop.clone()) => result,
            () = wait_for_drain_timeout => Ok(()),
        }
    }
}

struct Endpoint {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Sessions,
    body_reader: BodyReader,
    token: SecretString,
    stop: CancellationToken,
}

impl Endpoint {
    async fn handle_request(&self, request: Request) -> Response {
        let (parts, body) = request.into_parts();
        if !has_bearer_token(&parts.headers, &self.token) {
            let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
            return (StatusCode::UNAUTHORIZED, headers, "send the server's token as a bearer token\n")
                .into_response();
        }
        let method = parts.method.clone();
        let headers = parts.headers.clone();
        let lease = self.sessions.acquire_lease(&headers);
        let body = match self.body_reader.read_body(body).await {
            Ok(body) => body,
            Err(response) => return response,
        };
        let response = self.service.handle(Request::from_parts(parts, body)).await.into_response();
        if method == Method::DELETE && response.status().is_success() {
            self.sessions.remove(&headers);
        }
        let Some(lease) = lease else {
            self.sessions.register(response.headers()).await;
            return response;
        };
        // A `GET` opens the session's notification stream, which ends only at shutdown.
        let end = if method == Method::GET { self.stop.clone() } else { CancellationToken::new() };
        let wait_for_end = async move {
            end.cancelled().await;
            drop(lease);
        };
        let is_stream = response.body().size_hint().exact().is_none();
        response.map(|body| {
            if is_stream { Body::from_stream(body.into_data_stream().take_until(wait_for_end)) } else { body }
        })
    }
}

fn has_bearer_token(headers: &HeaderMap, token: &SecretString) -> bool {
    let credentials =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, actual_token)| {
        scheme.eq_ignore_ascii_case("bearer") && is_token(actual_token, token.expose_secret())
    })
}

/// Returns `origin` with an explicit port, as rmcp treats an origin without a port as matching every port.
fn normalize_origin(origin: &str) -> Result<String> {
    let format_origin =
        |url: Url| Some(format!("{}://{}:{}", url.scheme(), url.host()?, url.port_or_known_default()?));
    let normalized = Url::parse(origin).ok().and_then(format_origin);
    normalized.ok_or_else(|| {
        error!(InvalidInput, "\"{origin}\" is not an origin; use the form https://example.com")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_gets_an_explicit_port() {
        assert_eq!(normalize_origin("https://Example.com/").unwrap(), "https://example.com:443");
        assert_eq!(normalize_origin("http://localhost:3000").unwrap(), "http://localhost:3000");
        assert!(normalize_origin("example.com").is_err());
    }
}
