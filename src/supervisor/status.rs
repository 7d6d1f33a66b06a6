//! A plugin's state machine, and the events that its transitions emit.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;

use super::{Instance, PluginTable};
use crate::types::events::EventKind;
use crate::types::state::State;
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::limits::Limits;
use crate::util::time::Timestamp;

pub(super) struct PluginStatus {
    pub id: Arc<str>,
    pub state: State,
    pub error: Option<Error>,
    /// The last instance that became active. It is kept after it terminates, so that its fail-closed
    /// hooks still deny calls.
    pub instance: Option<Arc<Instance>>,
    pub restart_count: u64,
    /// The times of the crashes within [`Limits::crash_window`].
    pub recent_crashes: VecDeque<Timestamp>,
    /// The ids of the granted secrets. `None` until the first import has finished.
    pub secret_ids: Option<Vec<String>>,
    /// The origin of the installed version to which `secret_ids` are granted.
    pub origin: Option<String>,
    /// The [storage id](crate::policy::claims) of that version, if the plugin is unmanaged.
    pub storage_id: Option<String>,
}

impl PluginStatus {
    pub fn is_granted_secret(&self, id: &str) -> bool {
        self.secret_ids.iter().flatten().any(|granted| granted == id)
    }

    fn is_current_instance(&self, instance: &Instance) -> bool {
        self.instance.as_deref().is_some_and(|current| std::ptr::eq(current, instance))
    }

    /// Creates the error for a call that cannot reach the plugin in this state.
    pub fn create_unavailable_error(&self) -> Error {
        let id = &self.id;
        let state = format!("{:?}", self.state).to_lowercase();
        let error = match (self.state, &self.error) {
            (State::Quarantined, Some(error)) => {
                error!(Quarantined, "plugin \"{id}\" is quarantined until it is reloaded: {error}")
            }
            (State::Failed, Some(error)) => error!(Unavailable, "plugin \"{id}\" has failed: {error}"),
            (_, Some(error)) => error!(Unavailable, "plugin \"{id}\" is {state}: {error}"),
            (_, None) => error!(Unavailable, "plugin \"{id}\" is {state}"),
        };
        error.with_plugin_id(id)
    }
}

/// A handle to one plugin's [`PluginStatus`]. Clones share the status.
#[derive(Clone)]
pub(super) struct StatusTracker {
    status: watch::Sender<PluginStatus>,
    plugin_table: Weak<PluginTable>,
    crash_window: Duration,
    /// The number of crashes within `crash_window` that quarantines the plugin.
    max_crash_count: usize,
}

impl StatusTracker {
    pub fn new(id: Arc<str>, plugin_table: Weak<PluginTable>, limits: &Limits) -> Self {
        let status = watch::Sender::new(PluginStatus {
            id,
            state: State::Starting,
            error: None,
            instance: None,
            restart_count: 0,
            recent_crashes: VecDeque::new(),
            secret_ids: None,
            origin: None,
            storage_id: None,
        });
        Self { status, plugin_table, crash_window: limits.crash_window, max_crash_count: limits.crashes }
    }

    /// Returns the status under a read lock.
    pub fn borrow(&self) -> watch::Ref<'_, PluginStatus> {
        self.status.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<PluginStatus> {
        self.status.subscribe()
    }

    pub fn plugin_id(&self) -> Arc<str> {
        self.borrow().id.clone()
    }

    pub fn require_active(&self) -> Result<()> {
        let status = self.borrow();
        if status.state == State::Active { Ok(()) } else { Err(status.create_unavailable_error()) }
    }

    /// Waits for the instance that replaces `previous`. Fails if the plugin does not become active.
    pub async fn wait_for_next_instance(&self, previous: &Instance) -> Result<Arc<Instance>> {
        let mut receiver = self.subscribe();
        let transition = receiver.wait_for(|status| match status.state {
            State::Starting | State::Restarting => false,
            State::Active => !status.is_current_instance(previous),
            _ => true,
        });
        let status = transition.await.expect("`self` holds the sender");
        let instance = status.instance.clone().filter(|_| status.state == State::Active);
        instance.ok_or_else(|| status.create_unavailable_error())
    }

