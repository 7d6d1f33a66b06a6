//! The debugger sessions of one instance.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::protocol::messages::{FromInspector, SessionId, ToInspector, ToPlugin};
use crate::supervisor::calls::Calls;

/// A session with more unread messages than this is detached.
const MAX_UNREAD_MESSAGE_COUNT: usize = 1 << 14;

pub struct Debuggers {
    calls: Arc<Calls>,
    /// `None` unless debugging is enabled.
    sessions: Mutex<Option<Sessions>>,
}

#[derive(Default)]
struct Sessions {
    last_id: SessionId,
    senders: HashMap<SessionId, mpsc::Sender<String>>,
}

impl Debuggers {
    pub fn new(calls: Arc<Calls>) -> Self {
        Self { calls, sessions: Mutex::default() }
    }

    pub fn enable(&self) {
        *self.sessions.lock() = Some(Sessions::default());
    }

    /// Detaches all sessions and resumes the call timeouts, so that no breakpoint blocks an unload.
    pub fn disable(&self) {
        let Some(sessions) = self.sessions.lock().take() else { return };
        for session in sessions.senders.into_keys() {
            self.send_to_inspector(session, ToInspector::Detach);
        }
        self.calls.resume_timeouts();
    }

    pub fn is_enabled(&self) -> bool {
        self.sessions.lock().is_some()
    }

    /// Returns `None` if debugging is disabled.
    pub fn attach_session(&self) -> Option<(SessionId, mpsc::Receiver<String>)> {
        let mut sessions = self.sessions.lock();
        let Sessions { last_id, senders } = sessions.as_mut()?;
        let (sender, receiver) = mpsc::channel(MAX_UNREAD_MESSAGE_COUNT);
        *last_id += 1;
        senders.insert(*last_id, sender);
        self.send_to_inspector(*last_id, ToInspector::Attach);
        Some((*last_id, receiver))
    }

    pub fn detach_session(&self, session: SessionId) {
        let sender = self.sessions.lock().as_mut().and_then(|sessions| sessions.senders.remove(&session));
        if sender.is_some() {
            self.send_to_inspector(session, ToInspector::Detach);
        }
    }

    pub fn send_to_inspector(&self, session: SessionId, message: ToInspector) {
        self.calls.send_message(ToPlugin::Inspector(session, message));
    }

    pub fn handle_inspector_message(&self, message: FromInspector) {
        let sessions = self.sessions.lock();
        // A worker process must not be able to pause the timeouts while debugging is disabled.
        let Some(Sessions { senders, .. }) = &*sessions else { return };
        match message {
            FromInspector::Paused => self.calls.pause_timeouts(),
            FromInspector::Resumed => self.calls.resume_timeouts(),
            FromInspector::Message(session, json) => {
                if senders.get(&session).is_some_and(|sender| sender.try_send(json).is_err()) {
                    drop(sessions);
                    self.detach_session(session);
                }
            }
        }
    }
}
