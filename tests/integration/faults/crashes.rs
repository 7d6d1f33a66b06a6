//! The faults that terminate an isolate, those that do not, and the restart that follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use isoplug::ErrorKind;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    loop_is_terminated_at_every_call_entry_point,
    loop_is_terminated_outside_any_call,
    a_loop_in_activation_fails_the_load,
    uncaught_error_crashes_only_its_plugin,
    throw_or_unsettled_promise_fails_only_that_call,
    contributions_keep_their_order_after_a_restart,
    three_crashes_quarantine_until_a_reload,
    old_crashes_do_not_count,
    the_backoff_doubles,
    a_deterministic_failure_is_not_retried,
    crashes_stay_in_their_scope,
    no_call_is_lost_or_run_twice,
    shutdown_does_not_wait_for_a_stuck_plugin,
    dropping_the_engine_cleans_up,
    events_and_stats_record_crashes_and_calls,
);

async fn loop_is_terminated_at_every_call_entry_point(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let loops = [
        "for (;;);".into(),
        "/^(a+)+$/.test('a'.repeat(64) + 'b')".into(),
        "7n ** 300_000_000n".into(),
        format!("Promise.resolve().then(() => {HANG})"),
        format!("({{ get then() {{ {HANG} }} }})"),
        format!("result.updateResultObject({{ toJSON() {{ {HANG} }} }})"),
        format!("throw {{ get message() {{ {HANG} }} }}"),
        format!("Error.prepareStackTrace = () => {HANG}; throw new Error()"),
        format!("try {{ {HANG} }} finally {{ {HANG} }}"),
    ];
    let checks = loops.iter().enumerate().map(async |(index, code)| {
        let id = format!("p{index}");
        fixture.load_plugin(&id, "", |_| {}).await;
        let mut events = fixture.engine.events();
        let error = eval(&fixture.with_short_timeout(), &id, code).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, true), "{code}: {error}");
        assert_eq!(wait_for_crash(&mut events, &id).await.kind(), ErrorKind::Timeout, "{code}");
        assert_eq!(fixture.eval(&id, "1 + 1").await.unwrap(), "2", "{code}");
        assert_eq!(fixture.get_status(&id), (State::Active, 1), "{code}");
    });
    join_all(checks).await;
    fixture.assert_neighbour_survived().await;
}

async fn loop_is_terminated_outside_any_call(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    // Each loop starts from an event, so no pending call's deadline applies to it.
    let loops = [
        format!("setTimeout(() => {HANG})"),
        format!("setImmediate(() => {HANG})"),
        "setTimeout(async () => { for (;;) await 0 })".into(),
        format!("setTimeout(() => Promise.reject({{ get message() {{ {HANG} }} }}))"),
    ];
    let checks = loops.iter().enumerate().map(async |(index, code)| {
        let id = format!("p{index}");
        let setup = format!("ctx.events.onApplication({{ event: '{id}' }}, () => void {code})");
        fixture.load_plugin(&id, &setup, |limits| limits.background = SHORT_TIMEOUT).await;
        let mut events = fixture.engine.events();
        fixture.engine.emit("test", &id, vec![]).unwrap();
        assert_eq!(wait_for_crash(&mut events, &id).await.kind(), ErrorKind::Timeout, "{code}");
        assert_eq!(fixture.eval(&id, "1 + 1").await.unwrap(), "2", "{code}");
    });
    join_all(checks).await;
    fixture.assert_neighbour_survived().await;
}

