//! A fail-closed hook or a required plugin denies calls while its plugin is unavailable.

use isoplug::ErrorKind;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    a_closed_hook_waits_for_its_restart,
    a_closed_hook_denies_at_its_deadline,
    a_closed_hook_denies_under_quarantine,
    an_open_hook_that_never_settles_is_skipped,
    a_required_plugin_gates_all_tools,
);

const GATE: &str = "ctx.hooks.on('chat.headers', (_, out) => { out.headers.gate = 'passed' }, \
                    { failureMode: 'closed' })";

async fn run_gate_hook(scope: &Scope) -> Result<Value> {
    Ok(scope.run_hook_json("chat.headers", json!({}), json!({})).await?["headers"]["gate"].take())
}

async fn a_closed_hook_waits_for_its_restart(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture.load_plugin("gate", GATE, |limits| limits.backoff = SHORT_TIMEOUT / 4).await;
    fixture.eval("gate", CRASH).await.unwrap_err();
    assert_eq!(run_gate_hook(&fixture.engine).await.unwrap(), "passed");
    fixture.assert_neighbour_survived().await;
}

async fn a_closed_hook_denies_at_its_deadline(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    fixture
        .load_plugin("gate", GATE, |limits| {
            (limits.backoff, limits.hook) = (LONG_TIMEOUT * 10, SHORT_TIMEOUT / 10)
        })
        .await;
    fixture.eval("gate", CRASH).await.unwrap_err();
    let denial = run_gate_hook(&fixture.engine).await.unwrap_err();
    assert_eq!(
        (denial.kind(), denial.is_denial(), denial.plugin()),
        (ErrorKind::Timeout, true, Some("gate"))
    );
    fixture.assert_neighbour_survived().await;
}

async fn a_closed_hook_denies_under_quarantine(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let gate = "ctx.hooks.on('tool.execute.before', (call) => call.tool === 'gate-eval' || \
                (globalThis.seen = true), { failureMode: 'closed' })";
    fixture.load_plugin("gate", gate, |limits| limits.crashes = 1).await;
    fixture.eval("gate", CRASH).await.unwrap_err();
    let denial = call_tool(&fixture.engine, "neighbour-count").await.unwrap_err();
    assert_eq!((denial.kind(), denial.is_denial()), (ErrorKind::Quarantined, true));
    fixture.engine.reload("gate").await.unwrap();
    assert_eq!(
        call_tool(&fixture.engine, "neighbour-count").await.unwrap(),
        "2",
        "the denied call did not run"
    );
    assert_eq!(fixture.eval("gate", "seen").await.unwrap(), "true");
    fixture.assert_neighbour_survived().await;
}

async fn an_open_hook_that_never_settles_is_skipped(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let stall = format!("ctx.hooks.on('chat.headers', () => {NEVER}, {{ failureMode: 'open' }})");
    fixture.load_plugin("stalling", &stall, |limits| limits.hook = SHORT_TIMEOUT).await;
    fixture.load_plugin("gate", GATE, |_| {}).await;
    let mut events = fixture.engine.events();
    assert_eq!(run_gate_hook(&fixture.engine).await.unwrap(), "passed");
    let failure = wait_for_failure(&mut events, "stalling").await;
    assert!(failure.message().contains("chat.headers of \"stalling\""), "{failure}");
    assert_eq!(fixture.get_status("stalling"), (State::Active, 0));
    fixture.assert_neighbour_survived().await;
}

async fn a_required_plugin_gates_all_tools(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    let is_denied =
        async || call_tool(&fixture.engine, "neighbour-count").await.is_err_and(|error| error.is_denial());
    let load = fixture
        .create_load("needed", "throw 1")
        .required()
        .limits(create_limits(|limits| limits.crashes = 1));
    fixture.engine.load_with(load.clone()).await.unwrap_err();
    assert!(is_denied().await, "failed");

    fixture.write_plugin("needed", "");
    fixture.engine.reload("needed").await.unwrap();
    assert!(!is_denied().await, "active");
    fixture.eval("needed", CRASH).await.unwrap_err();
    assert!(is_denied().await, "quarantined");
    fixture.engine.unload("needed").await.unwrap();
    assert!(is_denied().await, "unloaded");
    fixture.engine.load_with(load).await.unwrap();
    fixture.assert_neighbour_survived().await;
}
