//! Identifies the call for which a long entry into JavaScript is running.
//!
//! Several calls can resume in one microtask checkpoint, each with work that is within its timeout. V8
//! restores the async context for every microtask, and `js/core/calls.js` puts the call's id in it.

use std::ffi::c_void;

use super::{IsolateState, execution_monitor, v8_util};
use crate::protocol::messages::CallId;
use crate::util::time::Timestamp;

/// A V8 interrupt callback. It extends the entry's deadline by the running call's remaining timeout.
pub unsafe extern "C" fn sample_running_call(isolate: v8::UnsafeRawIsolatePtr, _: *mut c_void) {
    // SAFETY: V8 calls this on the isolate's thread while the isolate lives.
    let mut isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(isolate) };
    let deadline = isoplug_ops::catch_panic(|| {
        let state =
            IsolateState::from_isolate(&isolate).filter(|state| state.open_calls.borrow().is_shared())?;
        let id = read_call_id(&mut isolate, &state);
        state.open_calls.borrow_mut().record_sample(id, Timestamp::now())
    });
    execution_monitor::with_current(|monitor| monitor.finish_call_sample(deadline.flatten()));
}

fn read_call_id(isolate: &mut v8::Isolate, state: &IsolateState) -> Option<CallId> {
    v8::scope_with_context!(scope, isolate, &state.entry_points.context);
    let async_context = scope.get_continuation_preserved_embedder_data().try_cast::<v8::Object>().ok()?;
    let key = v8_util::create_string(scope, "callId").try_cast::<v8::Name>().ok()?;
    // An own data property, so that no JavaScript runs.
    async_context.has_own_property(scope, key)?.then_some(())?;
    Some(async_context.get(scope, key.into())?.try_cast::<v8::Number>().ok()?.value() as CallId)
}