async fn a_loop_in_activation_fails_the_load(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.env.write_file("imported/opendesk.plugin.json", r#"{"id": "imported", "entry": "index.mjs"}"#);
    fixture.env.write_file("imported/stuck.cjs", HANG);
    fixture.env.write_file("imported/index.mjs", "import './stuck.cjs'");
    let paths = [
        fixture.env.write_file("top-level.mjs", HANG),
        fixture.env.write_file("awaiting.mjs", format!("await {NEVER}")),
        fixture
            .env
            .write_file("getter.mjs", format!("export default {{ get id() {{ {HANG} }}, setup() {{}} }}")),
        fixture.env.path("imported"),
        fixture.write_plugin("in-setup", HANG),
        fixture.write_plugin("late-setup", &format!("await {NEVER}")),
    ];
    let checks = paths.iter().map(async |path| {
        let load = Load::new(path, Trust::Declared)
            .limits(create_limits(|limits| limits.activation = SHORT_TIMEOUT));
        let error = fixture.engine.load_with(load).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{}: {error}", path.display());
    });
    join_all(checks).await;
    assert_eq!(fixture.get_status("in-setup"), (State::Failed, 0));
    assert_eq!(fixture.engine.tools().len(), 1, "a failed activation leaves no registration");
    fixture.assert_neighbour_survived().await;
}

async fn uncaught_error_crashes_only_its_plugin(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| limits.crashes = 100).await;
    let cases = [
        (CRASH, "unhandled rejection: stray"),
        ("try { process.exit(3) } catch {}", "process.exit(3)"),
        ("new Promise(() => setTimeout(() => { throw new Error('late') }))", "uncaught exception: late"),
        ("new Promise(() => queueMicrotask(() => { throw new Error('job') }))", "uncaught exception: job"),
    ];
    for (code, expected_message) in cases {
        fixture.eval("faulty", "globalThis.state = 1").await.unwrap();
        let error = fixture.eval("faulty", code).await.unwrap_err();
        assert_eq!((error.kind(), error.plugin()), (ErrorKind::Crashed, Some("faulty")), "{error}");
        assert!(error.message().contains(expected_message), "{error}");
        assert_eq!(fixture.eval("faulty", "typeof state").await.unwrap(), "undefined");
    }
    assert_eq!(fixture.get_status("faulty"), (State::Active, cases.len() as u64));
    fixture.assert_neighbour_survived().await;
}

async fn throw_or_unsettled_promise_fails_only_that_call(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    fixture.eval("faulty", "globalThis.state = 'kept'").await.unwrap();
    for code in ["throw new Error('no')", "throw null", "(function deeper() { deeper() })()"] {
        assert_eq!(fixture.eval("faulty", code).await.unwrap_err().kind(), ErrorKind::Threw, "{code}");
    }
    assert_eq!(
        eval(&fixture.with_short_timeout(), "faulty", NEVER).await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    assert_eq!(fixture.eval("faulty", "state").await.unwrap(), "kept");
    fixture.assert_neighbour_survived().await;
}

async fn contributions_keep_their_order_after_a_restart(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    for id in ["a", "b", "c"] {
        let callback = format!("(_, out) => {{ out.headers.path = (out.headers.path ?? '') + '{id}' + n }}");
        fixture
            .load_plugin(
                id,
                &format!("for (const n of [1, 2]) ctx.hooks.on('chat.headers', {callback})"),
                |_| {},
            )
            .await;
    }
    let list_tool_names = || fixture.engine.tools().into_iter().map(|tool| tool.name).collect::<Vec<_>>();
    let before = list_tool_names();
    fixture.eval("b", CRASH).await.unwrap_err();
    assert_eq!(list_tool_names(), before, "tools stay listed during a restart");
    let output = fixture.engine.run_hook_json("chat.headers", json!({}), json!({})).await.unwrap();
    assert_eq!(output["headers"]["path"], "a1a2b1b2c1c2");
    assert_eq!((list_tool_names(), fixture.get_status("b")), (before, (State::Active, 1)));
    fixture.assert_neighbour_survived().await;
}

async fn three_crashes_quarantine_until_a_reload(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |_| {}).await;
    for _ in 0..3 {
        assert_eq!(fixture.eval("faulty", CRASH).await.unwrap_err().kind(), ErrorKind::Crashed);
    }
    let error = fixture.eval("faulty", "1").await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Quarantined, false));
    assert!(error.message().contains("stray"), "{error}");
    assert_eq!(fixture.get_status("faulty"), (State::Quarantined, 2));
    assert!(fixture.engine.plugin("faulty").unwrap().error.unwrap().message().contains("stray"));

    assert_eq!(fixture.engine.reload("faulty").await.unwrap().state, State::Active);
    fixture.eval("faulty", CRASH).await.unwrap_err();
    assert_eq!(fixture.eval("faulty", "1").await.unwrap(), "1", "a reload resets the crash count");
    fixture.assert_neighbour_survived().await;
}

