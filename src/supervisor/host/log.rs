//! Writes a plugin's output to `tracing` and to its log file, with its id, without terminal control
//! characters, and at a limited rate. No method blocks.

use std::sync::Arc;

use isoplug_ops::grants::Denial;

use super::rate_limit::RateLimit;
use crate::supervisor::SupervisorConfig;
use crate::supervisor::status::StatusTracker;
use crate::types::events::EventKind;
use crate::types::secrets::Redacted;
use crate::util::error::Error;
use crate::util::limits::Limits;
use crate::util::log::file::LogFile;
use crate::util::log::queue::LogSource;
use crate::util::log::{self, Level};
use crate::util::text::{printable, truncate_with_ellipsis};
use crate::util::time::Timestamp;

/// A longer record is truncated.
const MAX_RECORD_BYTES: usize = 64 << 10;

pub(in crate::supervisor) struct PluginLog {
    status: StatusTracker,
    config: Arc<SupervisorConfig>,
    scope: Arc<str>,
    /// Identifies the plugin in the log queue.
    source_key: u64,
    line_limit: RateLimit,
}

impl PluginLog {
    pub fn new(
        status: StatusTracker,
        config: Arc<SupervisorConfig>,
        scope: Arc<str>,
        source_key: u64,
        limits: &Limits,
    ) -> Self {
        Self { status, config, scope, source_key, line_limit: RateLimit::new(limits.log_lines) }
    }

    /// Writes output of the plugin or of its subprocesses, as far as the rate limit admits it.
    pub fn write_output(&self, level: Level, text: &Redacted<String>) {
        self.write_if_admitted(level, text);
    }

    /// Logs an error of the plugin's lifecycle. Its first line is exempt from the rate limit.
    pub fn write_lifecycle_error(&self, text: &str) {
        self.write_record(Level::Error, text);
    }

    /// Logs `error` and emits it as an event. The rate limit applies only to the log, so that output
    /// cannot suppress the event.
    pub fn report_failure(&self, error: Error) {
        self.write_if_admitted(Level::Warn, &error.to_string());
        self.status.emit_event(EventKind::Failure(error));
    }

    /// Like [`Self::report_failure`], for a denial.
    pub fn report_denial(&self, denial: Redacted<Denial>) {
        self.write_if_admitted(Level::Warn, &denial.to_string());
        self.status.emit_event(EventKind::Denied(denial.into_inner()));
    }

    /// Returns whether `limit` admits one more item. The first excess item of a window is logged.
    pub(super) fn admit_item(&self, limit: &RateLimit) -> bool {
        let (admitted_count, is_first_excess) = limit.admit_items(1, Timestamp::now());
        if is_first_excess {
            self.log_excess(limit);
        }
        admitted_count == 1
    }

    fn write_if_admitted(&self, level: Level, text: &str) {
        if self.admit_item(&self.line_limit) {
            self.write_record(level, text);
        }
    }

    /// Writes the first line of `text`, and as many further lines as the rate limit admits.
    fn write_record(&self, level: Level, text: &str) {
        let text = truncate_with_ellipsis(text, MAX_RECORD_BYTES);
        let text = printable(&text);
        let (extra_line_count, is_first_excess) =
            self.line_limit.admit_items(text.matches('\n').count() as u64, Timestamp::now());
        let end =
            text.match_indices('\n').nth(extra_line_count as usize).map_or(text.len(), |(index, _)| index);
        // Continuation lines are indented, so that a plugin cannot forge a separate record.
        self.enqueue_record(level, text[..end].replace('\n', "\n    "));
        if is_first_excess {
            self.log_excess(&self.line_limit);
        }
    }

    fn log_excess(&self, limit: &RateLimit) {
        let text =
            format!("more than {} lines in a second; the rest are dropped", limit.max_count_per_second);
        self.enqueue_record(Level::Warn, text);
    }

    fn enqueue_record(&self, level: Level, text: String) {
        let plugin_id = self.status.plugin_id();
        let file = LogFile::new(&self.config.home, &self.scope, &plugin_id);
        log::queue::write_plugin_record(LogSource { key: self.source_key, plugin_id, file }, level, text);
    }
}
