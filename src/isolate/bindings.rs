//! The ops through which `js/core` talks to the engine. `js/types/host.d.ts` describes each.
//!
//! They are defined on an object that only `js/core` references, so plugin code cannot reach them.

use std::time::Duration;

use deno_core::JsRuntime;

use super::modules::{linker, ops};
use super::state::EntryPoints;
use super::v8_util::{self, Arguments, CallbackResult, Throw, Value, read_integer_argument};
use super::{IsolateState, execution_monitor, mappings, memory, wasm};
use crate::protocol::host_requests::HostRequest;
use crate::protocol::messages::{FromPlugin, MAX_UI_EVENT_BYTES, Reply, Update, WireError};
use crate::util::error::ErrorKind;
use crate::util::log::Level;
use crate::util::schema::Schema;
use crate::util::thread_monitor;
use crate::util::time::Timestamp;

/// The maximum UTF-16 length of a log line or an error message from the plugin.
const MAX_MESSAGE_LENGTH: usize = 16 << 10;

/// Passes the ops to the snapshot's JavaScript, and returns its entry points. Returns `None` only if the
/// isolate is terminated meanwhile.
pub fn install(runtime: &mut JsRuntime) -> Option<EntryPoints> {
    linker::install_callbacks(runtime.v8_isolate());
    runtime.v8_isolate().set_prepare_stack_trace_callback(format_stack);
    deno_core::scope!(scope, runtime);

    let get_field =
        |object: v8::Local<v8::Object>, name| object.get(scope, v8_util::create_string(scope, name));
    let global = scope.get_current_context().global(scope);
    let engine = get_field(global, "engine")?.cast();
    let host = get_field(engine, "host")?.cast();
    macro_rules! bind {
        ($($name:literal => $op:path,)*) => {$(
            let callback = |scope: &mut v8::PinScope, arguments: Arguments, mut out: v8::ReturnValue| {
                let result = v8_util::run_callback(scope, |scope, state| $op(scope, state, &arguments));
                if let Some(Some(value)) = result {
                    out.set(value);
                }
            };
            let function =
                v8::Function::builder(callback).constructor_behavior(v8::ConstructorBehavior::Throw);
            v8_util::define_property(scope, host, $name, function.build(scope)?.into());
        )*};
    }
    bind! {
        "reply" => send_reply,
        "fail" => send_failure,
        "peek" => peek_promise,
        "progress" => send_progress,
        "register" => register,
        "unregister" => unregister,
        "log" => write_log,
        "uiEvent" => send_ui_event,
        "deliver" => deliver_message,
        "crash" => report_crash,
        "startTimerCallback" => start_timer_callback,
        "checkSchema" => check_schema,
        "clone" => super::cloning::clone_value,
        "memoryLimit" => mappings::get_memory_limit,
        "chargeMapping" => mappings::charge_mapping,
        "importMemories" => wasm::import_memories,
        "resolve" => ops::resolve_specifier,
        "evaluate" => ops::evaluate_module,
        "compileCommonJs" => ops::compile_commonjs,
        "analyze" => super::analysis::run_analysis,
        "builtinExports" => ops::list_builtin_exports,
        "hasBuiltin" => ops::has_builtin,
        "getModulePath" => ops::get_module_path,
        "originalPosition" => ops::find_original_position,
    }

    let function = |name| Some(v8::Global::new(scope, get_field(engine, name)?.cast::<v8::Function>()));
    v8_util::call_function(scope, &function("start")?, &[global.into()])?;
    Some(EntryPoints {
        context: v8::Global::new(scope, scope.get_current_context()),
        dispatch: function("dispatch")?,
        cancel: function("cancel")?,
        format_stack: function("formatStack")?,
        import_module: function("importModule")?,
        initialize_meta: function("initializeMeta")?,
        resident_exports: function("residentExports")?,
        export_values: function("exportValues")?,
    })
}

/// Replaces deno_core's formatter, which panics if the isolate is terminated while it runs.
fn format_stack<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    error: Value<'s>,
    frames: v8::Local<'s, v8::Array>,
) -> Value<'s> {
    v8::tc_scope!(scope, scope);
    IsolateState::from_isolate(scope)
        .and_then(|state| {
            v8_util::call_function(scope, &state.entry_points.format_stack, &[error, frames.into()])
        })
        .unwrap_or_else(|| v8::undefined(scope).into())
}

