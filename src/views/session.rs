//! The session of one open view, and the tokens that authenticate it.
//!
//! The view knows its token, which is in its URL, and its nonce. Only the embedding page knows the key of
//! its WebSocket.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use isoplug_ops::grants::Policy;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::assets;
use crate::engine::Scope;
use crate::packages::{self, Package, PackageLimits, View};
use crate::supervisor::Plugin;
use crate::types::state::State;
use crate::util::error::{Result, bail, error};
use crate::util::executor::{run_blocking, run_blocking_as};
use crate::util::http;
use crate::util::time::Timestamp;

/// The limit for each scope.
const MAX_SESSION_COUNT: usize = 1024;
/// For one session. Further requests for its files wait.
const MAX_OPEN_FILE_COUNT: usize = 16;

/// Opening a session hashes the whole package, on threads that all plugins share.
static HASH_PERMITS: Semaphore = Semaphore::const_new(4);

/// The data that `mountView` needs to show a view. Send it to the page as JSON.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Session {
    /// The id with which the plugin's backend addresses events to this session.
    pub session_id: String,
    /// The id of the plugin.
    pub plugin_id: String,
    /// The id of the view.
    pub view_id: String,
    /// The value that the view must include in each request.
    pub nonce: String,
    /// The display name of the view.
    pub title: String,
    /// The [id](Scope::workspace_id) of the workspace.
    pub workspace_id: String,
    /// The plugin's settings, without its secrets.
    pub config: Map<String, Value>,
    /// The URL path of the view's document.
    pub entry: String,
    /// The URL path of the session's WebSocket. It must not be disclosed to the view.
    pub bridge: String,
}

/// The server-side state of a session.
pub struct SessionState {
    pub session: Session,
    pub scope: Scope,
    pub plugin: Arc<Plugin>,
    /// The plugin version for which the session was opened.
    pub package: Arc<Package>,
    pub digest: String,
    pub policy: Policy,
    pub token: String,
    pub file_permits: Arc<Semaphore>,
    key: String,
}

impl SessionState {
    pub async fn open(scope: &Scope, id: &str, view: &str) -> Result<Self> {
        let plugin = scope.plugin_table().find_plugin(id)?;
        let package = find_running_package(&plugin).ok_or_else(|| plugin.create_unavailable_error())?;
        let View { id: view_id, title, entry, .. } = find_view(&package, view)?.clone();
        let entry_path = assets::to_url_path(&entry)?;
        let declaration = package.merge_declaration(Default::default())?;
        let policy = plugin.resolve_policy(&package, &declaration)?;
        let version = package.clone();
        let permit = HASH_PERMITS.acquire().await;
        let digest = run_blocking(move || {
            let _permit = permit;
            match &version.installed_version {
                Some(approval) => approval.verify_digest().map(|()| approval.digest.clone()),
                None => packages::digest(&version.root.0, &PackageLimits::ECHO),
            }
        })
        .await?;

        let token = URL_SAFE_NO_PAD.encode(http::generate_random_bytes::<32>()?);
        let key = http::generate_token()?;
        let session = Session {
            session_id: format!("ui-{}", hex::encode(http::generate_random_bytes::<16>()?)),
            plugin_id: id.to_owned(),
            view_id,
            nonce: URL_SAFE_NO_PAD.encode(http::generate_random_bytes::<24>()?),
            title,
            workspace_id: scope.workspace_id(),
            config: read_config(&plugin, &package).await?,
            entry: format!("/plugin-ui/{token}{entry_path}?digest={digest}"),
            bridge: format!("/plugin-bridge/{token}/{key}"),
        };
        let file_permits = Arc::new(Semaphore::new(MAX_OPEN_FILE_COUNT));
        Ok(Self { session, scope: scope.clone(), plugin, package, digest, policy, token, file_permits, key })
    }

