//! Enforces an isolate's memory budget.
//!
//! V8's own limit covers only the heap. Array buffers are reserved here before they are allocated, and
//! other off-heap memory is summed after each collection and at each sample.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use isoplug_ops::Budget;

use super::IsolateState;
use super::execution_monitor::{self, ExecutionMonitor, FatalReason};
use super::mappings::Mappings;
use crate::protocol::messages::{FromPlugin, WireError};
use crate::util::error::ErrorKind;
use crate::util::time::Timestamp;
use crate::util::{executor, platform};

/// Nearly all start-up allocations survive, so a collection during start-up is wasted. V8 maps these pages
/// on demand, shrinks an idle plugin's nursery, and sizes the young generation at three times this.
const INITIAL_NURSERY_BYTES: usize = 4 << 20;

/// What V8 and the allocator keep for each array buffer besides its bytes.
const BUFFER_OVERHEAD_BYTES: usize = 256;

thread_local! {
    /// Whether the last array buffer allocation failed. V8 collects and retries before it throws.
    static HAS_ALLOCATION_FAILED: Cell<bool> = const { Cell::new(false) };
    /// The size of the heap that the budget was last given.
    static MEASURED_HEAP_BYTES: Cell<usize> = const { Cell::new(0) };
    static IS_ENFORCING: Cell<bool> = const { Cell::new(false) };
}

pub fn create_params(budget: &Arc<Budget>) -> v8::CreateParams {
    static ALLOCATOR: v8::RustAllocatorVtable<Budget> = v8::RustAllocatorVtable {
        allocate: allocate::<true>,
        allocate_uninitialized: allocate::<false>,
        free,
        drop: drop_budget,
    };
    // SAFETY: the pointer owns one reference, which `drop_budget` gives back.
    let allocator = unsafe { v8::new_rust_allocator(Arc::into_raw(budget.clone()), &ALLOCATOR) };
    v8::CreateParams::default()
        .heap_limits(0, budget.limit())
        .set_initial_young_generation_size_in_bytes(3 * INITIAL_NURSERY_BYTES)
        .array_buffer_allocator(allocator)
}

pub fn install_callbacks(isolate: &mut v8::Isolate) {
    isolate.set_slot(Mappings::default());
    isolate.add_near_heap_limit_callback(on_near_heap_limit, ptr::null_mut());
    isolate.set_oom_error_handler(on_out_of_memory);
    isolate.add_gc_epilogue_callback(on_gc_epilogue, ptr::null_mut(), v8::GCType::kGCTypeAll);
}

/// Measures the isolate's memory, reports it to the host, and returns whether it is within the budget.
pub fn measure_and_report(isolate: &mut v8::Isolate) -> bool {
    let Some(state) = IsolateState::from_isolate(isolate) else { return true };
    MEASURED_HEAP_BYTES.set(isolate.get_heap_statistics().used_heap_size());
    state.budget.set_heap_bytes(MEASURED_HEAP_BYTES.get());
    let total_bytes = compute_used_bytes(isolate, &state);
    state.host.receive(FromPlugin::Memory(total_bytes));
    if total_bytes > state.budget.limit() / 4 {
        // Above a quarter of the limit, a hash table can double past the limit and fill up without another
        // collection.
        execution_monitor::with_current(|monitor| monitor.memory_sampler.enable());
    }
    total_bytes <= state.budget.limit()
}

/// Returns the plugin's memory usage, with the heap size of the last measurement.
fn compute_used_bytes(isolate: &mut v8::Isolate, state: &IsolateState) -> usize {
    state.budget.compute_used_bytes(read_external_bytes(isolate))
        + isolate.get_slot_mut().map_or(0, Mappings::measure_bytes)
}

/// Unlike V8's heap statistics, this includes WebAssembly code and new memories.
fn read_external_bytes(isolate: &mut v8::Isolate) -> usize {
    isolate.adjust_amount_of_external_allocated_memory(0).try_into().unwrap_or(0)
}

