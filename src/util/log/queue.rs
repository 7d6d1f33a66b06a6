//! Delivers log records to the log files and to `tracing`, each from a bounded queue with a thread
//! of its own. A slow disk or subscriber blocks only that thread.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Level;
use super::file::LogFile;
use crate::util::executor;
use crate::util::time::Timestamp;

/// Bytes that one plugin may have in a queue: a full second of output at the default rate limit.
const MAX_PLUGIN_BYTES: usize = 20 << 20;
/// Once a queue holds this many bytes, each plugin is limited to `RESERVED_PLUGIN_BYTES`.
const MAX_TOTAL_BYTES: usize = 64 << 20;
const RESERVED_PLUGIN_BYTES: usize = 64 << 10;
/// What a record costs in addition to its text.
const RECORD_OVERHEAD_BYTES: usize = 256;

/// How long the engine's own flushes wait for a writer that makes no progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

static FILE_QUEUE: LogQueue = LogQueue::new("isoplug-logfile", write_to_file);
static TRACING_QUEUE: LogQueue = LogQueue::new("isoplug-tracing", write_to_tracing);

/// The plugin that wrote a record.
#[derive(Clone)]
pub struct LogSource {
    /// Distinguishes plugins that have the same id in different scopes.
    pub key: u64,
    pub plugin_id: Arc<str>,
    pub file: LogFile,
}

struct Record {
    /// `None` for the engine's own diagnostics.
    source: Option<LogSource>,
    time: DateTime<Utc>,
    level: Level,
    text: String,
}

impl Record {
    fn source_key(&self) -> Option<u64> {
        self.source.as_ref().map(|source| source.key)
    }

    fn byte_count(&self) -> usize {
        self.text.len() + RECORD_OVERHEAD_BYTES
    }
}

/// Queues a plugin's `text`, which is already redacted and printable.
pub fn write_plugin_record(source: LogSource, level: Level, text: String) {
    let record = Arc::new(Record { source: Some(source), time: Utc::now(), level, text });
    FILE_QUEUE.push(record.clone());
    TRACING_QUEUE.push(record);
}

/// Queues a diagnostic of the engine's for `tracing`. Unlike a `tracing` macro, it never blocks.
pub fn log_warning(text: String) {
    TRACING_QUEUE.push(Arc::new(Record { source: None, time: Utc::now(), level: Level::Warn, text }));
}

/// As [`log_warning`], at the debug level.
pub fn log_debug(text: String) {
    TRACING_QUEUE.push(Arc::new(Record { source: None, time: Utc::now(), level: Level::Debug, text }));
}

/// Blocks until the output that plugins have logged so far is in their log files and has been
/// passed to the `tracing` subscriber.
///
/// Returns `false` if the disk or the subscriber accepts no record for `stall_timeout`.
/// [`Engine::shutdown`](crate::Engine::shutdown) does the same, within the clean-up time.
pub fn flush_logs(stall_timeout: Duration) -> bool {
    flush_queues(stall_timeout, Timestamp::NEVER)
}

/// As [`flush_logs`], for at most `timeout` in total.
pub async fn flush_within(timeout: Duration) {
    let deadline = Timestamp::after(timeout);
    let _ = executor::run_blocking(move || Ok(flush_queues(STALL_TIMEOUT, deadline))).await;
}

/// Blocks briefly, until the queued records are in their files.
pub fn flush_files() {
    FILE_QUEUE.flush(STALL_TIMEOUT, Timestamp::NEVER);
}

fn flush_queues(stall_timeout: Duration, deadline: Timestamp) -> bool {
    let are_files_flushed = FILE_QUEUE.flush(stall_timeout, deadline);
    TRACING_QUEUE.flush(stall_timeout, deadline) && are_files_flushed
}

fn write_to_file(record: &Record) {
    if let Some(source) = &record.source
        && let Err(error) = source.file.append(record.time, record.level, &record.text)
    {
        log_debug(format!("cannot write {}: {error}", source.file.path().display()));
    }
}

fn write_to_tracing(Record { source, level, text, .. }: &Record) {
    match (source.as_ref().map(|source| &*source.plugin_id), level) {
        (Some(plugin), Level::Debug) => tracing::debug!(target: "isoplug::plugin", plugin, "{text}"),
        (Some(plugin), Level::Info) => tracing::info!(target: "isoplug::plugin", plugin, "{text}"),
        (Some(plugin), Level::Warn) => tracing::warn!(target: "isoplug::plugin", plugin, "{text}"),
        (Some(plugin), Level::Error) => tracing::error!(target: "isoplug::plugin", plugin, "{text}"),
        (None, Level::Debug | Level::Info) => tracing::debug!(target: "isoplug", "{text}"),
        (None, Level::Warn | Level::Error) => tracing::warn!(target: "isoplug", "{text}"),
    }
}

