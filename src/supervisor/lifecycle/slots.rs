//! Bounds how many plugins of one engine have an isolate.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::util::error::{Result, error};

/// A plugin keeps its slot across restarts and reloads, so that neither can fail for lack of one.
pub type IsolateSlot = OwnedSemaphorePermit;

pub struct IsolateSlots {
    max_count: usize,
    semaphore: Arc<Semaphore>,
}

impl IsolateSlots {
    pub fn new(max_count: usize) -> Self {
        Self { max_count, semaphore: Arc::new(Semaphore::new(max_count.min(Semaphore::MAX_PERMITS))) }
    }

    pub fn acquire_slot(&self) -> Result<IsolateSlot> {
        self.semaphore.clone().try_acquire_owned().map_err(|_| {
            error!(
                LimitExceeded,
                "the engine already runs its maximum of {} isolates; unload a plugin or raise max_isolates",
                self.max_count
            )
        })
    }
}