/// Terminates the isolate if it exceeds its budget after a full collection.
pub fn enforce_budget(isolate: &mut v8::Isolate) {
    let Some(state) = IsolateState::from_isolate(isolate) else { return };
    let limit = state.budget.limit();
    // The current heap size includes garbage, so it needs a margin of 50% to avoid constant collections.
    let is_over = compute_used_bytes(isolate, &state) > limit
        || isolate.get_heap_statistics().used_heap_size() / 3 > limit / 2;
    if is_over {
        collect_and_enforce(isolate);
    }
}

/// Measures the heap between iterations of the event loop. V8 allocates one large string or array
/// whatever its limit is, and a plugin that then stays idle causes no collection that would show it.
pub struct HeapCheck {
    checked_at: Timestamp,
    /// The lowest usage since the last collection that this forced.
    baseline_bytes: usize,
}

impl HeapCheck {
    /// Filling much memory takes longer than this, and a burst of quick calls is not slowed.
    const MIN_INTERVAL: Duration = Duration::from_millis(1);
    /// The index of V8's `new_space`, which is mostly garbage and has a size limit of its own.
    const NURSERY_INDEX: usize = 1;

    pub fn new() -> Self {
        Self { checked_at: Timestamp::PAST, baseline_bytes: 0 }
    }

    pub fn run_if_due(&mut self, isolate: &mut v8::Isolate, now: Timestamp) {
        if now.since(self.checked_at) < Self::MIN_INTERVAL {
            return;
        }
        self.checked_at = now;
        let Some(state) = IsolateState::from_isolate(isolate) else { return };
        let (limit, used_bytes) = (state.budget.limit(), Self::measure_usage(isolate, &state));
        self.baseline_bytes = self.baseline_bytes.min(used_bytes);
        // The margin keeps a plugin that is just below its limit from collecting at every iteration.
        if used_bytes > limit && used_bytes - self.baseline_bytes > limit / 16 {
            collect_and_enforce(isolate);
            self.baseline_bytes = Self::measure_usage(isolate, &state);
        }
    }

    fn measure_usage(isolate: &mut v8::Isolate, state: &IsolateState) -> usize {
        let nursery = isolate.get_heap_space_statistics(Self::NURSERY_INDEX);
        let nursery_bytes = nursery.map_or(0, |nursery| nursery.space_used_size());
        let heap_bytes = isolate.get_heap_statistics().used_heap_size().saturating_sub(nursery_bytes);
        (compute_used_bytes(isolate, state) + heap_bytes).saturating_sub(MEASURED_HEAP_BYTES.get())
    }
}

pub fn collect_and_enforce(isolate: &mut v8::Isolate) {
    if execution_monitor::with_current(ExecutionMonitor::is_terminating) != Some(false) {
        return;
    }
    let was_enforcing = IS_ENFORCING.replace(true);
    isolate.low_memory_notification();
    IS_ENFORCING.set(was_enforcing);
    if !measure_and_report(isolate) {
        execution_monitor::with_current(|monitor| monitor.terminate(Some(create_out_of_memory_error())));
    }
}

/// Schedules returning the memory of terminated isolates to the system. The delay lets the next isolate
/// reuse the pages, and one pass serves any number of isolates.
pub fn schedule_malloc_trim() {
    static IS_SCHEDULED: AtomicBool = AtomicBool::new(false);
    if !IS_SCHEDULED.swap(true, Relaxed) {
        executor::get_handle().spawn(async {
            tokio::time::sleep(Duration::from_millis(250)).await;
            IS_SCHEDULED.store(false, Relaxed);
            platform::trim_allocator();
        });
    }
}

/// Whether the error with `message` was caused by an array buffer that exceeded the budget.
pub fn is_allocation_failure(message: &str) -> bool {
    HAS_ALLOCATION_FAILED.take() && message.contains("allocation failed")
}

