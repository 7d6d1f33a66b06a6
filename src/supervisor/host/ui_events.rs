//! Emits the events that a plugin's backend sends to its views.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::log::PluginLog;
use super::rate_limit::RateLimit;
use crate::protocol::messages::MAX_UI_EVENT_BYTES;
use crate::supervisor::status::StatusTracker;
use crate::types::events::EventKind;
use crate::types::secrets::Redacted;
use crate::util::error::error;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UiEvent {
    session_id: String,
    topic: String,
    data: Value,
}

pub(in crate::supervisor) struct UiEventEmitter {
    status: StatusTracker,
    log: Arc<PluginLog>,
    rate_limit: RateLimit,
}

impl UiEventEmitter {
    pub fn new(status: StatusTracker, log: Arc<PluginLog>, max_count_per_second: u32) -> Self {
        Self { status, log, rate_limit: RateLimit::new(max_count_per_second) }
    }

    /// Drops the event if `json` has no `sessionId` or no `topic`, or if it exceeds the rate limit.
    pub fn emit_event(&self, json: &Redacted<String>) {
        if json.len() > MAX_UI_EVENT_BYTES {
            let error =
                error!(LimitExceeded, "a UI event was past the limit of {} bytes", MAX_UI_EVENT_BYTES);
            return self.log.report_failure(error);
        }
        let UiEvent { session_id, topic, data } = crate::util::json::from_str(json).unwrap_or_default();
        if !session_id.is_empty() && !topic.is_empty() && self.log.admit_item(&self.rate_limit) {
            self.status.emit_event(EventKind::Ui { session: session_id, topic, data: data.into() });
        }
    }
}
