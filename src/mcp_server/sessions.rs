//! Bounds the table of HTTP sessions, which rmcp limits only by idle time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::SessionManager;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;

const MAX_SESSION_COUNT: usize = 1024;

/// Keeps a session from being evicted while one of its responses is open.
pub type SessionLease = Arc<()>;

pub struct Sessions {
    pub manager: Arc<LocalSessionManager>,
    /// When each session was last used. An expired session stays here until it is evicted.
    entries: Mutex<HashMap<Arc<str>, (Instant, SessionLease)>>,
}

impl Sessions {
    pub fn new() -> Self {
        let mut manager = LocalSessionManager::default();
        // By default rmcp keeps every response for a minute, and scans all of them at each message.
        manager.session_config.completed_cache_ttl = Duration::ZERO;
        Self { manager: Arc::new(manager), entries: Mutex::default() }
    }

    /// Marks the session that a request's `headers` name as used.
    pub fn acquire_lease(&self, headers: &HeaderMap) -> Option<SessionLease> {
        let mut entries = self.entries.lock();
        let (last_used, lease) = entries.get_mut(get_session_id(headers)?)?;
        *last_used = Instant::now();
        Some(lease.clone())
    }

    /// Removes the session that the `headers` of a successful `DELETE` name.
    pub fn remove(&self, headers: &HeaderMap) {
        if let Some(id) = get_session_id(headers) {
            self.entries.lock().remove(id);
        }
    }

    /// Records the session that a response's `headers` start. At `MAX_SESSION_COUNT`, closes
    /// the least recently used session that has no open response.
    pub async fn register(&self, headers: &HeaderMap) {
        let Some(new_id) = get_session_id(headers) else { return };
        let evicted_id = {
            let mut entries = self.entries.lock();
            let evicted_id = if entries.len() < MAX_SESSION_COUNT {
                None
            } else {
                let idle = entries.iter().filter(|(_, (_, lease))| Arc::strong_count(lease) == 1);
                idle.min_by_key(|(_, (last_used, _))| *last_used).map(|(id, _)| id.clone())
            };
            if let Some(id) = &evicted_id {
                entries.remove(id);
            }
            entries.entry(new_id.into()).or_insert_with(|| (Instant::now(), SessionLease::default()));
            evicted_id
        };
        if let Some(id) = evicted_id {
            let _ = self.manager.close_session(&id).await;
        }
    }
}

fn get_session_id(headers: &HeaderMap) -> Option<&str> {
    headers.get("mcp-session-id")?.to_str().ok()
}
