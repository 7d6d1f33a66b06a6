//! The events that the engine emits to the agent.

pub mod bus;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use isoplug_ops::grants::Denial;
use serde_json::Value;

use super::state::State;
use super::tools::Progress;
use crate::util::error::Error;
use bus::Subscription;

/// An event that the engine has emitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The name of the scope in which the event occurred.
    pub scope: Arc<str>,
    /// The id of the plugin that the event concerns, if any.
    pub plugin: Option<Arc<str>>,
    /// The kind of the event, and its data.
    pub kind: EventKind,
}

/// The kind of an [`Event`], and its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// The plugin entered a new state.
    StateChanged {
        /// The new state.
        state: State,
        /// The reason why the plugin is not active.
        error: Option<Error>,
    },
    /// The plugin's isolate was terminated because of this error.
    Crashed(Error),
    /// The lists of tools, skills, commands or servers may have changed.
    RegistryChanged,
    /// The installed plugins or the pending stages have changed.
    StoreChanged,
    /// A running tool reported progress.
    Progress {
        /// The tool's listed name.
        tool: String,
        /// The id in the call's context.
        call_id: Option<String>,
        /// The reported progress.
        progress: Progress,
    },
    /// The plugin's settings of this level have changed.
    SettingsChanged(crate::types::settings::Level),
    /// The plugin's backend sent an event to one of its views. Forward it only if `session` belongs to this
    /// plugin, as the backend can name any session.
    Ui {
        /// The session that was passed to [`Scope::call_rpc`](crate::Scope::call_rpc).
        session: String,
        /// The event's topic.
        topic: String,
        /// The event's payload, with secrets redacted.
        data: Arc<Value>,
    },
    /// The plugin attempted an operation that its grants do not allow.
    Denied(Denial),
    /// An error occurred that is returned to no caller, such as in a fail-open hook or a clean-up.
    Failure(Error),
    /// This subscriber's backlog overflowed, and this number of events was dropped. They may be from any
    /// scope.
    Missed(u64),
}

/// A subscription to an engine's events. It never blocks the engine.
///
/// A subscriber may fall behind by 1,024 events of each kind from each plugin. Past that it loses the
/// oldest of that kind and plugin alone, and gets [`EventKind::Missed`]; a repeated denial is added to
/// [`Denial::count`] instead. A backlog holds at most 65,536 events and about 64 MiB in all.
pub struct Events(Subscription);

impl Events {
    pub(crate) fn new(subscription: Subscription) -> Self {
        Self(subscription)
    }

    /// Returns the next event, or `None` once the engine has been dropped.
    pub async fn next(&mut self) -> Option<Event> {
        std::future::poll_fn(|context| self.0.poll_event(context)).await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_event(cx)
    }
}