/// Reads the string `value`, truncated to [`MAX_MESSAGE_LENGTH`].
fn read_message(scope: &v8::PinScope, value: Value) -> String {
    let Ok(text) = value.try_cast::<v8::String>() else { return String::new() };
    let mut units = vec![0; text.length().min(MAX_MESSAGE_LENGTH)];
    text.write_v2(scope, 0, &mut units, v8::WriteFlags::empty());
    String::from_utf16_lossy(&units) + if units.len() < text.length() { "..." } else { "" }
}

/// Reads `values` as optional strings. Fails if together they exceed `limit` bytes.
fn read_bounded_strings<const N: usize>(
    scope: &mut v8::PinScope,
    values: [Value; N],
    limit: usize,
) -> Result<[Option<String>; N], WireError> {
    // A string has at least as many bytes as UTF-16 units, so an oversized one is rejected without a copy.
    let characters = values.iter().filter_map(|value| value.try_cast::<v8::String>().ok());
    if characters.map(|text| text.length()).sum::<usize>() <= limit {
        let texts = values.map(|value| v8_util::read_string(scope, value));
        if texts.iter().flatten().map(String::len).sum::<usize>() <= limit {
            return Ok(texts);
        }
    }
    Err(WireError::result_too_large(limit))
}

fn send_reply<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let limit = read_integer_argument(arguments, 1) as usize;
    let outcome = read_bounded_strings(scope, [arguments.get(2), arguments.get(3)], limit);
    state.settle_call(
        read_integer_argument(arguments, 0),
        outcome.map(|[text, json]| Reply { text, json, ..Reply::default() }),
    );
    Ok(None)
}

fn peek_promise<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let value = v8::Local::new(scope, arguments.get(0));
    let promise = value.try_cast::<v8::Promise>().ok();
    let fulfilled = promise.filter(|promise| promise.state() == v8::PromiseState::Fulfilled);
    Ok(Some(fulfilled.map_or(value, |promise| promise.result(scope))))
}

fn read_error(scope: &v8::PinScope, kind: ErrorKind, text: Value, location: Value) -> WireError {
    let error = WireError {
        kind,
        message: read_message(scope, text),
        location: location.is_string().then(|| read_message(scope, location)),
    };
    if memory::is_allocation_failure(&error.message) {
        execution_monitor::with_current(|monitor| {
            monitor.terminate(Some(memory::create_out_of_memory_error()))
        });
    }
    error
}

fn send_failure<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let kind = serde_json::from_value(read_message(scope, arguments.get(1)).into());
    let error = read_error(scope, kind.unwrap_or(ErrorKind::Threw), arguments.get(2), arguments.get(3));
    state.settle_call(read_integer_argument(arguments, 0), Err(error));
    Ok(None)
}

fn report_crash<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let error = read_error(scope, ErrorKind::Crashed, arguments.get(0), arguments.get(1));
    // The process may exit right after the crash, which would truncate a file that is being written.
    execution_monitor::run_host_call(|| state.sandbox.wait_for_file_operations());
    execution_monitor::with_current(|monitor| monitor.terminate(Some(error)));
    Ok(None)
}

fn start_timer_callback<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let now = Timestamp::now();
    // Without this bound, enough slow timers would keep the thread from its inbox indefinitely.
    let may_start = now < state.callbacks_started_at.get() + state.background_timeout();
    if may_start {
        let delay = Duration::from_millis(read_integer_argument(arguments, 1));
        state.open_calls.borrow_mut().start_timer_callback(read_integer_argument(arguments, 0), delay, now);
        execution_monitor::with_current(execution_monitor::ExecutionMonitor::restart_timeout);
    }
    Ok(Some(v8::Boolean::new(scope, may_start).into()))
}

