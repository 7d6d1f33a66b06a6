//! Plugins' views: pages and windows that run in a sandboxed frame of the agent's web interface.
//!
//! The agent merges [`Views::router`] into its own, and hands its page a [`Session`] for each view.
//! The page passes that to `mountView`, from the module at `/plugin-ui/bridge.js`.
//!
//! ```
//! use isoplug::views::Views;
//! use isoplug::{Engine, Trust};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> isoplug::Result<()> {
//! # let home = tempfile::tempdir().unwrap();
//! let engine = Engine::builder().home(home.path()).build()?;
//! engine.load("examples/plugins/task-board", Trust::Declared).await?;
//!
//! let views = Views::new();
//! let app: axum::Router = axum::Router::new().merge(views.router());
//! // In a route of the agent's own, behind its login:
//! let session = views.open(&engine, "task-board", "board").await?;
//! assert_eq!(session.title, "Task board");
//! # engine.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod assets;
mod bridge;
#[cfg(feature = "store")]
mod page;
mod session;
mod socket;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::watch;

use crate::engine::Scope;
use crate::util::error::Result;
use crate::util::executor::run_blocking;
#[cfg(feature = "store")]
pub use page::Page;
pub use session::Session;
use session::{SessionState, SessionTable};

/// The sessions of all open views, in any number of scopes. A clone shares the same sessions.
#[derive(Clone)]
pub struct Views {
    sessions: Arc<SessionTable>,
    storage_queues: Arc<storage::StorageQueues>,
    /// Notified when a view's request completes, which changes its plugin's statistics.
    request_completed: watch::Sender<()>,
}

impl Default for Views {
    fn default() -> Self {
        Self::new()
    }
}

impl Views {
    /// Creates a handle whose sessions expire if they are not mounted within 30 minutes.
    pub fn new() -> Self {
        Self::with_lifetime(Duration::from_secs(30 * 60))
    }

    /// Creates a handle whose unmounted sessions expire `lifetime` after their last use. A mounted
    /// session does not expire.
    pub fn with_lifetime(lifetime: Duration) -> Self {
        Self {
            sessions: SessionTable::new(lifetime).into(),
            storage_queues: Arc::default(),
            request_completed: watch::Sender::default(),
        }
    }

    /// Starts a session for the view with the id `view` of the active plugin with the id `plugin`. Any
    /// holder of the session can act as that view.
    ///
    /// The session ends when its frame is unmounted, when the plugin stops, when the plugin's version or
    /// settings change, or when it expires.
    ///
    /// It fails with `NotFound` if the plugin or the view does not exist, and with `LimitExceeded` if
    /// `scope` already has 1024 sessions. It also fails if the plugin is not running.
    pub async fn open(&self, scope: &Scope, plugin: &str, view: &str) -> Result<Session> {
        let state =
            SessionState::open(scope, plugin, view).await.map_err(|error| error.with_plugin_id(plugin))?;
        let session = state.session.clone();
        self.sessions.add(state).map(|()| session)
    }

    /// Returns the icon of `view` as a `data:` URL, or `None` if it has no icon. Display it with `<img>`,
    /// where an SVG cannot run scripts.
    ///
    /// It fails with `NotFound` if the plugin, the view or the file does not exist, and with
    /// `LimitExceeded` if the file exceeds 2 MiB.
    pub async fn icon(&self, scope: &Scope, plugin: &str, view: &str) -> Result<Option<String>> {
        let package = scope.plugin_table().find_plugin(plugin)?.package()?;
        let Some(icon) = session::find_view(&package, view)?.icon.clone() else { return Ok(None) };
        run_blocking(move || assets::read_data_url(&package, &icon)).await.map(Some)
    }

    /// Returns the routes below `/plugin-ui/` and `/plugin-bridge/`, to be merged at the root of the
    /// page's origin. Session tokens authenticate them. Mount them outside any login, because a sandboxed
    /// frame sends no cookies.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        Router::new()
            .route("/plugin-ui/bridge.js", get(async || serve_bridge_script()))
            .route("/plugin-ui/{token}/{*path}", get(serve_asset))
            .route("/plugin-bridge/{token}/{key}", get(serve_bridge))
            .with_state(self.clone())
    }
}

async fn serve_asset(
    State(views): State<Views>,
    Path((token, path)): Path<(String, String)>,
    headers: HeaderMap,
) -> Response {
    let Some(state) = views.sessions.find(&token) else { return SESSION_NOT_FOUND_RESPONSE.into_response() };
    assets::serve_file(state, path, &headers).await
}

async fn serve_bridge(
    State(views): State<Views>,
    Path((token, key)): Path<(String, String)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let Some(connected) = views.sessions.connect(&token, &key) else {
        return SESSION_NOT_FOUND_RESPONSE.into_response();
    };
    socket::limit_message_size(upgrade).on_upgrade(async move |socket| {
        bridge::serve_view(socket, &connected.state, &views).await;
        drop(connected);
    })
}

fn serve_bridge_script() -> Response {
    assets::serve_embedded_file("bridge.js", include_str!("../../js/views/bridge.js"))
}

const SESSION_NOT_FOUND_RESPONSE: (StatusCode, &str) =
    (StatusCode::NOT_FOUND, "there is no such session; open the view again\n");
