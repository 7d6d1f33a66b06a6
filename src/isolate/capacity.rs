//! Admission control: an isolate starts only if the process's resource limits allow it.
//!
//! V8 aborts the process when it cannot reserve an isolate's address space, and so does any failed
//! allocation of the host. The check therefore precedes the start, and leaves a reserve for the host.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;

use crate::util::error::{ErrorKind, Result, error};
use crate::util::platform::{Resource, ResourceUsage, read_resource_usage};
use crate::util::time::Timestamp;

const MIB: u64 = 1 << 20;
/// Counting the mappings of a large process takes milliseconds, so a measurement is reused.
const MAX_MEASUREMENT_AGE: Duration = Duration::from_secs(5);
/// How much of a plugin's memory limit is set aside in the address space.
const MAX_RESERVED_HEAP_BYTES: u64 = 512 * MIB;
const MEMORY_RESERVE_BYTES: u64 = 256 * MIB;

/// Each resource, the maximum that is reserved for the host, and a description that names its limit.
const RESOURCES: [(Resource, u64, &str); 5] = [
    (Resource::AddressSpace, MEMORY_RESERVE_BYTES, "address space (ulimit -v)"),
    (Resource::DataSegment, MEMORY_RESERVE_BYTES, "data segment size (ulimit -d)"),
    (Resource::Mappings, 12_288, "memory mappings (vm.max_map_count)"),
    (Resource::Threads, 64, "threads (ulimit -u, or pids.max of its cgroup)"),
    (Resource::Descriptors, 256, "file descriptors (ulimit -n)"),
];

/// An amount of each of [`RESOURCES`].
type ResourceAmounts = [u64; RESOURCES.len()];

/// What an isolate costs this process, as measured on Linux.
#[derive(Clone, Copy)]
pub struct Cost {
    /// Allocated when the isolate starts.
    initial: ResourceAmounts,
    /// May be allocated at any later time.
    growth: ResourceAmounts,
    /// What a worker needs under its own copy of the limits on memory.
    in_worker: ResourceAmounts,
}

impl Cost {
    /// V8 reserves 256 MiB for code and as much for a table, and the allocator 128 MiB for an arena.
    pub fn for_thread(memory_limit: usize) -> Self {
        let heap = (memory_limit as u64).min(MAX_RESERVED_HEAP_BYTES);
        Self { initial: [660 * MIB, 280 * MIB, 24, 2, 0], growth: [heap, heap, 28, 0, 0], in_worker: [0; _] }
    }

    pub fn for_worker(memory_limit: usize) -> Self {
        let heap = (memory_limit as u64).min(MAX_RESERVED_HEAP_BYTES);
        Self {
            initial: [0, 0, 0, 4, 4],
            // A worker's threads start after it has been admitted.
            growth: [0, 0, 0, 4, 0],
            in_worker: [1280 * MIB + heap, 320 * MIB + heap, 0, 0, 0],
        }
    }
}

struct ResourceAccounting {
    usages: [Option<ResourceUsage>; RESOURCES.len()],
    measured_at: Option<Timestamp>,
    /// Whether an isolate has started or ended since the measurement.
    is_outdated: bool,
    /// The initial cost of the isolates that started after the measurement.
    unmeasured: ResourceAmounts,
    /// The growth of all isolates, and the initial cost of those that are still starting.
    reserved: ResourceAmounts,
}

static ACCOUNTING: Mutex<ResourceAccounting> = Mutex::new(ResourceAccounting {
    usages: [None; _],
    measured_at: None,
    is_outdated: false,
    unmeasured: [0; _],
    reserved: [0; _],
});

impl ResourceAccounting {
    fn measure(&mut self) {
        self.usages = RESOURCES.map(|(resource, ..)| read_resource_usage(resource));
        self.measured_at = Some(Timestamp::now());
        self.is_outdated = false;
        self.unmeasured = [0; _];
    }

    /// Returns the description of the first resource of which too little is left for `cost`.
    fn find_shortage(&self, cost: &Cost) -> Option<&'static str> {
        RESOURCES.iter().enumerate().find_map(|(index, &(_, host_reserve, description))| {
            let ResourceUsage { limit, used } = self.usages[index]?;
            let required = cost.initial[index] + cost.growth[index];
            let committed =
                used + self.unmeasured[index] + self.reserved[index] + host_reserve.min(limit / 4);
            (required > 0 && committed + required > limit || cost.in_worker[index] > limit)
                .then_some(description)
        })
    }
}

/// The share of the process's resources that one isolate holds, until this is dropped.
pub struct Permit(Cost);

impl Permit {
    /// Fails with [`ErrorKind::LimitExceeded`] if `cost` does not fit.
    pub fn acquire(cost: Cost) -> Result<Self> {
        let mut accounting = ACCOUNTING.lock();
        // Any host thread can map much memory at once, and a stale measurement would then cause an abort.
        let has_memory_limit = accounting.usages[..2].iter().any(Option::is_some);
        let is_expired =
            accounting.measured_at.is_none_or(|time| Timestamp::now().since(time) > MAX_MEASUREMENT_AGE);
        if has_memory_limit
            || is_expired
            || accounting.is_outdated && accounting.find_shortage(&cost).is_some()
        {
            accounting.measure();
        }
        if let Some(resource) = accounting.find_shortage(&cost) {
            return Err(error!(
                LimitExceeded,
                "another isolate would exceed this process's limit on {resource}; unload a plugin or raise that limit"
            ));
        }
        for (index, reserved) in accounting.reserved.iter_mut().enumerate() {
            *reserved += cost.initial[index] + cost.growth[index];
        }
        Ok(Self(cost))
    }

    /// Records that the initial cost has been taken, so that later measurements include it.
    pub fn mark_started(&mut self) {
        let mut accounting = ACCOUNTING.lock();
        accounting.is_outdated = true;
        for (index, amount) in std::mem::take(&mut self.0.initial).into_iter().enumerate() {
            accounting.reserved[index] -= amount;
            accounting.unmeasured[index] += amount;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut accounting = ACCOUNTING.lock();
        accounting.is_outdated = true;
        for (index, reserved) in accounting.reserved.iter_mut().enumerate() {
            *reserved -= self.0.initial[index] + self.0.growth[index];
        }
    }
}

/// Whether a limit on the address space leaves the host less than half of its reserve.
pub fn is_address_space_low() -> bool {
    let usage = read_resource_usage(Resource::AddressSpace);
    usage.is_some_and(|usage| usage.used + MEMORY_RESERVE_BYTES / 2 > usage.limit)
}

/// The kind of error for a thread or process that the operating system did not start.
pub fn classify_spawn_error(error: &io::Error) -> ErrorKind {
    #[cfg(unix)]
    if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE)) {
        return ErrorKind::LimitExceeded;
    }
    if error.kind() == io::ErrorKind::OutOfMemory { ErrorKind::LimitExceeded } else { ErrorKind::Io }
}
