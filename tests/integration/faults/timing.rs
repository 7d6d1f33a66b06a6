//! Time in which a plugin could not run does not count towards its timeouts.

use futures_util::FutureExt;
use futures_util::future::join_all;
use isoplug::ErrorKind;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    queued_calls_get_their_whole_timeout,
    a_backlog_skips_no_hook,
    a_full_queue_skips_no_hook,
    serial_calls_get_their_whole_timeout,
    loop_concurrent_with_other_calls_is_terminated,
    an_expired_caller_deadline_does_not_end_the_plugin,
    each_timer_gets_its_own_timeout,
    a_hook_waits_for_a_reload_to_drain,
    a_call_that_never_settles_times_out_under_load,
    interleaved_calls_are_charged_their_own_time,
    an_analysis_with_an_expired_timeout_returns,
);

/// Defines `block(milliseconds)`, which occupies the thread as a computation would.
pub(super) const BLOCK: &str =
    "globalThis.block = (time) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, time);";
const YIELD: &str = "await new Promise((resolve) => setTimeout(resolve, 1));";

/// Returns a `setup` with a fail-open hook that runs `body` and then sets the header `guard`.
pub(super) fn create_guard(body: &str) -> String {
    format!(
        "{BLOCK} ctx.hooks.on('chat.headers', async (_, out) => {{ {body}; out.headers.guard = 'ran' }},
           {{ failureMode: 'open' }});"
    )
}

async fn run_guard(scope: &Scope) -> Value {
    scope.run_hook_json("chat.headers", json!({}), json!({})).await.unwrap()["headers"]["guard"].take()
}

fn set_short_timeouts(limits: &mut Limits) {
    (limits.call, limits.hook, limits.background) = (SHORT_TIMEOUT, SHORT_TIMEOUT, SHORT_TIMEOUT);
}

