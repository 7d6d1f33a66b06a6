//! One V8 isolate on a thread of its own. Only that thread touches it.

mod analysis;
mod bindings;
mod call_sampler;
pub mod capacity;
mod cloning;
mod event_loop;
pub mod execution_monitor;
mod inbox;
mod inspector;
mod mappings;
mod memory;
mod memory_sampler;
pub mod modules;
mod open_calls;
mod state;
pub mod strings;
pub mod v8_util;
mod wasm;

use std::sync::{Arc, Once};
use std::thread;

use deno_core::{JsRuntime, RuntimeOptions};
use isoplug_ops::Budget;
use tokio::sync::oneshot;

use crate::protocol::host::Host;
use crate::protocol::messages::{BootstrapOptions, ToPlugin, WireError};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::platform;
pub use analysis::AnalysisTask;
use capacity::{Permit, classify_spawn_error};
use event_loop::EventLoop;
use execution_monitor::ExecutionMonitor;
pub use state::IsolateState;

static SNAPSHOT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/snapshot.bin"));

/// V8 limits JavaScript to the first mebibyte of the stack. The rest is for native parsers that it calls.
const STACK_BYTES: usize = 8 << 20;

/// Garbage collection runs on the plugin's thread, so a plugin cannot load other cores with it. Bytecode is
/// never flushed, as a bundle may have no source to recompile it from.
const V8_FLAGS: &str = "--single-threaded-gc --no-flush-bytecode --stack-trace-limit=24";

/// The parameters for creating an isolate.
#[derive(Clone, Copy)]
pub struct IsolateSettings {
    pub memory: usize,
    pub contain_signals: bool,
}

type Assignment = (BootstrapOptions, Arc<dyn Host>, Option<inspector::InspectorReceiver>);

/// A started isolate that has no plugin yet. Dropping it makes its thread exit.
pub struct WarmIsolate {
    assignment: oneshot::Sender<Assignment>,
    ready: oneshot::Receiver<Isolate>,
}

/// The handle of an isolate that runs a plugin.
pub struct Isolate {
    monitor: Arc<ExecutionMonitor>,
    inspector: Option<inspector::InspectorSender>,
}

impl WarmIsolate {
    /// Starts the thread. The first call initialises V8, and all must come from the same thread.
    /// The thread holds `permit` until it exits. A worker has none, as its host has admitted it.
    pub fn spawn(settings: IsolateSettings, permit: Option<Permit>) -> Result<Self> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| {
            v8::V8::set_flags_from_string(V8_FLAGS);
            // Without one, V8 opens `/dev/urandom` three times for each isolate.
            v8::V8::set_entropy_source(|buffer| getrandom::fill(buffer).is_ok());
            JsRuntime::init_platform(None);
        });
        let (assignment, assignment_receiver) = oneshot::channel();
        let (ready_sender, ready) = oneshot::channel();
        thread::Builder::new()
            .name(platform::ISOLATE_THREAD_NAME.into())
            .stack_size(STACK_BYTES)
            .spawn(move || run_isolate_thread(settings, permit, ready_sender, assignment_receiver))
            .map_err(|error| {
                Error::new(
                    classify_spawn_error(&error),
                    format!("cannot start a thread for the plugin: {error}"),
                )
            })?;
        Ok(Self { assignment, ready })
    }

    /// Assigns a plugin to the isolate. Fails if the isolate did not start.
    pub async fn assign(self, options: BootstrapOptions, host: Arc<dyn Host>) -> Result<Isolate> {
        let create_start_error = || error!(Io, "the isolate failed to start");
        let mut isolate = self.ready.await.map_err(|_| create_start_error())?;
        isolate.monitor.set_host(host.clone());
        let (inspector_sender, inspector_receiver) =
            options.dev_options.debugging.map(inspector::create_channel).unzip();
        isolate.inspector = inspector_sender;
        // A crash from now on is reported to `host`, and an earlier one has set `is_terminating`.
        if isolate.monitor.is_terminating()
            || self.assignment.send((options, host, inspector_receiver)).is_err()
        {
            return Err(create_start_error());
        }
        Ok(isolate)
    }
}