fn send_progress<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    if let Ok([Some(text)]) = read_bounded_strings(scope, [arguments.get(2)], Update::MAX_BYTES) {
        let update = match v8_util::read_string_argument(scope, arguments, 1)?.as_str() {
            "append" => Update::Append(text),
            "replace" => Update::Replace(text),
            _ => Update::Json(text),
        };
        state.host.receive(FromPlugin::Progress(read_integer_argument(arguments, 0), update));
    }
    Ok(None)
}

fn register<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let limit = state.limits.result;
    let Ok([Some(json)]) = read_bounded_strings(scope, [arguments.get(0)], limit) else {
        return Err(Throw::new("", format!("a registration may hold at most {limit} bytes")));
    };
    let id = state
        .ask(HostRequest::Register(json))
        .into_registration_id()
        .map_err(|message| Throw::new("", message))?;
    Ok(Some(v8::Integer::new_from_unsigned(scope, id).into()))
}

fn send_ui_event<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let Ok([Some(json)]) = read_bounded_strings(scope, [arguments.get(0)], MAX_UI_EVENT_BYTES) else {
        return Err(Throw::new("", format!("a UI event may hold at most {MAX_UI_EVENT_BYTES} bytes")));
    };
    state.host.receive(FromPlugin::UiEvent(json));
    Ok(None)
}

fn deliver_message<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let limit = state.limits.result;
    let Ok([Some(channel), Some(json)]) =
        read_bounded_strings(scope, [arguments.get(0), arguments.get(1)], limit)
    else {
        return Err(Throw::new("", format!("a message may hold at most {limit} bytes")));
    };
    let response = state
        .ask(HostRequest::Deliver { channel, json })
        .into_is_delivered()
        .map_err(|message| Throw::new("", message))?;
    Ok(Some(v8::Boolean::new(scope, response).into()))
}

fn unregister<'s>(
    _: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    state.host.receive(FromPlugin::Unregister(read_integer_argument(arguments, 0) as u32));
    Ok(None)
}

fn write_log<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    if state.sandbox.termination().is_cancelled() {
        return Ok(None);
    }
    let level = match read_integer_argument(arguments, 0) {
        0 => Level::Debug,
        1 => Level::Info,
        2 => Level::Warn,
        _ => Level::Error,
    };
    state.host.receive(FromPlugin::Log(level, read_message(scope, arguments.get(1))));
    Ok(None)
}

/// Compiles and evaluates a plugin's schema under the execution monitor, as validation may not terminate.
fn check_schema<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    /// Compiled schemas are outside the memory budget, so only the most recently compiled are cached.
    const MAX_CACHED_SCHEMA_COUNT: usize = 64;
    /// A compiled schema takes up to about 32 times its source, so this bounds the cache to an eighth of
    /// the memory limit.
    const SOURCE_DIVISOR: usize = 256;
    let create_error = |error: String| Throw::new("", error);
    let Ok([Some(source)]) = read_bounded_strings(scope, [arguments.get(0)], Schema::MAX_BYTES) else {
        return Err(create_error(format!("a schema may hold at most {} bytes", Schema::MAX_BYTES)));
    };
    let mut schemas = state.schemas.borrow_mut();
    let index = match schemas.iter().position(|(cached_source, _)| *cached_source == source) {
        Some(index) => index,
        None => {
            let json =
                crate::util::json::from_str(&source).map_err(|error| create_error(error.to_string()))?;
            let schema = thread_monitor::run_uncounted(|| Schema::compile(&json)).map_err(create_error)?;
            schemas.truncate(MAX_CACHED_SCHEMA_COUNT - 1);
            let mut source_bytes = source.len();
            schemas.retain(|(cached_source, _)| {
                source_bytes += cached_source.len();
                source_bytes <= state.budget.limit() / SOURCE_DIVISOR
            });
            schemas.insert(0, (source, schema));
            0
        }
    };
    let errors = match read_bounded_strings(scope, [arguments.get(1)], state.budget.limit() / 16) {
        Ok([None]) => None,
        Ok([Some(json)]) => match crate::util::json::from_str(&json) {
            Ok(value) => thread_monitor::run_uncounted(|| schemas[index].1.check(&value)).err(),
            Err(error) => Some(error.to_string()),
        },
        Err(_) => Some("the value is too large to check".into()),
    };
    Ok(errors.map(|errors| v8_util::create_string(scope, &errors)))
}
