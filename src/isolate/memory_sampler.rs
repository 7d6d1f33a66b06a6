//! Periodically interrupts running code to measure memory that grows without a garbage collection.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::memory;
use crate::util::time::Timestamp;
use crate::util::watchdog;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// It is disabled until the plugin has such memory or a large heap, and idle while no JavaScript runs.
pub struct MemorySampler {
    is_enabled: AtomicBool,
    next_sample_at: AtomicU64,
    /// Prevents duplicate interrupt requests while V8 cannot serve them.
    is_requested: AtomicBool,
}

impl Default for MemorySampler {
    fn default() -> Self {
        Self {
            is_enabled: false.into(),
            next_sample_at: Timestamp::NEVER.0.into(),
            is_requested: false.into(),
        }
    }
}

impl MemorySampler {
    pub fn enable(&self) {
        self.is_enabled.store(true, SeqCst);
        self.resume();
    }

    /// Schedules the next sample. Call this after the entry's deadline is set.
    pub fn resume(&self) {
        if self.is_enabled.load(SeqCst) && self.next_sample_at.load(SeqCst) == Timestamp::NEVER.0 {
            let next_sample_at = Timestamp::after(SAMPLE_INTERVAL);
            self.next_sample_at.store(next_sample_at.0, SeqCst);
            watchdog::schedule_check(next_sample_at);
        }
    }

    /// Requests a sample if one is due, and returns the time of the next.
    pub fn check(
        &self,
        now: Timestamp,
        isolate: &v8::IsolateHandle,
        is_running: impl Fn() -> bool,
    ) -> Timestamp {
        if self.next_sample_at.load(SeqCst) <= now.0 {
            if !self.is_requested.swap(true, SeqCst) {
                isolate.request_interrupt(memory::enforce_on_interrupt, std::ptr::null_mut());
            }
            // `NEVER` is stored first, so an entry that starts now is either seen by `is_running` or calls
            // `resume`.
            self.next_sample_at.store(Timestamp::NEVER.0, SeqCst);
            if is_running() {
                self.next_sample_at.store((now + SAMPLE_INTERVAL).0, SeqCst);
            }
        }
        Timestamp(self.next_sample_at.load(SeqCst))
    }

    pub fn finish_sample(&self) {
        self.is_requested.store(false, SeqCst);
    }
}
