//! Runs isolates on threads of this process.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::isolate::capacity::{Cost, Permit};
use crate::isolate::{Isolate, IsolateSettings, WarmIsolate};
use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::{BootstrapOptions, ToPlugin};
use crate::util::error::Result;

/// Starts isolate threads, and can keep one ready for the next plugin.
pub struct Threads {
    contain_signals: bool,
    /// The memory limit of the warm isolate to keep, or `None` to keep none.
    warm_memory_limit: Option<usize>,
    /// A started isolate without a plugin, and its memory limit in bytes.
    warm_isolate: Mutex<Option<(WarmIsolate, usize)>>,
}

impl Threads {
    pub fn new(contain_signals: bool, warm_memory_limit: Option<usize>) -> Self {
        Self { contain_signals, warm_memory_limit, warm_isolate: Mutex::new(None) }
    }

    pub async fn start(&self, options: BootstrapOptions, host: Arc<dyn Host>) -> Result<Isolate> {
        let memory = options.limits.memory;
        let ready = self.warm_isolate.lock().take_if(|(_, limit)| *limit == memory);
        ready
            .map_or_else(|| self.spawn_isolate(memory), |(warm_isolate, _)| Ok(warm_isolate))?
            .assign(options, host)
            .await
    }

    /// Starts a warm isolate with a limit of `memory` bytes, unless one exists. Call this on the engine thread.
    pub fn start_warm_isolate(&self, memory: usize) {
        let mut warm_isolate = self.warm_isolate.lock();
        if warm_isolate.is_none() {
            *warm_isolate = self.spawn_isolate(memory).ok().map(|warm_isolate| (warm_isolate, memory));
        }
    }

    /// Drops a warm isolate with another limit than `warm_memory_limit`, and starts one with that limit.
    /// Call this on the engine thread.
    pub fn refill_warm_isolate(&self) {
        self.warm_isolate.lock().take_if(|(_, limit)| self.warm_memory_limit != Some(*limit));
        if let Some(memory) = self.warm_memory_limit {
            self.start_warm_isolate(memory);
        }
    }

    fn spawn_isolate(&self, memory: usize) -> Result<WarmIsolate> {
        let permit = Permit::acquire(Cost::for_thread(memory))?;
        WarmIsolate::spawn(IsolateSettings { memory, contain_signals: self.contain_signals }, Some(permit))
    }
}

impl Runner for Isolate {
    fn send(&self, message: ToPlugin) {
        self.deliver(message);
    }

    fn stop(&self) {
        self.terminate();
    }

    fn measures_calls(&self) -> bool {
        true
    }
}