async fn old_crashes_do_not_count(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| limits.crash_window = limits.backoff).await;
    for _ in 0..4 {
        assert_eq!(fixture.eval("faulty", CRASH).await.unwrap_err().kind(), ErrorKind::Crashed);
    }
    assert_eq!(fixture.eval("faulty", "1").await.unwrap(), "1");
    fixture.assert_neighbour_survived().await;
}

async fn the_backoff_doubles(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("faulty", "", |limits| limits.backoff = SHORT_TIMEOUT / 5).await;
    for minimum_delay in [SHORT_TIMEOUT / 5, SHORT_TIMEOUT / 5 * 2] {
        let before = std::time::Instant::now();
        fixture.eval("faulty", CRASH).await.unwrap_err();
        fixture.eval("faulty", "1").await.unwrap();
        assert!(before.elapsed() >= minimum_delay);
    }
    fixture.assert_neighbour_survived().await;
}

async fn a_deterministic_failure_is_not_retried(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let error = fixture
        .engine
        .load_with(fixture.create_load("faulty", "throw new Error('no key')"))
        .await
        .unwrap_err();
    assert!(error.message().contains("no key"), "{error}");
    // A retry would have started by the time that another plugin has restarted.
    fixture.load_plugin("other", "", |_| {}).await;
    fixture.eval("other", CRASH).await.unwrap_err();
    fixture.eval("other", "1").await.unwrap();
    assert_eq!(fixture.get_status("faulty"), (State::Failed, 0));
    fixture.assert_neighbour_survived().await;
}

async fn crashes_stay_in_their_scope(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let load = fixture.create_load("shared", "").limits(create_limits(|limits| limits.crashes = 1));
    let [first_scope, second_scope] = ["ours", "theirs"].map(|name| fixture.engine.scope(name));
    for scope in [&first_scope, &second_scope] {
        scope.load_with(load.clone()).await.unwrap();
    }
    eval(&first_scope, "shared", "globalThis.state = 'kept'").await.unwrap();
    eval(&second_scope, "shared", CRASH).await.unwrap_err();
    assert_eq!(second_scope.plugin("shared").unwrap().state, State::Quarantined);
    assert_eq!(eval(&first_scope, "shared", "state").await.unwrap(), "kept");
    fixture.assert_neighbour_survived().await;
}

async fn no_call_is_lost_or_run_twice(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture
        .load_plugin("faulty", "", |limits| (limits.crashes, limits.backoff) = (usize::MAX, Duration::ZERO))
        .await;
    let callers = (0..8).map(async |caller| {
        let mut random = fastrand::Rng::with_seed(caller);
        let mut success_count = 0;
        for index in 0..40 {
            let run_count = Arc::new(AtomicUsize::new(0));
            let progress_count = run_count.clone();
            let context = CallContext::new().on_progress(move |_| _ = progress_count.fetch_add(1, Relaxed));
            let expression = match random.u8(..30) {
                0 => CRASH.into(),
                1..10 => format!("new Promise((resolve) => setTimeout(resolve, 1, {index}))"),
                _ => index.to_string(),
            };
            let code = format!("result.attachResult('ran'); {expression}");
            match (eval(&fixture.engine.with(context), "faulty", &code).await, run_count.load(Relaxed)) {
                (Ok(text), 1) if text == index.to_string() => success_count += 1,
                (Err(error), 1) if error.kind() == ErrorKind::Crashed && error.may_have_run() => {}
                // The crash occurred after the call was dispatched and before its first statement.
                (Err(error), 0) if error.kind() == ErrorKind::Crashed => {}
                (outcome, run_count) => panic!("call {index} ran {run_count} times, and gave {outcome:?}"),
            }
        }
        success_count
    });
    assert!(join_all(callers).await.into_iter().sum::<u32>() > 100);
    assert!(fixture.get_status("faulty").1 > 0);
    fixture.assert_neighbour_survived().await;
}

