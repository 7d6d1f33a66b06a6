//! The local page of `isoplug ui`: its server, its files and its access control.

mod changes;
mod forms;
mod report;
mod requests;
mod stages;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, WebSocketUpgrade};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::socket::{self, PushMessage};
use super::{Views, assets};
use crate::engine::Scope;
use crate::util::error::Result;
use crate::util::http::{self, Socket};
use changes::ChangeWatcher;
use requests::PageController;

macro_rules! embed_files {
    ($($name:literal)+) => {
        [$(($name, include_str!(concat!("../../../js/views/page/", $name)))),+]
    };
}

const FILES: &[(&str, &str)] = &embed_files!(
    "clicks.js" "dom.js" "editor.js" "fields.js" "icon.svg" "main.js" "options.js" "overview.js" "plugin.js"
    "review.js" "secret-field.js" "server.js" "settings.js" "sidebar.js" "style.css" "theme.js" "view.js"
    "windows.js"
);

/// A web page on the loopback address that manages one scope: its plugins' views, state, logs and
/// settings, and the stages that await approval.
///
/// [Follow](crate::store::Store::follow) the store, so that a plugin starts when it is approved or
/// enabled.
pub struct Page {
    socket: Socket,
    token: String,
    controller: PageController,
    changes: ChangeWatcher,
}

impl Page {
    /// Listens on `port` of `127.0.0.1`, or on any free port if `port` is 0.
    ///
    /// It fails if the port cannot be bound, or if the log directory cannot be watched.
    pub async fn listen(scope: &Scope, port: u16) -> Result<Self> {
        let socket = Socket::bind((Ipv4Addr::LOCALHOST, port).into()).await?;
        let changes = ChangeWatcher::watch(scope).await?;
        Ok(Self { socket, token: http::generate_token()?, controller: PageController::new(scope), changes })
    }

    /// Returns the URL to open. It contains the access token, so anyone who has it can approve plugins.
    pub fn url(&self) -> String {
        format!("http://{}/#token={}", self.socket.address, self.token)
    }

    /// Serves until this future is dropped.
    pub async fn run(self) -> Result<()> {
        let socket = self.socket;
        let shutdown = CancellationToken::new();
        let views = self.controller.views.router();
        let shared = Arc::new((self.token, self.controller, self.changes, shutdown.clone()));
        let serve_socket = async move |Path(request_token): Path<String>, upgrade: WebSocketUpgrade| {
            if !http::is_token(&request_token, &shared.0) {
                return (StatusCode::UNAUTHORIZED, "open the address that was printed\n").into_response();
            }
            socket::limit_message_size(upgrade).on_upgrade(async move |socket| {
                let (_, controller, changes, shutdown) = &*shared;
                let Views { request_completed, .. } = &controller.views;
                let pushes =
                    changes.subscribe(request_completed.subscribe()).map(|()| PushMessage::Json(json!({})));
                let future =
                    socket::serve_requests(socket, pushes, |request| controller.handle_request(request));
                shutdown.run_until_cancelled(future).await;
            })
        };
        let router = Router::new()
            .route("/", get(serve_document))
            .route("/page/{name}", get(serve_file))
            .route("/bridge.js", get(async || super::serve_bridge_script()))
            .route("/live/{token}", get(serve_socket))
            .layer(middleware::from_fn(require_own_origin))
            .merge(views)
            .layer(middleware::from_fn(require_loopback_name))
            .layer(middleware::map_response(close_connection));
        socket.serve(router, shutdown).await
    }
}

async fn serve_document(request: HeaderMap) -> Response {
    let host = assets::parse_host_header(&request).map(|host| host.to_string()).unwrap_or_default();
    let policy = format!(
        "default-src 'none'; script-src http://{host}/page/ http://{host}/bridge.js; \
         style-src http://{host}/page/; img-src http://{host}/page/ data:; connect-src ws://{host}; \
         frame-src http://{host}/plugin-ui/; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let document =
        assets::serve_embedded_file("index.html", include_str!("../../../js/views/page/index.html"));
    ([(header::CONTENT_SECURITY_POLICY, policy)], document).into_response()
}

async fn serve_file(Path(requested_name): Path<String>) -> Result<Response, StatusCode> {
    let (name, content) =
        FILES.iter().find(|(name, _)| *name == requested_name).ok_or(StatusCode::NOT_FOUND)?;
    Ok(assets::serve_embedded_file(name, content))
}

/// Only a socket that was opened with a token stays open, so other clients cannot hold descriptors.
async fn close_connection(mut response: Response) -> Response {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Prevents DNS rebinding, in which another site's host name resolves to this machine.
async fn require_loopback_name(request: Request, next: Next) -> Response {
    match assets::parse_host_header(request.headers()) {
        Some(host) if matches!(host.host(), "127.0.0.1" | "localhost") => next.run(request).await,
        _ => (StatusCode::FORBIDDEN, "the Host must be 127.0.0.1 or localhost\n").into_response(),
    }
}

/// Rejects requests from other origins, including views, whose origin is `null`.
async fn require_own_origin(request: Request, next: Next) -> Response {
    let own_origin = assets::parse_host_header(request.headers()).map(|host| format!("http://{host}"));
    match request.headers().get(header::ORIGIN) {
        Some(origin) if own_origin.is_none_or(|own_origin| *origin != own_origin) => {
            (StatusCode::FORBIDDEN, "only the page itself may ask for this\n").into_response()
        }
        _ => next.run(request).await,
    }
}
