//! One memory limit for a plugin's V8 heap and its off-heap allocations.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{OpError, OpResult};

/// The memory limit of one plugin, and its current usage.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    heap_bytes: AtomicUsize,
    reserved_bytes: AtomicUsize,
    /// The part of `reserved_bytes` that array buffers use.
    buffer_bytes: AtomicUsize,
}

impl Budget {
    /// Creates an empty budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, heap_bytes: 0.into(), reserved_bytes: 0.into(), buffer_bytes: 0.into() }
    }

    /// The size of the budget in bytes.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Records that V8's heap uses `bytes`, which reduces what can be reserved.
    pub fn set_heap_bytes(&self, bytes: usize) {
        self.heap_bytes.store(bytes, Relaxed);
    }

    /// Returns the bytes in use, where `external_bytes` is V8's count of its off-heap memory.
    pub fn compute_used_bytes(&self, external_bytes: usize) -> usize {
        // `external_bytes` includes the array buffers, which are already reserved.
        let unreserved_bytes = external_bytes.saturating_sub(self.buffer_bytes.load(Relaxed));
        self.heap_bytes.load(Relaxed) + self.reserved_bytes.load(Relaxed) + unreserved_bytes
    }

    /// Reserves `bytes` of off-heap memory. Returns false if that would exceed the limit.
    #[must_use]
    pub fn reserve(&self, bytes: usize) -> bool {
        let available_bytes = self.limit.saturating_sub(self.heap_bytes.load(Relaxed));
        let add = |reserved_bytes: usize| {
            reserved_bytes.checked_add(bytes).filter(|&total| total <= available_bytes)
        };
        self.reserved_bytes.try_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Reserves `bytes` until the result is dropped, or fails with `ENOMEM`. Any thread may call this.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> OpResult<Reservation> {
        Reservation::new(self, bytes).ok_or_else(|| {
            let limit = self.limit >> 20;
            OpError::new("ENOMEM", format!("{bytes} more bytes do not fit the plugin's limit of {limit} MiB"))
        })
    }

    /// Releases `bytes` that [`Budget::reserve`] reserved.
    pub fn release(&self, bytes: usize) {
        self.reserved_bytes.fetch_sub(bytes, Relaxed);
    }

    /// As [`Budget::reserve`], for an array buffer that V8 allocates.
    #[must_use]
    pub fn reserve_buffer(&self, bytes: usize) -> bool {
        let is_reserved = self.reserve(bytes);
        if is_reserved {
            self.buffer_bytes.fetch_add(bytes, Relaxed);
        }
        is_reserved
    }

    /// Releases `bytes` that [`Budget::reserve_buffer`] reserved.
    pub fn release_buffer(&self, bytes: usize) {
        self.buffer_bytes.fetch_sub(bytes, Relaxed);
        self.release(bytes);
    }
}

/// A part of a [`Budget`], which is released on drop.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub(crate) fn new(budget: &Arc<Budget>, bytes: usize) -> Option<Self> {
        budget.reserve(bytes).then(|| Self { budget: budget.clone(), bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}
