//! One thread that serves every deadline.
//!
//! Each owner stores its own deadlines. The watchdog stores only the earliest, so setting a later one
//! costs a single load. While any is pending, this thread wakes once per [`TICK_INTERVAL`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Weak};
use std::thread::{self, Thread};

use parking_lot::Mutex;

use super::clock::{self, TICK_INTERVAL};
use super::time::Timestamp;

/// Something that has deadlines.
pub trait Watched: Send + Sync {
    /// Handles the deadlines before `now` without blocking, and returns the time of the next check.
    fn check(&self, now: Timestamp) -> Timestamp;
}

static WATCHED: Mutex<Vec<Weak<dyn Watched>>> = Mutex::new(Vec::new());
static NEXT_CHECK: AtomicU64 = AtomicU64::new(Timestamp::NEVER.0);
static ACTIVE_TIMER_COUNT: AtomicUsize = AtomicUsize::new(0);
static THREAD: LazyLock<Thread> = LazyLock::new(|| {
    let builder = thread::Builder::new().name("isoplug-watchdog".into());
    builder.spawn(run_watchdog).expect("the process can start a thread").thread().clone()
});

/// Includes `watched` in every check until it is dropped.
pub fn watch(watched: Weak<dyn Watched>) {
    LazyLock::force(&THREAD);
    let mut entries = WATCHED.lock();
    if entries.len() == entries.capacity() {
        entries.retain(|watched| watched.strong_count() > 0);
    }
    entries.push(watched);
}

/// Schedules a check at `deadline` or sooner. Store the deadline before calling this.
///
/// It takes no lock and allocates nothing, so a signal handler may call it.
pub fn schedule_check(deadline: Timestamp) {
    if deadline.0 < NEXT_CHECK.load(SeqCst) && deadline.0 < NEXT_CHECK.fetch_min(deadline.0, SeqCst) {
        clock::start_detection();
        THREAD.unpark();
    }
}

/// Keeps the clock ticking for a deadline that no [`Watched`] reports, until it is dropped.
pub(super) struct ActiveTimer(());

impl ActiveTimer {
    pub fn new() -> Self {
        ACTIVE_TIMER_COUNT.fetch_add(1, SeqCst);
        schedule_check(Timestamp::after(TICK_INTERVAL));
        Self(())
    }
}

impl Drop for ActiveTimer {
    fn drop(&mut self) {
        ACTIVE_TIMER_COUNT.fetch_sub(1, SeqCst);
    }
}

fn run_watchdog() {
    loop {
        let has_deadlines = NEXT_CHECK.load(SeqCst) != Timestamp::NEVER.0;
        let now = Timestamp(clock::tick(has_deadlines));
        if !has_deadlines {
            thread::park();
            continue;
        }
        let next_tick = now + TICK_INTERVAL;
        let next = Timestamp(NEXT_CHECK.fetch_min(next_tick.0, SeqCst)).min(next_tick);
        if next > now {
            thread::park_timeout(next.since(now));
        } else {
            check_deadlines(now);
        }
    }
}

fn check_deadlines(now: Timestamp) {
    // Reset first: a deadline that is set during the scan then lowers `NEXT_CHECK` itself.
    NEXT_CHECK.store(Timestamp::NEVER.0, SeqCst);
    let next_tick = now + TICK_INTERVAL;
    if ACTIVE_TIMER_COUNT.load(SeqCst) > 0 {
        NEXT_CHECK.fetch_min(next_tick.0, SeqCst);
    }
    let entries: Vec<_> = WATCHED.lock().iter().filter_map(Weak::upgrade).collect();
    for watched in entries {
        // A check can reach the agent's log subscriber, and every deadline depends on this thread.
        let next = catch_unwind(AssertUnwindSafe(|| watched.check(now))).unwrap_or(next_tick);
        NEXT_CHECK.fetch_min(next.0, SeqCst);
    }
}
