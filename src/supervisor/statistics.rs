//! Counts a plugin's calls, time and memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use serde::Serialize;

/// A plugin's statistics. The counts and the time are totals over its restarts and reloads.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The number of finished calls to the plugin's hooks, tools, commands and listeners.
    pub calls: u64,
    /// The number of those calls that failed.
    pub errors: u64,
    /// The total time that callers waited for those calls. It is serialized as `timeMs`, in milliseconds.
    #[serde(rename = "timeMs", serialize_with = "serialize_milliseconds")]
    pub time: Duration,
    /// The bytes in use on and off the JavaScript heap, as of the last garbage collection.
    pub memory: usize,
}

fn serialize_milliseconds<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_micros() as f64 / 1000.0)
}

#[derive(Default)]
pub(super) struct Counters {
    call_count: AtomicU64,
    error_count: AtomicU64,
    nanoseconds: AtomicU64,
    memory_bytes: AtomicUsize,
}

impl Counters {
    pub fn record_call(&self, duration: Duration, has_failed: bool) {
        self.call_count.fetch_add(1, Relaxed);
        self.error_count.fetch_add(has_failed.into(), Relaxed);
        self.nanoseconds.fetch_add(duration.as_nanos() as u64, Relaxed);
    }

    pub fn set_memory_bytes(&self, bytes: usize) {
        self.memory_bytes.store(bytes, Relaxed);
    }

    pub fn to_stats(&self) -> Stats {
        Stats {
            calls: self.call_count.load(Relaxed),
            errors: self.error_count.load(Relaxed),
            time: Duration::from_nanos(self.nanoseconds.load(Relaxed)),
            memory: self.memory_bytes.load(Relaxed),
        }
    }
}
