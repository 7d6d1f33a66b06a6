//! The handles that connect a debugger to an isolate.

use std::path::{Path, PathBuf};
use std::sync::Weak;

use tokio::sync::mpsc;

use super::Instance;
use crate::protocol::messages::{SessionId, ToInspector};

/// An isolate that a debugger can attach to. Each reload or restart creates a new target.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) path: PathBuf,
    pub(crate) instance: Weak<Instance>,
}

impl Target {
    /// Returns the path that the plugin was loaded from. The plugin's id is not known before its code has run.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether a debugger can still attach.
    pub fn is_open(&self) -> bool {
        self.instance.upgrade().is_some_and(|instance| instance.debuggers.is_enabled())
    }

    /// Starts a session. Returns `None` if the isolate is terminating or has exited.
    pub fn attach(&self) -> Option<Session> {
        let (id, messages) = self.instance.upgrade()?.debuggers.attach_session()?;
        Some(Session { id, messages, instance: self.instance.clone() })
    }
}

/// A debugger's connection to a [`Target`]. Dropping the session resumes a paused plugin.
#[derive(Debug)]
pub struct Session {
    id: SessionId,
    messages: mpsc::Receiver<String>,
    instance: Weak<Instance>,
}

impl Session {
    /// Sends `command`, a JSON message of the Chrome DevTools protocol.
    pub fn send(&self, command: String) {
        if let Some(instance) = self.instance.upgrade() {
            instance.debuggers.send_to_inspector(self.id, ToInspector::Command(command));
        }
    }

    /// Waits for the next reply or event, as JSON. Returns `None` after the plugin is reloaded, is unloaded
    /// or crashes, or after 16,384 messages were left unread.
    pub async fn next(&mut self) -> Option<String> {
        self.messages.recv().await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.upgrade() {
            instance.debuggers.detach_session(self.id);
        }
    }
}
