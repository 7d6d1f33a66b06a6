//! No plugin can crash or hang the agent. Each fault occurs beside a second plugin, `neighbour`, that must be
//! unaffected.

mod cache;
mod capacity;
mod crashes;
mod gates;
mod limits;
mod logs;
mod memory;
#[cfg(target_os = "linux")]
mod processes;
mod reload;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod suspension;
mod timing;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use isoplug::{
    Builder, CallContext, Engine, Error, EventKind, Events, Limits, Load, Result, Scope, State, Trust,
};
use serde_json::{Value, json};

use crate::support::{TestEnv, send_requests, wait_for_event, with_timeout};

/// A timeout that a test expects to expire. A call starts within it, even on a loaded machine.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// A timeout that no test should reach.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

/// Blocks the thread like an infinite loop, but uses no CPU.
const HANG: &str = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
const NEVER: &str = "new Promise(() => {})";
/// Crashes the plugin, which fails the call that evaluates this code.
const CRASH: &str = "new Promise(() => Promise.reject(new Error('stray')))";

/// The `setup` body of a plugin whose tool evaluates `code`, with `ctx`, `tool` and `result` in scope.
const EVALUATOR: &str = "tool('eval', async ({ code }, _, result) => String(await eval(code)));";
const COUNTER: &str = "let count = 0; tool('count', () => String(++count));";

/// Creates lenient limits, which `configure` can tighten.
fn create_limits(configure: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default().with_timeout(LONG_TIMEOUT);
    limits.backoff = Duration::from_millis(1);
    limits.crash_window = LONG_TIMEOUT * 10;
    configure(&mut limits);
    limits
}

/// An engine with the plugin `neighbour` loaded.
struct FaultFixture {
    engine: Engine,
    env: TestEnv,
}

impl FaultFixture {
    async fn new(env: TestEnv) -> Self {
        Self::with(env.builder(), env).await
    }

    async fn with(builder: Builder, env: TestEnv) -> Self {
        let engine = builder.limits(create_limits(|_| {})).build().unwrap();
        engine.load(env.write_plugin("neighbour", COUNTER), Trust::Declared).await.unwrap();
        assert_eq!(call_tool(&engine, "neighbour-count").await.unwrap(), "1");
        Self { engine, env }
    }

    /// Creates the `Load` of a plugin that has the `eval` tool and this `setup` body.
    fn create_load(&self, id: &str, setup: &str) -> Load {
        Load::new(self.write_plugin(id, setup), Trust::Declared)
    }

    fn write_plugin(&self, id: &str, setup: &str) -> PathBuf {
        self.env.write_plugin(id, &format!("{EVALUATOR} {setup}"))
    }

    async fn load_plugin(&self, id: &str, setup: &str, configure: impl FnOnce(&mut Limits)) {
        self.engine.load_with(self.create_load(id, setup).limits(create_limits(configure))).await.unwrap();
    }

    async fn eval(&self, id: &str, code: &str) -> Result<String> {
        eval(&self.engine, id, code).await
    }

    fn with_short_timeout(&self) -> Scope {
        self.engine.with(CallContext::new().timeout(SHORT_TIMEOUT))
    }

    fn get_status(&self, id: &str) -> (State, u64) {
        let plugin = self.engine.plugin(id).unwrap();
        (plugin.state, plugin.restarts)
    }

    /// Asserts that `neighbour` responds and has kept its state, and then shuts the engine down.
    async fn assert_neighbour_survived(self) {
        let count: u32 = call_tool(&self.engine, "neighbour-count").await.unwrap().parse().unwrap();
        assert!(count > 1, "the neighbour was restarted");
        with_timeout(self.engine.shutdown()).await;
    }
}

async fn call_tool(scope: &Scope, tool: &str) -> Result<String> {
    Ok(scope.call_tool(tool, json!({})).await?.text)
}

async fn eval(scope: &Scope, id: &str, code: &str) -> Result<String> {
    Ok(scope.call_tool(&format!("{id}-eval"), json!({"code": code})).await?.text)
}

/// Waits for the first event of plugin `id` that `select` maps to `Some`.
async fn wait_for_plugin_event<T>(
    events: &mut Events,
    id: &str,
    select: impl Fn(EventKind) -> Option<T>,
) -> T {
    wait_for_event(
        events,
        |event| if event.plugin.as_deref() == Some(id) { select(event.kind) } else { None },
    )
    .await
}

async fn wait_for_crash(events: &mut Events, id: &str) -> Error {
    wait_for_plugin_event(
        events,
        id,
        |kind| if let EventKind::Crashed(error) = kind { Some(error) } else { None },
    )
    .await
}

async fn wait_for_failure(events: &mut Events, id: &str) -> Error {
    wait_for_plugin_event(
        events,
        id,
        |kind| if let EventKind::Failure(error) = kind { Some(error) } else { None },
    )
    .await
}

async fn wait_for_state(events: &mut Events, id: &str) -> State {
    wait_for_plugin_event(events, id, |kind| {
        if let EventKind::StateChanged { state, .. } = kind { Some(state) } else { None }
    })
    .await
}

fn create_eval_request(code: &str) -> Value {
    json!({"tool": "faulty-eval", "input": {"code": code}})
}

/// Sends `requests` to an `isoplug run` with the plugin `faulty`, between two calls to `neighbour`. Use this
/// for a fault that leaks a thread or allocates much memory.
fn run_beside_neighbour(env: &TestEnv, flags: &[&str], requests: &[Value]) -> (Vec<Value>, String) {
    let plugins = [env.write_plugin("faulty", EVALUATOR), env.write_plugin("neighbour", COUNTER)];
    let count = [json!({"tool": "neighbour-count"})];
    let requests = [&count, requests, &count].concat();
    let (mut replies, log) =
        send_requests(env.create_command("run").arg("--timeout=60").args(flags).args(plugins), &requests);
    assert_eq!(replies.pop().unwrap()["text"], "2", "{log}");
    (replies.split_off(1), log)
}

/// Runs the calling test in a child process, and returns its output. Returns `None` inside that child. Use
/// this for tests that change process-wide state.
fn rerun_in_child_process() -> Option<Output> {
    const MARKER: &str = "ISOPLUG_TEST_ALONE";
    std::env::var_os(MARKER).is_none().then(|| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).env(MARKER, "1");
        command.output().unwrap()
    })
}

fn assert_passed(output: &Output) {
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
}
