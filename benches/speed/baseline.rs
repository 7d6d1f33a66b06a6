//! The baseline: bare V8 on a thread with no CPU affinity.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Thread};

use anyhow::Result;
use tokio::sync::oneshot;

use crate::Metrics;
use crate::timing::{ACTIVATION_INTERVAL, IDLE_INTERVAL, Timings, pause};

/// The work of `peers/plugins/header`, on JSON.
const HOOK: &str = "(input, output) => {
  input = JSON.parse(input);
  output = JSON.parse(output);
  output.headers['x-task'] = input.taskId;
  return JSON.stringify(output);
}";
const ARGUMENTS: [&str; 2] =
    [r#"{"taskId":"t1","workspace":"/w"}"#, r#"{"headers":{"accept":"application/json"}}"#];

#[tokio::main]
pub async fn measure_all() -> Result<Metrics> {
    deno_core::JsRuntime::init_platform(None);
    let mut timings = Timings::default();

    static CALLS: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    let empty_server = thread::spawn(|| serve(&CALLS[0], || ()));
    let plugin = thread::spawn(|| run_in_new_isolate(|scope| serve_hook(scope, &CALLS[1])));
    let servers = [("wake_us", empty_server), ("hook_after_idle_us", plugin)];
    for ((key, server), is_called) in servers.iter().zip(&CALLS) {
        (0..10_000).for_each(|_| call_server(server.thread(), is_called));
        let work = async || {
            call_server(server.thread(), is_called);
            Ok(())
        };
        timings.time_with((key, 300, 1), work, pause(IDLE_INTERVAL)).await?;
    }

    let start = async || {
        let (ready_sender, ready) = oneshot::channel();
        thread::spawn(|| run_in_new_isolate(|_| _ = ready_sender.send(())));
        Ok(ready.await?)
    };
    timings.time_with(("activate_no_spare_ms", 21, 1), start, pause(2 * ACTIVATION_INTERVAL)).await?;
    Ok(timings.metrics)
}

fn run_in_new_isolate(work: impl FnOnce(&mut v8::PinScope)) {
    let mut isolate = v8::Isolate::new(Default::default());
    v8::scope!(scope, &mut isolate);
    let context = v8::Context::new(scope, Default::default());
    work(&mut v8::ContextScope::new(scope, context));
}

fn serve_hook(scope: &mut v8::PinScope, is_called: &AtomicBool) {
    let script = v8::String::new(scope, HOOK).and_then(|source| v8::Script::compile(scope, source, None));
    let hook =
        script.and_then(|script| script.run(scope)).expect("HOOK is valid JavaScript").cast::<v8::Function>();
    serve(is_called, || {
        v8::scope!(scope, scope);
        let arguments = ARGUMENTS.map(|json| {
            v8::String::new(scope, json).expect("the argument is below V8's string limit").into()
        });
        let output = hook.call(scope, hook.into(), &arguments).expect("HOOK does not throw");
        black_box(output.to_rust_string_lossy(scope));
    });
}

fn serve(is_called: &AtomicBool, mut work: impl FnMut()) {
    loop {
        thread::park();
        if is_called.load(SeqCst) {
            work();
            is_called.store(false, SeqCst);
        }
    }
}

/// The caller spins instead of sleeping, so each call has exactly one wake-up.
fn call_server(server: &Thread, is_called: &AtomicBool) {
    is_called.store(true, SeqCst);
    server.unpark();
    while is_called.load(SeqCst) {
        thread::yield_now();
    }
}
