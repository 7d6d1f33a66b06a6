//! Samples an isolate's thread from the watchdog, to learn how it spent the time between two checks.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use crate::util::platform::{ThreadProbe, ThreadUsage};
use crate::util::time::Timestamp;

/// The shortest interval between two samples, each of which reads a file.
pub const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

thread_local! {
    static CURRENT: Cell<*const ThreadMonitor> = const { Cell::new(ptr::null()) };
}

/// Marks a kind of work on the isolate's thread, which alone may enter it.
#[derive(Default)]
pub struct Section {
    entry_count: AtomicU64,
    /// The number of the entry that is running, or zero.
    current_entry: AtomicU64,
}

impl Section {
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_active() {
            return work();
        }
        let entry = self.entry_count.load(Relaxed) + 1;
        self.entry_count.store(entry, Relaxed);
        self.current_entry.store(entry, Relaxed);
        let output = work();
        self.current_entry.store(0, Relaxed);
        output
    }

    pub fn is_active(&self) -> bool {
        self.current_entry.load(Relaxed) != 0
    }
}

pub struct ThreadMonitor {
    /// An entry into JavaScript.
    pub entry: Section,
    /// A call into the host, which may hold the host's locks.
    pub host_call: Section,
    /// A wait for the host's answer or for room in its pipe, which lasts while the host is stopped.
    pub host_wait: Section,
    /// Native code whose allocations the memory budget does not count.
    pub uncounted_work: Section,
    probe: Option<ThreadProbe>,
    last_sample: Mutex<Option<Sample>>,
}

#[derive(Clone, Copy)]
struct Sample {
    time: Timestamp,
    usage: Option<ThreadUsage>,
    entry: u64,
    host_wait: u64,
    uncounted_work: u64,
    uncounted_bytes: usize,
}

/// What happened since the previous sample.
#[derive(Default)]
pub struct Measurement {
    /// Time in which the thread could not run the plugin's code.
    pub lost_time: Duration,
    /// Memory that the running [`ThreadMonitor::uncounted_work`] has touched so far.
    pub uncounted_bytes: usize,
}

impl ThreadMonitor {
    pub fn for_current_thread() -> Self {
        Self {
            entry: Section::default(),
            host_call: Section::default(),
            host_wait: Section::default(),
            uncounted_work: Section::default(),
            probe: ThreadProbe::for_current_thread(),
            last_sample: Mutex::new(None),
        }
    }

    /// Runs `body` with `self` as the monitor that [`run_uncounted`] uses on the calling thread.
    pub fn run_as_current(&self, body: impl FnOnce()) {
        struct ResetOnDrop;
        impl Drop for ResetOnDrop {
            fn drop(&mut self) {
                CURRENT.set(ptr::null());
            }
        }
        let _reset = ResetOnDrop;
        CURRENT.set(self);
        body();
    }

    /// Samples the thread, which must yield by `deadline`. The caller adds the lost time to that
    /// deadline. Waiting for the host is not lost time if the isolate `is_terminating`.
    pub fn measure(&self, now: Timestamp, deadline: Timestamp, is_terminating: bool) -> Measurement {
        let mut last_sample = self.last_sample.lock();
        if now < deadline && last_sample.is_some_and(|last| now.since(last.time) < MIN_SAMPLE_INTERVAL) {
            return Measurement::default();
        }
        let mut sample = Sample {
            time: now,
            entry: self.entry.current_entry.load(Relaxed),
            usage: self.probe.as_ref().and_then(ThreadProbe::read_usage),
            host_wait: self.host_wait.current_entry.load(Relaxed),
            uncounted_work: self.uncounted_work.current_entry.load(Relaxed),
            uncounted_bytes: 0,
        };
        let mut lost_time = Duration::ZERO;
        if let Some(last) = *last_sample {
            let usages = last.usage.zip(sample.usage);
            let is_blocked_by_host =
                !is_terminating && sample.host_wait != 0 && sample.host_wait == last.host_wait;
            if last.entry == sample.entry
                && (is_blocked_by_host || usages.is_some_and(|(_, usage)| usage.is_runnable))
            {
                let cpu_time = usages.map(|(before, after)| after.cpu_time.saturating_sub(before.cpu_time));
                lost_time = now.since(last.time).saturating_sub(cpu_time.unwrap_or_default());
            }
            if sample.uncounted_work != 0
                && sample.uncounted_work == last.uncounted_work
                && let Some((before, after)) = usages
            {
                sample.uncounted_bytes =
                    last.uncounted_bytes + after.faulted_bytes.saturating_sub(before.faulted_bytes);
            }
        }
        *last_sample = Some(sample);
        Measurement { lost_time, uncounted_bytes: sample.uncounted_bytes }
    }
}

/// Runs `work`, which allocates outside the memory budget. On an isolate's thread, the isolate is
/// terminated if those allocations grow far past the budget.
pub fn run_uncounted<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is set only while `run_as_current` borrows the monitor.
    match unsafe { CURRENT.get().as_ref() } {
        Some(monitor) => monitor.uncounted_work.run(work),
        None => work(),
    }
}
