//! Counts the pages that V8 maps without the array buffer allocator: for WebAssembly, and for resizable
//! buffers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::v8_util::{Arguments, CallbackResult, Throw, read_integer_argument};
use super::{IsolateState, capacity, execution_monitor, memory};

/// The charge for each mapping, even an empty one, as the kernel limits their number and the host needs
/// some.
const MAPPING_OVERHEAD_BYTES: usize = 64 << 10;

/// Each takes two or three of the kernel's mappings, and the process aborts when it has none left.
const MAX_COUNT_PER_PROCESS: usize = 4096;
/// An isolate may have this many whatever the others hold.
const GUARANTEED_COUNT: usize = 8;

static PROCESS_COUNT: AtomicUsize = AtomicUsize::new(0);

/// One isolate's mappings. `js/core/metering.js` and `js/web/wasm.js` report them.
#[derive(Default)]
pub struct Mappings(Vec<Mapping>);

struct Mapping {
    owner: v8::Weak<v8::Object>,
    /// Its length follows growth, even from within WebAssembly, which V8's own count does not.
    store: Option<v8::SharedRef<v8::BackingStore>>,
    /// The bytes of `store` that V8 already counts.
    counted_bytes: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        PROCESS_COUNT.fetch_sub(1, Relaxed);
    }
}

impl Mappings {
    fn exceeds_process_limit(&mut self) -> bool {
        self.0.retain(|mapping| !mapping.owner.is_empty());
        self.0.len() > GUARANTEED_COUNT && PROCESS_COUNT.load(Relaxed) > MAX_COUNT_PER_PROCESS
    }

    /// Returns the bytes that V8 does not count, and removes the mappings whose owner was collected.
    pub fn measure_bytes(&mut self) -> usize {
        self.0.retain(|mapping| !mapping.owner.is_empty());
        let get_length = |mapping: &Mapping| mapping.store.as_ref().map_or(0, |store| store.byte_length());
        self.0
            .iter()
            .map(|mapping| MAPPING_OVERHEAD_BYTES + get_length(mapping).saturating_sub(mapping.counted_bytes))
            .sum()
    }
}

pub fn get_memory_limit<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    _: &Arguments,
) -> CallbackResult<'s> {
    Ok(Some(v8::Number::new(scope, state.budget.limit() as f64).into()))
}

pub fn charge_mapping<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let owner = arguments.get(0).try_cast::<v8::Object>().map_err(|error| Throw::new("", error))?;
    let buffer = arguments.get(1);
    let plain = buffer.try_cast::<v8::ArrayBuffer>().map(|buffer| buffer.get_backing_store());
    let shared = |_| buffer.try_cast::<v8::SharedArrayBuffer>().map(|buffer| buffer.get_backing_store());
    let mapping = Mapping {
        owner: v8::Weak::new(scope, owner),
        store: plain.or_else(shared).ok(),
        counted_bytes: read_integer_argument(arguments, 2) as usize,
    };
    PROCESS_COUNT.fetch_add(1, Relaxed);
    if let Some(Mappings(mappings)) = scope.get_slot_mut() {
        mappings.push(mapping);
    }
    execution_monitor::with_current(|monitor| monitor.memory_sampler.enable());
    memory::enforce_budget(scope);
    let has_too_many =
        |isolate: &mut v8::Isolate| isolate.get_slot_mut().is_some_and(Mappings::exceeds_process_limit);
    if has_too_many(scope) || capacity::is_address_space_low() {
        memory::collect_and_enforce(scope);
        if capacity::is_address_space_low() {
            execution_monitor::with_current(|monitor| {
                monitor.terminate(Some(memory::create_out_of_memory_error()))
            });
        } else if has_too_many(scope) {
            let message = format!(
                "this process already has {MAX_COUNT_PER_PROCESS} resizable buffers and WebAssembly objects"
            );
            return Err(Throw::new("ENOMEM", message));
        }
    }
    Ok(None)
}