    /// Emits `event` with the plugin's id. Do not call this inside [`Self::update`].
    pub fn emit_event(&self, event: EventKind) {
        self.emit_event_as(self.plugin_id(), event);
    }

    fn emit_event_as(&self, id: Arc<str>, event: EventKind) {
        if let Some(plugin_table) = self.plugin_table.upgrade() {
            plugin_table.emit_event(Some(id), event);
        }
    }

    pub fn notify_registry_changed(&self) {
        if let Some(plugin_table) = self.plugin_table.upgrade() {
            plugin_table.notify_changed(self.plugin_id());
        }
    }

    /// Invalidates the registry if `instance` is the current one, whose contributions are listed.
    pub fn notify_contributions_changed(&self, instance: &Instance) {
        let is_listed = self.borrow().is_current_instance(instance);
        if is_listed {
            self.notify_registry_changed();
        }
    }

    /// Applies `change`, and emits `StateChanged` if it changes the state.
    pub fn update(&self, change: impl FnOnce(&mut PluginStatus)) {
        let plugin_table = self.plugin_table.upgrade();
        // Emitting under the lock keeps the events in order.
        self.status.send_modify(|status| {
            let previous_state = status.state;
            change(status);
            let PluginStatus { id, state, error, .. } = status;
            if let Some(plugin_table) = plugin_table.filter(|_| *state != previous_state) {
                let event = EventKind::StateChanged { state: *state, error: error.clone() };
                plugin_table.emit_event(Some(id.clone()), event);
                plugin_table.notify_changed(id.clone());
            }
        });
    }

    pub fn set_state(&self, state: State, error: Option<Error>) {
        self.update(|status| {
            status.state = state;
            status.error = error;
        });
    }

    /// Records the crash if `instance` is the active one. A crash of another instance fails its
    /// activation or clean-up, and the caller of that step handles the error.
    pub fn record_instance_crash(&self, instance: &Instance, error: &Error) {
        self.record_crash_if(error, |status| {
            status.state == State::Active && status.is_current_instance(instance)
        });
    }

    /// If `condition` holds, counts a crash and sets the state to `Restarting` or `Quarantined`.
    pub fn record_crash_if(&self, error: &Error, condition: impl FnOnce(&PluginStatus) -> bool) {
        let now = Timestamp::now();
        self.update(|status| {
            if !condition(status) {
                return;
            }
            status.error = Some(error.clone());
            if error.kind() == ErrorKind::InvalidPlugin {
                // The instance violated its manifest, and a restart would do so again.
                status.state = State::Failed;
                return;
            }
            self.emit_event_as(status.id.clone(), EventKind::Crashed(error.clone()));
            status.recent_crashes.retain(|&crash| now.since(crash) < self.crash_window);
            status.recent_crashes.push_back(now);
            let is_at_limit = status.recent_crashes.len() >= self.max_crash_count;
            status.state = if is_at_limit { State::Quarantined } else { State::Restarting };
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_crashes(crash_window: Duration, errors: &[ErrorKind]) -> State {
        let limits = Limits { crashes: 2, crash_window, ..Limits::default() };
        let tracker = StatusTracker::new("test".into(), Weak::new(), &limits);
        for &kind in errors {
            tracker.record_crash_if(&Error::new(kind, "test"), |_| true);
        }
        tracker.borrow().state
    }

    #[test]
    fn only_crashes_within_the_window_cause_quarantine() {
        let hour = Duration::from_secs(3600);
        assert_eq!(record_crashes(hour, &[ErrorKind::Crashed]), State::Restarting);
        assert_eq!(record_crashes(hour, &[ErrorKind::Crashed; 2]), State::Quarantined);
        assert_eq!(record_crashes(Duration::ZERO, &[ErrorKind::Crashed; 3]), State::Restarting);
    }

    #[test]
    fn a_manifest_violation_fails_without_a_restart() {
        assert_eq!(record_crashes(Duration::ZERO, &[ErrorKind::InvalidPlugin]), State::Failed);
    }
}