pub fn create_out_of_memory_error() -> WireError {
    WireError::new(ErrorKind::OutOfMemory, "the plugin ran out of memory")
}

fn create_layout(length: usize) -> Option<Layout> {
    Layout::from_size_align(length.max(1), 16).ok()
}

fn reserve_buffer(budget: &Budget, length: usize) -> bool {
    if !budget.reserve(BUFFER_OVERHEAD_BYTES) {
        return false;
    }
    let is_reserved = budget.reserve_buffer(length);
    if !is_reserved {
        budget.release(BUFFER_OVERHEAD_BYTES);
    }
    is_reserved
}

fn release_buffer(budget: &Budget, length: usize) {
    budget.release_buffer(length);
    budget.release(BUFFER_OVERHEAD_BYTES);
}

unsafe extern "C" fn allocate<const ZEROED: bool>(budget: &Budget, length: usize) -> *mut c_void {
    let mut data = ptr::null_mut();
    if let Some(layout) = create_layout(length).filter(|_| reserve_buffer(budget, length)) {
        // SAFETY: the layout is never empty.
        data = unsafe { if ZEROED { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        if data.is_null() {
            release_buffer(budget, length);
        }
    }
    HAS_ALLOCATION_FAILED.set(data.is_null());
    data.cast()
}

unsafe extern "C" fn free(budget: &Budget, data: *mut c_void, length: usize) {
    if let Some(layout) = create_layout(length).filter(|_| !data.is_null()) {
        // SAFETY: V8 passes back what `allocate` returned, with the length that it asked for.
        unsafe { alloc::dealloc(data.cast(), layout) };
        release_buffer(budget, length);
    }
}

unsafe extern "C" fn drop_budget(budget: *const Budget) {
    // SAFETY: this is the reference that `create_params` handed over.
    drop(unsafe { Arc::from_raw(budget) });
}

/// Terminates the isolate, and raises the heap limit so that V8 can reach an interrupt check. A full `Map`
/// doubles in one allocation beside its old table, and with a lower limit that would be a fatal error.
unsafe extern "C" fn on_near_heap_limit(_: *mut c_void, _current: usize, initial: usize) -> usize {
    // V8 also calls this before an array buffer allocation fails, which only throws. If the heap is full as
    // well, the measurement after the collection detects that.
    if !HAS_ALLOCATION_FAILED.get() {
        execution_monitor::with_current(|monitor| monitor.terminate(Some(create_out_of_memory_error())));
    }
    initial.saturating_mul(3).saturating_add(32 << 20)
}

/// V8 aborts the process if this returns.
unsafe extern "C" fn on_out_of_memory(_location: *const c_char, _details: &v8::OomDetails) {
    execution_monitor::park_current_thread(FatalReason::OutOfMemory);
}

unsafe extern "C" fn on_gc_epilogue(
    isolate: v8::UnsafeRawIsolatePtr,
    _: v8::GCType,
    _: v8::GCCallbackFlags,
    _: *mut c_void,
) {
    // SAFETY: V8 calls this on the isolate's thread while the isolate lives.
    let mut isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(isolate) };
    if isoplug_ops::catch_panic(|| measure_and_report(&mut isolate)) == Some(false)
        && !IS_ENFORCING.replace(true)
    {
        // The measurement may include garbage, and this callback cannot start a collection.
        isolate.thread_safe_handle().request_interrupt(enforce_on_interrupt, ptr::null_mut());
    }
}

/// A V8 interrupt callback that enforces the budget.
pub unsafe extern "C" fn enforce_on_interrupt(isolate: v8::UnsafeRawIsolatePtr, _: *mut c_void) {
    // SAFETY: V8 calls this on the isolate's thread while the isolate lives.
    let mut isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(isolate) };
    isoplug_ops::catch_panic(|| enforce_budget(&mut isolate));
    IS_ENFORCING.set(false);
    execution_monitor::with_current(|monitor| monitor.memory_sampler.finish_sample());
}