async fn shutdown_does_not_wait_for_a_stuck_plugin(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let set_short_cleanup =
        |limits: &mut Limits| (limits.cleanup, limits.call) = (SHORT_TIMEOUT / 2, LONG_TIMEOUT * 10);
    fixture.load_plugin("looping", &format!("return () => {HANG}"), set_short_cleanup).await;
    fixture.load_plugin("late", &format!("return () => {NEVER}"), set_short_cleanup).await;
    fixture.load_plugin("busy", "", set_short_cleanup).await;
    let (engine, mut events) = (fixture.engine.clone(), fixture.engine.events());
    let hang = format!("result.attachResult(''); {HANG}");
    let (running, starting, ()) = tokio::join!(
        eval(&engine, "busy", &hang),
        engine.load_with(fixture.create_load("starting", HANG)),
        async {
            wait_for_plugin_event(&mut events, "busy", |kind| {
                matches!(kind, EventKind::Progress { .. }).then_some(())
            })
            .await;
            fixture.assert_neighbour_survived().await;
        }
    );
    assert_eq!([running.unwrap_err().kind(), starting.unwrap_err().kind()], [ErrorKind::Aborted; 2]);
    assert!(engine.plugins().is_empty());
}

async fn dropping_the_engine_cleans_up(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("clean", "return () => { throw new Error('cleaned') }", |_| {}).await;
    fixture
        .load_plugin("stuck", &format!("return () => {HANG}"), |limits| limits.cleanup = SHORT_TIMEOUT)
        .await;
    let mut events = fixture.engine.events();
    drop(fixture.engine);
    assert!(wait_for_failure(&mut events, "clean").await.message().contains("cleaned"));
    // The event stream ends once every part of the engine is dropped.
    while with_timeout(events.next()).await.is_some() {}
}

async fn events_and_stats_record_crashes_and_calls(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let mut events = fixture.engine.events();
    fixture.load_plugin("faulty", "", |_| {}).await;
    assert_eq!(wait_for_state(&mut events, "faulty").await, State::Active);

    let outside = json!(fixture.env.write_file("outside.mjs", ""));
    fixture.eval("faulty", &format!("import({outside})")).await.unwrap_err();
    wait_for_plugin_event(&mut events, "faulty", |kind| matches!(kind, EventKind::Denied(_)).then_some(()))
        .await;

    fixture.eval("faulty", CRASH).await.unwrap_err();
    assert!(wait_for_crash(&mut events, "faulty").await.message().contains("stray"));
    assert_eq!(wait_for_state(&mut events, "faulty").await, State::Restarting);
    assert_eq!(wait_for_state(&mut events, "faulty").await, State::Active);

    let allocate = "globalThis.held = Array.from({ length: 1e6 }, () => ({}));";
    fixture
        .eval("faulty", &format!("{allocate} new Promise((resolve) => setTimeout(resolve, 50))"))
        .await
        .unwrap();
    let plugin = fixture.engine.plugin("faulty").unwrap();
    assert_eq!((plugin.stats.calls, plugin.stats.errors, plugin.restarts), (3, 2, 1));
    assert!(plugin.stats.time >= Duration::from_millis(49) && plugin.stats.memory > 10 << 20, "{plugin:?}");
    fixture.assert_neighbour_survived().await;
}