impl Isolate {
    pub fn deliver(&self, message: ToPlugin) {
        match (&self.inspector, message) {
            (Some(inspector_sender), ToPlugin::Inspector(session, message)) => {
                inspector_sender.send(&self.monitor, session, message)
            }
            (_, message) => self.monitor.inbox.push(message),
        }
    }

    pub fn terminate(&self) {
        self.monitor.terminate(None);
    }
}

impl Drop for Isolate {
    fn drop(&mut self) {
        self.terminate();
    }
}

/// The main function of an isolate's thread.
fn run_isolate_thread(
    settings: IsolateSettings,
    mut permit: Option<Permit>,
    ready_sender: oneshot::Sender<Isolate>,
    assignment_receiver: oneshot::Receiver<Assignment>,
) {
    // deno_core's timers need a runtime. It has no I/O driver, so it holds no file descriptors.
    let Ok(executor) = tokio::runtime::Builder::new_current_thread().enable_time().build() else {
        return;
    };
    let runtime_guard = executor.enter();
    let budget = Arc::new(Budget::new(settings.memory));
    let mut runtime = JsRuntime::new(RuntimeOptions {
        startup_snapshot: Some(SNAPSHOT),
        extensions: create_native_extensions(),
        skip_op_registration: true,
        create_params: Some(memory::create_params(&budget)),
        ..Default::default()
    });

    if let Some(permit) = &mut permit {
        permit.mark_started();
    }

    let thread = settings
        .contain_signals
        .then(|| platform::contain_signals(STACK_BYTES, execution_monitor::SIGNAL_CALLBACKS))
        .flatten();
    let monitor = ExecutionMonitor::new(runtime.v8_isolate().thread_safe_handle(), thread, settings.memory);
    monitor.run_as_current(|| {
        isoplug_ops::disable_ops_after(monitor.termination.clone());
        let panic_monitor = monitor.clone();
        isoplug_ops::set_panic_handler(move |message| {
            panic_monitor.terminate(Some(WireError::new(
                ErrorKind::Crashed,
                format!("the engine panicked: {message}"),
            )));
        });
        isoplug_ops::catch_panic(|| {
            // Sent before the bindings are installed, so that the engine's thread wakes concurrently.
            let _ = ready_sender.send(Isolate { monitor: monitor.clone(), inspector: None });
            let entry_points = bindings::install(&mut runtime);
            if let Some(((options, host, inspector_receiver), entry_points)) =
                assignment_receiver.blocking_recv().ok().zip(entry_points)
            {
                let mut event_loop =
                    EventLoop::new(&mut runtime, entry_points, options, host, &monitor, budget);
                if let Some(inspector_receiver) = inspector_receiver {
                    event_loop.enable_inspector(inspector_receiver);
                }
                executor.block_on(event_loop.run());
            }
        });
        monitor.mark_js_finished();
        // A weak handle that is dropped with its isolate stays registered, and V8's last collection would
        // call its callback.
        runtime.v8_isolate().remove_slot::<mappings::Mappings>();
        isoplug_ops::catch_panic(|| drop(runtime));
    });
    drop(runtime_guard);
    executor.shutdown_background();
    drop(permit);
    monitor.report_exit(false);
    memory::schedule_malloc_trim();
}

/// Creates the extensions without their JavaScript, which is in the snapshot or loads lazily.
fn create_native_extensions() -> Vec<deno_core::Extension> {
    let mut extensions = isoplug_ops::create_extensions();
    for extension in &mut extensions {
        extension.esm_files = Default::default();
        extension.lazy_loaded_esm_files = Default::default();
    }
    extensions
}
