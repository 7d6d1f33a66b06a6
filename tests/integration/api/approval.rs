//! The approval of tool calls that declare permissions.

use std::time::Duration;

use isoplug::tools::Decision;
use isoplug::{CallContext, CancellationToken, ErrorKind};
use serde_json::json;
use tokio::sync::mpsc;

use super::{load_plugin_with_intercept, start_engine};
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    approval_order_is_rules_then_plugins_then_prompt,
    call_is_denied_without_an_approval_prompt,
    prompt_time_does_not_count_towards_the_timeout,
    cancellation_aborts_the_prompt,
);

const READER: &str = "
    const getDeclaredPermissions = ({ path = 'a' }) => [{ resourceType: 'file', action: 'read', resourcePath: path }];
    tool('read', () => 'ran', { getDeclaredPermissions });
    ctx.hooks.on('permission.ask', ({ requests }, output) => {
      output.decision = /plugin-(allow|deny)/.exec(requests[0].resourcePath)?.[1] ?? 'ask';
    });";

async fn approval_order_is_rules_then_plugins_then_prompt(env: TestEnv) {
    let (request_sender, mut requests) = mpsc::unbounded_channel();
    let builder = env.builder().approval_rules(|request| match &request.requests[0].resource_path {
        path if path.contains("rules-allow") => Decision::Allow,
        path if path.contains("rules-deny") => Decision::Deny,
        _ => Decision::Ask,
    });
    let builder = builder.approval_prompt(move |request| {
        let is_allowed = request.arguments["path"] == "user-allow";
        request_sender.send(request).unwrap();
        async move { is_allowed }
    });
    let engine = builder.build().unwrap();
    load_plugin_with_intercept(&env, &engine, "demo", READER).await;
    for (path, should_run, should_prompt) in [
        ("rules-allow plugin-deny", true, false),
        ("rules-deny plugin-allow", false, false),
        ("plugin-allow", true, false),
        ("plugin-deny", false, false),
        ("user-allow", true, true),
        ("user-deny", false, true),
    ] {
        let outcome =
            engine.with(CallContext::new().task("t1")).call_tool("read", json!({"path": path})).await;
        let expected = if should_run { Ok("ran".into()) } else { Err(ErrorKind::PermissionDenied) };
        assert_eq!(outcome.map(|output| output.text).map_err(|error| error.kind()), expected, "{path}");
        let prompted_request =
            requests.try_recv().ok().map(|request| (request.tool, request.context.task_id));
        assert_eq!(
            prompted_request,
            should_prompt.then(|| ("demo-read".into(), Some("t1".into()))),
            "{path}"
        );
    }
}

async fn call_is_denied_without_an_approval_prompt(env: TestEnv) {
    let denied = start_engine(&env, READER).await.call_tool("read", json!({})).await.unwrap_err();
    assert!(denied.is_denial() && !denied.may_have_run() && denied.message().contains("no approval prompt"));
}

async fn prompt_time_does_not_count_towards_the_timeout(env: TestEnv) {
    const TIMEOUT: Duration = Duration::from_secs(3);
    // The sleep is the test's input: a user who answers after the call's whole timeout.
    let slow_prompt = async |_| {
        tokio::time::sleep(TIMEOUT).await;
        true
    };
    let engine = env.builder().approval_prompt(slow_prompt).build().unwrap();
    load_plugin_with_intercept(&env, &engine, "demo", READER).await;
    let scope = engine.with(CallContext::new().timeout(TIMEOUT));
    assert_eq!(scope.call_tool("read", json!({})).await.unwrap().text, "ran");
}

async fn cancellation_aborts_the_prompt(env: TestEnv) {
    let builder = env.builder().approval_prompt(async |request| {
        request.context.cancellation.unwrap().cancel();
        std::future::pending().await
    });
    let engine = builder.build().unwrap();
    load_plugin_with_intercept(&env, &engine, "demo", READER).await;
    let scope = engine.with(CallContext::new().cancellation(CancellationToken::new()));
    let cancelled = scope.call_tool("read", json!({})).await.unwrap_err();
    assert_eq!((cancelled.kind(), cancelled.may_have_run()), (ErrorKind::Aborted, false));
}
