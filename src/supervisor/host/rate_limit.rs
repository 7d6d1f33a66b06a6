//! A fixed-window rate limit.

use std::time::Duration;

use parking_lot::Mutex;

use crate::util::time::Timestamp;

pub struct RateLimit {
    pub max_count_per_second: u32,
    window: Mutex<Window>,
}

struct Window {
    end: Timestamp,
    item_count: u64,
}

impl RateLimit {
    pub fn new(max_count_per_second: u32) -> Self {
        Self { max_count_per_second, window: Mutex::new(Window { end: Timestamp::PAST, item_count: 0 }) }
    }

    /// Returns how many of `item_count` items are admitted at `now`, and whether the others are the first
    /// to exceed the limit in this window.
    pub fn admit_items(&self, item_count: u64, now: Timestamp) -> (u64, bool) {
        let limit = u64::from(self.max_count_per_second);
        let mut window = self.window.lock();
        if now >= window.end {
            *window = Window { end: now + Duration::from_secs(1), item_count: 0 };
        }
        let previous_count = window.item_count;
        window.item_count += item_count;
        let is_first_excess = previous_count <= limit && window.item_count > limit;
        (limit.saturating_sub(previous_count).min(item_count), is_first_excess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excess_is_reported_once_per_window() {
        let (limit, now) = (RateLimit::new(3), Timestamp::now());
        assert_eq!(limit.admit_items(2, now), (2, false));
        assert_eq!(limit.admit_items(2, now), (1, true));
        assert_eq!(limit.admit_items(1, now), (0, false));
        assert_eq!(limit.admit_items(3, now + Duration::from_secs(1)), (3, false));
        assert_eq!(limit.admit_items(1, now + Duration::from_secs(1)), (0, true));
    }
}