struct LogQueue {
    thread_name: &'static str,
    write: fn(&Record),
    state: Mutex<QueueState>,
    record_queued: Condvar,
    record_written: Condvar,
}

struct QueueState {
    records: VecDeque<Arc<Record>>,
    /// By source key, for each source that has unwritten records.
    backlogs: BTreeMap<Option<u64>, Backlog>,
    total_bytes: usize,
    queued_count: u64,
    written_count: u64,
    has_thread: bool,
}

#[derive(Default)]
struct Backlog {
    bytes: usize,
    dropped_count: u64,
}

impl LogQueue {
    const fn new(thread_name: &'static str, write: fn(&Record)) -> Self {
        let state = Mutex::new(QueueState::new());
        Self { thread_name, write, state, record_queued: Condvar::new(), record_written: Condvar::new() }
    }

    fn push(&'static self, record: Arc<Record>) {
        let mut state = self.state.lock();
        state.push(record);
        if !state.has_thread {
            // If the process is out of threads, the next record tries again.
            let thread = std::thread::Builder::new().name(self.thread_name.into());
            state.has_thread = thread.spawn(|| self.write_records()).is_ok();
        }
        drop(state);
        self.record_queued.notify_one();
    }

    fn write_records(&self) {
        // A subscriber that panics loses one record.
        let write = |record: &Record| drop(catch_unwind(AssertUnwindSafe(|| (self.write)(record))));
        let mut state = self.state.lock();
        loop {
            let Some(record) = state.records.pop_front() else {
                state.records.shrink_to(64);
                self.record_queued.wait(&mut state);
                continue;
            };
            MutexGuard::unlocked(&mut state, || write(&record));
            if let dropped_count @ 1.. = state.release(&record) {
                let text =
                    format!("{dropped_count} log records were dropped, as the log's reader is too slow");
                let notice =
                    Record { source: record.source.clone(), time: Utc::now(), level: Level::Warn, text };
                MutexGuard::unlocked(&mut state, || write(&notice));
            }
            state.written_count += 1;
            self.record_written.notify_all();
        }
    }

    fn flush(&self, stall_timeout: Duration, deadline: Timestamp) -> bool {
        let mut state = self.state.lock();
        let target_count = state.queued_count;
        while state.written_count < target_count {
            let timeout = stall_timeout.min(deadline.remaining());
            if timeout.is_zero() || self.record_written.wait_for(&mut state, timeout).timed_out() {
                break;
            }
        }
        state.written_count >= target_count
    }
}

impl QueueState {
    const fn new() -> Self {
        Self {
            records: VecDeque::new(),
            backlogs: BTreeMap::new(),
            total_bytes: 0,
            queued_count: 0,
            written_count: 0,
            has_thread: false,
        }
    }

    /// A source past its limit loses every record until its backlog is written, so that its log has one gap.
    fn push(&mut self, record: Arc<Record>) {
        let limit = if self.total_bytes < MAX_TOTAL_BYTES { MAX_PLUGIN_BYTES } else { RESERVED_PLUGIN_BYTES };
        let backlog = self.backlogs.entry(record.source_key()).or_default();
        if backlog.bytes >= limit || backlog.dropped_count > 0 {
            backlog.dropped_count += 1;
            return;
        }
        backlog.bytes += record.byte_count();
        self.total_bytes += record.byte_count();
        self.queued_count += 1;
        self.records.push_back(record);
    }

    /// Frees the bytes of a written `record`. If it was its source's last, returns how many were dropped after it.
    fn release(&mut self, record: &Record) -> u64 {
        self.total_bytes -= record.byte_count();
        let backlog = self.backlogs.entry(record.source_key()).or_default();
        backlog.bytes -= record.byte_count();
        if backlog.bytes > 0 {
            return 0;
        }
        self.backlogs.remove(&record.source_key()).map_or(0, |backlog| backlog.dropped_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_record(key: u64, text_length: usize) -> Arc<Record> {
        let source = LogSource { key, plugin_id: "p".into(), file: LogFile::new("home".as_ref(), "s", "p") };
        Arc::new(Record {
            source: Some(source),
            time: Utc::now(),
            level: Level::Info,
            text: "x".repeat(text_length),
        })
    }

    #[test]
    fn overflow_drops_and_counts_only_the_flooding_sources_records() {
        let mut state = QueueState::new();
        for key in 0..8 {
            let record = create_record(key, 1 << 20);
            (0..100).for_each(|_| state.push(record.clone()));
        }
        assert!(state.total_bytes < MAX_TOTAL_BYTES + (6 << 20));
        state.push(create_record(8, 10));
        assert_eq!(state.records.back().unwrap().source_key(), Some(8));

        let mut dropped_count = 0;
        while let Some(record) = state.records.pop_front() {
            dropped_count += state.release(&record);
        }
        assert_eq!(dropped_count + state.queued_count, 801);
        assert!(state.total_bytes == 0 && state.backlogs.is_empty());
    }
}