    /// Returns the close reason that `mountView` reports, or `None` if the session is still valid. A
    /// crash of the plugin does not end a session.
    pub fn get_end_reason(&self) -> Option<&'static str> {
        match find_running_package(&self.plugin) {
            Some(package) if Arc::ptr_eq(&package, &self.package) => None,
            Some(_) => Some("changed"),
            None => Some("stopped"),
        }
    }
}

/// The values of the plugin's plain settings. Unlike [`Scope::settings`], it reads no secret.
pub async fn read_config(plugin: &Arc<Plugin>, package: &Arc<Package>) -> Result<Map<String, Value>> {
    let plugin = plugin.clone();
    let package = package.clone();
    let read = move || Ok(plugin.read_current_settings(&package.interface.settings)?.values);
    run_blocking_as("the storage of settings", read).await
}

fn find_running_package(plugin: &Plugin) -> Option<Arc<Package>> {
    let (State::Active | State::Restarting, Some(instance)) = plugin.get_state_and_instance() else {
        return None;
    };
    instance.package().ok()
}

pub fn find_view<'a>(package: &'a Package, id: &str) -> Result<&'a View> {
    let found = package.interface.views.iter().find(|view| view.id == id);
    found.ok_or_else(|| error!(NotFound, "the plugin has no view \"{id:.64}\""))
}

pub struct SessionTable {
    /// By token.
    entries: Mutex<HashMap<String, SessionEntry>>,
    /// The time from the last use of an unconnected session to its expiry.
    lifetime: Duration,
}

struct SessionEntry {
    state: Arc<SessionState>,
    /// `None` while the session's WebSocket is open.
    expires_at: Option<Timestamp>,
}

impl SessionEntry {
    fn is_valid(&self) -> bool {
        self.expires_at.is_none_or(|deadline| Timestamp::now() < deadline)
            && self.state.get_end_reason().is_none()
    }
}

/// A session whose WebSocket is open. Dropping this ends the session.
pub struct ConnectedSession {
    pub state: Arc<SessionState>,
    sessions: Arc<SessionTable>,
}

impl Drop for ConnectedSession {
    fn drop(&mut self) {
        self.sessions.entries.lock().remove(&self.state.token);
    }
}

impl SessionTable {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), lifetime }
    }

    pub fn add(&self, state: SessionState) -> Result<()> {
        let mut entries = self.entries.lock();
        entries.retain(|_, session_entry| session_entry.is_valid());
        let is_in_same_scope = |session_entry: &&SessionEntry| {
            Arc::ptr_eq(session_entry.state.scope.plugin_table(), state.scope.plugin_table())
        };
        if entries.values().filter(is_in_same_scope).count() >= MAX_SESSION_COUNT {
            bail!(LimitExceeded, "{MAX_SESSION_COUNT} views are open already; close some");
        }
        let expires_at = Some(Timestamp::after(self.lifetime));
        entries.insert(state.token.clone(), SessionEntry { state: state.into(), expires_at });
        Ok(())
    }

    /// Returns the valid session with this `token`, and postpones its expiry.
    pub fn find(&self, token: &str) -> Option<Arc<SessionState>> {
        let mut entries = self.entries.lock();
        let session_entry = entries.get_mut(token).filter(|session_entry| session_entry.is_valid())?;
        session_entry.expires_at = session_entry.expires_at.map(|_| Timestamp::after(self.lifetime));
        Some(session_entry.state.clone())
    }

    /// Marks the session as connected, which succeeds only once. A session whose plugin has just stopped
    /// or changed can still connect, so that it receives the close reason.
    pub fn connect(self: &Arc<Self>, token: &str, key: &str) -> Option<ConnectedSession> {
        let mut entries = self.entries.lock();
        let session_entry =
            entries.get_mut(token).filter(|session_entry| http::is_token(key, &session_entry.state.key))?;
        session_entry.expires_at.take_if(|deadline| Timestamp::now() < *deadline)?;
        Some(ConnectedSession { state: session_entry.state.clone(), sessions: self.clone() })
    }
}
