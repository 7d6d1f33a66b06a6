//! The HTTP and WebSocket endpoints at which Chrome DevTools and editors discover and attach to debug
//! targets.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use deno_core::url::Url;
use isoplug::debug::{Session, Start, Target};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use uuid::Uuid;

use crate::output::{self, GREEN};

pub struct DevTools {
    address: SocketAddr,
    start: Start,
    json: bool,
    /// The main thread's runtime.
    runtime: tokio::runtime::Handle,
    plugins: Mutex<Vec<Debuggee>>,
}

/// A plugin, which keeps its URL across reloads.
struct Debuggee {
    /// Random, so that a web page cannot guess the URL.
    id: String,
    path: PathBuf,
    /// Oldest first. During a reload there are two, and either may remain.
    isolates: Vec<Target>,
}

impl DevTools {
    pub async fn listen(port: u16, start: Start, json: bool) -> anyhow::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on port {port}; name another, or 0 for any, as in --inspect=0")
        })?;
        let devtools = Arc::new(Self {
            address: listener.local_addr()?,
            start,
            json,
            runtime: tokio::runtime::Handle::current(),
            plugins: Mutex::default(),
        });
        let version =
            json!({"Browser": concat!("isoplug/", env!("CARGO_PKG_VERSION")), "Protocol-Version": "1.3"});
        let routes = Router::new()
            .route("/json", get(list_targets))
            .route("/json/list", get(list_targets))
            .route("/json/version", get(Json(version)))
            .route("/{id}", get(attach_debugger))
            .layer(middleware::from_fn(reject_web_pages))
            .with_state(devtools.clone());
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(devtools)
    }

    /// Registers `target` as its plugin's newest isolate, to which debuggers then attach.
    pub fn register_target(&self, target: Target) {
        let mut plugins = self.plugins.lock();
        let path = target.path().to_owned();
        let existing_index = plugins.iter().position(|plugin| plugin.path == path);
        let plugin = match existing_index {
            Some(index) => &mut plugins[index],
            None => plugins.push_mut(Debuggee { id: Uuid::new_v4().to_string(), path, isolates: Vec::new() }),
        };
        plugin.isolates.retain(Target::is_open);
        plugin.isolates.push(target);
        let url = format!("ws://{}/{}", self.address, plugin.id);
        let path = plugin.path.to_string_lossy().into_owned();
        let Self { json, start, .. } = *self;
        // This runs on the engine thread, which must not block on stdout.
        self.runtime.spawn(async move {
            if json {
                // A write error is ignored here, as the next write to stdout reports it.
                let _ = output::print_json(&json!({"dev": "inspector", "path": path, "url": url}));
            } else if start == Start::WhenAttached {
                output::log_labeled(
                    GREEN,
                    "inspector",
                    &format!("{path} waits at {url}; open chrome://inspect"),
                );
            } else if existing_index.is_none() {
                output::log_labeled(
                    GREEN,
                    "inspector",
                    &format!("{path} is at {url}; open chrome://inspect"),
                );
            }
        });
    }
}

/// A debugger can run code, so reject a non-loopback `Host` (DNS rebinding) and any web page's `Origin`.
async fn reject_web_pages(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = host.is_some_and(|host| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]"));
    let origin = request.headers().get(header::ORIGIN);
    if is_local && origin.is_none_or(|origin| origin == "devtools://devtools") {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "only a debugger on this machine may connect").into_response()
}

async fn list_targets(State(devtools): State<Arc<DevTools>>) -> Json<Vec<Value>> {
    let describe_target = |Debuggee { id, path, .. }: &Debuggee| {
        let socket = format!("{}/{id}", devtools.address);
        json!({
            "id": id,
            // Chrome offers its dedicated Node DevTools, which reconnect automatically, only for this type.
            "type": "node",
            "title": path.file_name().unwrap_or_default().to_string_lossy(),
            "description": "isoplug plugin",
            "url": Url::from_file_path(path).ok().map(String::from),
            "webSocketDebuggerUrl": format!("ws://{socket}"),
            "devtoolsFrontendUrl": format!("devtools://devtools/bundled/js_app.html?v8only=true&ws={socket}"),
        })
    };
    let plugins = devtools.plugins.lock();
    Json(
        plugins
            .iter()
            .filter(|plugin| plugin.isolates.iter().any(Target::is_open))
            .map(describe_target)
            .collect(),
    )
}

async fn attach_debugger(
    State(devtools): State<Arc<DevTools>>,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let plugins = devtools.plugins.lock();
    let isolates = plugins.iter().filter(|plugin| plugin.id == id).flat_map(|plugin| &plugin.isolates);
    match isolates.rev().find_map(Target::attach) {
        Some(session) => upgrade.on_upgrade(|socket| relay_messages(socket, session)),
        None => (StatusCode::NOT_FOUND, "no plugin runs under this id").into_response(),
    }
}

async fn relay_messages(mut socket: WebSocket, mut session: Session) {
    loop {
        tokio::select! {
            from_plugin = session.next() => {
                let is_last = from_plugin.is_none();
                if socket.send(from_plugin.map_or(Message::Close(None), Message::text)).await.is_err() || is_last {
                    return;
                }
            }
            from_debugger = socket.recv() => match from_debugger {
                Some(Ok(Message::Text(command))) => session.send(command.to_string()),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return,
            },
        }
    }
}
