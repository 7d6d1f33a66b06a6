//! A monotonic clock that does not advance while the process is suspended.
//!
//! No system clock excludes `SIGSTOP`, a frozen cgroup and a paused virtual machine. So while any
//! deadline is pending, the watchdog calls [`tick`] periodically, and the clock advances at most
//! [`MAX_ADVANCE`] past the last tick. A thread that resumes before the watchdog sees no jump either.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// The longest interval between two ticks while a deadline is pending.
pub const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// How much of one suspension still counts: the tick interval, plus scheduling latency.
const MAX_ADVANCE: u64 = (TICK_INTERVAL.as_nanos() * 3 / 2) as u64;
const UNBOUNDED: u64 = u64::MAX;

/// The value that the clock does not pass before the next tick.
static UPPER_BOUND: AtomicU64 = AtomicU64::new(UNBOUNDED);
static SUSPENDED_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

fn read_unbounded() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let suspended = SUSPENDED_NANOSECONDS.load(SeqCst);
    (EPOCH.elapsed().as_nanos() as u64).saturating_sub(suspended)
}

/// Returns the nanoseconds since the first use, without detected suspensions.
pub fn read_nanoseconds() -> u64 {
    // The reverse of the order in which `tick` writes, so a new bound is never used with an old offset.
    let upper_bound = UPPER_BOUND.load(SeqCst);
    read_unbounded().min(upper_bound)
}

/// Starts detecting suspensions. The caller must then wake the watchdog.
pub fn start_detection() {
    let _ = UPPER_BOUND.compare_exchange(UNBOUNDED, read_unbounded() + MAX_ADVANCE, SeqCst, SeqCst);
}

/// Discards the time past the upper bound, and returns the clock's value. Only the watchdog calls
/// this, and it must call it again within [`TICK_INTERVAL`] if `has_deadlines` is set.
pub fn tick(has_deadlines: bool) -> u64 {
    let unbounded = read_unbounded();
    let now = unbounded.min(UPPER_BOUND.load(SeqCst));
    SUSPENDED_NANOSECONDS.fetch_add(unbounded - now, SeqCst);
    UPPER_BOUND.store(if has_deadlines { now + MAX_ADVANCE } else { UNBOUNDED }, SeqCst);
    now
}