async fn queued_calls_get_their_whole_timeout(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("busy", BLOCK, set_short_timeouts).await;
    for reply in join_all((0..5).map(|_| fixture.eval("busy", "block(400); 'done'"))).await {
        assert_eq!(reply.unwrap(), "done");
    }
    assert_eq!(fixture.get_status("busy"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}

async fn a_backlog_skips_no_hook(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let bodies = [
        "block(300)".to_owned(),
        format!("block(300); {YIELD}"),
        format!("{YIELD} block(300); {YIELD}"),
        format!("await (globalThis.shared ??= (async () => {{ {YIELD} }})()); block(300)"),
    ];
    let bursts = bodies.iter().enumerate().map(async |(index, body)| {
        let scope = fixture.engine.scope(&index.to_string());
        let id = format!("guard{index}");
        scope
            .load_with(
                fixture.create_load(&id, &create_guard(body)).limits(create_limits(set_short_timeouts)),
            )
            .await
            .unwrap();
        assert_eq!(join_all((0..7).map(|_| run_guard(&scope))).await, ["ran"; 7], "{body}");
        assert_eq!(scope.plugin(&id).unwrap().restarts, 0, "{body}");
    });
    join_all(bursts).await;
    fixture.assert_neighbour_survived().await;
}

async fn a_full_queue_skips_no_hook(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("guard", &create_guard(""), |limits| limits.pending_calls = 1).await;
    let mut pending = Box::pin(fixture.eval("guard", NEVER));
    assert!(pending.as_mut().now_or_never().is_none());
    let denial = fixture.engine.run_hook_json("chat.headers", json!({}), json!({})).await.unwrap_err();
    assert_eq!((denial.kind(), denial.is_denial()), (ErrorKind::LimitExceeded, true));
    drop(pending);
    assert_eq!(run_guard(&fixture.engine).await, "ran");
    fixture.assert_neighbour_survived().await;
}

async fn serial_calls_get_their_whole_timeout(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let tool = "tool('serial', () => String(block(700)), { serialExecution: true })";
    fixture.load_plugin("busy", &format!("{BLOCK} {tool}"), set_short_timeouts).await;
    let replies = join_all((0..2).map(|_| call_tool(&fixture.engine, "busy-serial"))).await;
    assert!(replies[0].is_ok(), "{replies:?}");
    assert_eq!(
        (fixture.eval("busy", "1").await.unwrap().as_str(), fixture.get_status("busy")),
        ("1", (State::Active, 0))
    );
    fixture.assert_neighbour_survived().await;
}

async fn loop_concurrent_with_other_calls_is_terminated(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    for (index, code) in [HANG, "for (;;) await block(1)"].into_iter().enumerate() {
        let id = format!("p{index}");
        fixture.load_plugin(&id, BLOCK, set_short_timeouts).await;
        let code = format!("(async () => {{ {YIELD} {code} }})()");
        let (_, reply) =
            with_timeout(async { tokio::join!(fixture.eval(&id, NEVER), fixture.eval(&id, &code)) }).await;
        assert!(reply.unwrap_err().message().contains("without yielding"), "{code}");
    }
    fixture.assert_neighbour_survived().await;
}

async fn an_expired_caller_deadline_does_not_end_the_plugin(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("busy", BLOCK, |_| {}).await;
    fixture.eval("busy", "globalThis.state = 'kept'").await.unwrap();
    let scope = fixture.with_short_timeout();
    let replies = join_all((0..3).map(|_| eval(&scope, "busy", "block(700)"))).await;
    assert_eq!(replies[2].as_ref().unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(fixture.eval("busy", "state").await.unwrap(), "kept");
    fixture.assert_neighbour_survived().await;
}

async fn each_timer_gets_its_own_timeout(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("busy", BLOCK, |limits| limits.background = SHORT_TIMEOUT).await;
    for schedule in ["setTimeout", "setImmediate"] {
        let start = format!(
            "globalThis.order = [];
             globalThis.done = Promise.all([0, 1, 2, 3, 4].map((index) =>
               new Promise((resolve) => {schedule}(() => resolve(order.push(index), block(400))))));
             'started'"
        );
        fixture.eval("busy", &start).await.unwrap();
        assert_eq!(fixture.eval("busy", "done.then(() => order)").await.unwrap(), "0,1,2,3,4", "{schedule}");
    }
    assert_eq!(fixture.get_status("busy"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}

async fn a_hook_waits_for_a_reload_to_drain(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("guard", &create_guard(""), |limits| limits.hook = SHORT_TIMEOUT).await;
    let mut events = fixture.engine.events();
    let slow_call = fixture.eval("guard", "new Promise((resolve) => setTimeout(resolve, 2500, 'done'))");
    let (reply, reloaded, header) = tokio::join!(slow_call, fixture.engine.reload("guard"), async {
        assert_eq!(wait_for_state(&mut events, "guard").await, State::Restarting);
        run_guard(&fixture.engine).await
    });
    assert_eq!(
        (reply.unwrap().as_str(), reloaded.unwrap().state, header),
        ("done", State::Active, json!("ran"))
    );
    fixture.assert_neighbour_survived().await;
}

async fn a_call_that_never_settles_times_out_under_load(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("busy", BLOCK, set_short_timeouts).await;
    let generate_load = async {
        loop {
            fixture.eval("busy", "block(40)").await.unwrap();
        }
    };
    tokio::select! {
        reply = with_timeout(fixture.eval("busy", NEVER)) => assert_eq!(reply.unwrap_err().kind(), ErrorKind::Timeout),
        () = generate_load => {}
    }
    assert_eq!(fixture.get_status("busy"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}

async fn interleaved_calls_are_charged_their_own_time(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("busy", BLOCK, |limits| limits.call = Duration::from_secs(1)).await;
    let code = "(async () => {
      for (let round = 0; round < 50; round++) { await new Promise(setImmediate); block(8) }
      return 'done';
    })()";
    for reply in join_all((0..6).map(|_| fixture.eval("busy", code))).await {
        assert_eq!(reply.unwrap(), "done");
    }
    fixture.assert_neighbour_survived().await;
}

async fn an_analysis_with_an_expired_timeout_returns(env: TestEnv) {
    let builder = env.builder().limits(create_limits(|limits| limits.activation = Duration::ZERO));
    let engine = builder.build().unwrap();
    // The minimum timeout for entering JavaScript still applies, so only a slow parse fails.
    let validation = with_timeout(engine.validate(env.write_plugin("small", ""))).await;
    assert!(
        validation.findings.iter().all(|finding| !finding.message.contains("responded")),
        "{validation:?}"
    );
}
