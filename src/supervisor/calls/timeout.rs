//! The time limits of one call.

use std::time::Duration;

use crate::util::time::Timestamp;

#[derive(Clone, Copy)]
pub struct CallTimeout {
    /// How long the plugin may take. Time in its queue, behind its other calls or without a CPU does
    /// not count, so only its isolate can tell whether this has expired.
    pub duration: Duration,
    /// When `duration` expires if the call loses no time.
    pub earliest_expiry: Timestamp,
    /// When the caller stops waiting, whatever the plugin was doing.
    pub caller_deadline: Timestamp,
}

impl CallTimeout {
    /// The call fails at `caller_deadline`, but its code may run for all of `duration`.
    pub fn with_caller_deadline(duration: Duration, caller_deadline: Timestamp) -> Self {
        Self { duration, earliest_expiry: caller_deadline, caller_deadline }
    }
}

/// Gives the plugin the time from now until the deadline, for a caller that has no deadline of its own.
impl From<Timestamp> for CallTimeout {
    fn from(deadline: Timestamp) -> Self {
        Self { duration: deadline.remaining(), earliest_expiry: deadline, caller_deadline: Timestamp::NEVER }
    }
}
