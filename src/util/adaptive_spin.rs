//! Decides whether a thread spins before it sleeps.
//!
//! Waking a sleeping thread costs far more than a small call does, so both sides of a call poll
//! for the next message for a few microseconds first.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::time::Timestamp;

const MAX_MISS_COUNT: u32 = 6;

/// Exponential backoff for spinning. Each consecutive miss doubles the number of waits that skip
/// the spin, so slow calls or a loaded machine disable it. One hit enables it again.
pub struct AdaptiveSpin {
    window: Duration,
    miss_count: AtomicU32,
    skip_count: AtomicU32,
}

impl AdaptiveSpin {
    /// For an isolate that waits for its next call. The window is about the cost of a sleep and wake-up.
    pub fn for_calls() -> Self {
        Self::new(Duration::from_micros(50))
    }

    /// For a caller, whose wait may include the plugin's wake-up, or the copying of a large value.
    pub fn for_replies() -> Self {
        Self::new(Duration::from_micros(500))
    }

    fn new(window: Duration) -> Self {
        Self { window, miss_count: 0.into(), skip_count: 0.into() }
    }

    /// Returns the time until which this wait should spin, or `None` if it should sleep at once.
    pub fn start_spin(&self, now: Timestamp) -> Option<Timestamp> {
        static IS_MULTICORE: LazyLock<bool> =
            LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|n| n.get() > 1));
        match self.skip_count.load(Relaxed) {
            0 => IS_MULTICORE.then(|| now + self.window),
            skip_count => {
                self.skip_count.store(skip_count - 1, Relaxed);
                None
            }
        }
    }

    pub fn record_hit(&self) {
        self.miss_count.store(0, Relaxed);
        self.skip_count.store(0, Relaxed);
    }

    pub fn record_miss(&self) {
        let miss_count = self.miss_count.load(Relaxed);
        self.miss_count.store((miss_count + 1).min(MAX_MISS_COUNT), Relaxed);
        self.skip_count.store((1 << miss_count) - 1, Relaxed);
    }
}
