//! MCP servers that are missing, exit, hang or write invalid output.

use std::time::Duration;

use isoplug::{CallContext, ErrorKind, EventKind, Grants, Limits, Load, State, Trust};
use serde_json::json;

use super::{
    call_for_text, create_env, create_node_trust, define_faulty_server, list_tool_names, remote,
    start_engine, wait_for_diagnostic, write_server_plugin,
};
use crate::support::wait_for_event;

#[tokio::test]
async fn a_server_that_cannot_connect_leaves_its_plugin_active() {
    let missing = json!({"name": "u", "transport": "stdio", "command": "isoplug-no-such-program"});
    for (server, reason) in [
        (missing, "isoplug-no-such-program"),
        (define_faulty_server("exit"), "exit status: 2"),
        (define_faulty_server("garbage"), "keeps sending what is not MCP"),
        (define_faulty_server("circle"), "repeats a pagination cursor"),
        (define_faulty_server("mute"), "did not answer the handshake"),
    ] {
        let (env, mut limits) = (create_env(), Limits::default());
        limits.activation = Duration::from_secs(5);
        let engine = env.builder().limits(limits).build().unwrap();
        let mut events = engine.events();
        let setup = format!("ctx.mcps.registerServer({server}); tool('own', () => 'fine');");
        engine.load(env.write_plugin("p", &setup), Trust::Only(Grants::none().exec_any())).await.unwrap();

        assert_eq!(list_tool_names(&engine).await, ["p-own"]);
        let failure = wait_for_diagnostic(&mut events, "plugin.mcp_connection_failed").await;
        assert!(failure.message().contains(reason) && failure.plugin() == Some("p"), "{failure}");
        assert_eq!(engine.plugin("p").unwrap().state, State::Active);
        assert_eq!(call_for_text(&engine, "own").await, "fine");
        engine.shutdown().await;
    }
}

#[tokio::test]
async fn exited_server_restarts_at_the_next_call() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let first_pid = call_for_text(&engine, "u__pid").await;
    let error = engine.call_tool("u__die", json!({})).await.unwrap_err();
    assert!(error.may_have_run() && error.message().contains("exit status: 3"), "{error}");
    assert_ne!(call_for_text(&engine, "u__pid").await, first_pid);
    assert_eq!(engine.plugin("p").unwrap().restarts, 0);
    engine.shutdown().await;
}

#[tokio::test]
async fn server_is_not_restarted_during_its_backoff() {
    let (env, mut limits) = (create_env(), Limits::default());
    limits.backoff = Duration::from_secs(30);
    let engine = env.build_engine();
    engine
        .load_with(
            Load::new(write_server_plugin(&env, &define_faulty_server("")), create_node_trust())
                .limits(limits),
        )
        .await
        .unwrap();
    engine.call_tool("u__die", json!({})).await.unwrap_err();
    let error = engine.call_tool("u__pid", json!({})).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Unavailable, false));
    engine.reload("p").await.unwrap();
    call_for_text(&engine, "u__pid").await;
    engine.shutdown().await;
}

#[tokio::test]
async fn slow_call_times_out_and_a_frozen_server_is_replaced() {
    let (env, mut limits) = (create_env(), Limits::default());
    limits.hook = Duration::from_secs(2);
    let engine = env.builder().limits(limits).build().unwrap();
    let mut events = engine.events();
    engine.load(write_server_plugin(&env, &define_faulty_server("")), create_node_trust()).await.unwrap();
    let (first_pid, short_timeout_scope) =
        (call_for_text(&engine, "u__pid").await, engine.with(CallContext::new().timeout(limits.hook / 4)));

    assert_eq!(
        short_timeout_scope.call_tool("u__wait", json!({})).await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    assert_eq!(call_for_text(&engine, "u__pid").await, first_pid);
    assert_eq!(
        short_timeout_scope.call_tool("u__freeze", json!({})).await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    wait_for_diagnostic(&mut events, "did not answer a ping").await;
    assert_ne!(call_for_text(&engine, "u__pid").await, first_pid);
    engine.shutdown().await;
}

#[tokio::test]
async fn invalid_output_and_oversized_values_fail_at_most_one_call() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let (mut events, first_pid) = (engine.events(), call_for_text(&engine, "u__pid").await);
    wait_for_diagnostic(&mut events, "tool \"malformed\" is left out").await;
    assert_eq!(call_for_text(&engine, "u__write_invalid").await, "written");
    wait_for_diagnostic(&mut events, "debug output").await;

    let kind = async |tool, arguments| engine.call_tool(tool, arguments).await.unwrap_err().kind();
    assert_eq!(kind("u__echo", json!({"text": "x".repeat(2 << 20)})).await, ErrorKind::LimitExceeded);
    assert_eq!(kind("u__big", json!({"bytes": 5 << 20})).await, ErrorKind::LimitExceeded);
    assert_eq!(call_for_text(&engine, "u__pid").await, first_pid);
    assert_eq!(kind("u__big", json!({"bytes": 9 << 20})).await, ErrorKind::LimitExceeded);
    assert_ne!(call_for_text(&engine, "u__pid").await, first_pid);
    engine.shutdown().await;
}

#[tokio::test]
async fn unavailable_server_reconnects_in_the_background() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("unconfigured")).await;
    assert_eq!(list_tool_names(&engine).await, [""; 0]);
    let mut events = engine.events();
    env.write_file("workspace/configuration", "");
    wait_for_event(&mut events, |event| matches!(event.kind, EventKind::RegistryChanged).then_some(())).await;
    assert_eq!(engine.tools()[0].name, "u__echo");
    engine.shutdown().await;
}

#[tokio::test]
async fn malformed_response_completes_its_call() {
    let result = |text| format!(r#""result":{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
    let responses = [
        (result(r"cut \ud83d, \udc00, \ud83d\ud83d\ude00, \\ud83d"), Ok(r"cut �, �, �😀, \ud83d")),
        (result("fine") + r#","error":null"#, Ok("fine")),
        (r#""error":"boom""#.into(), Err(ErrorKind::Threw)),
        (r#""result":null,"error":{"message":"boom"}"#.into(), Err(ErrorKind::Threw)),
        (r#""result":{"structuredContent":{"mean":NaN}}"#.into(), Err(ErrorKind::InvalidOutput)),
        (format!(r#""result":{}{}"#, "[".repeat(200), "]".repeat(200)), Err(ErrorKind::InvalidOutput)),
    ];
    let valid_result = result("fine");
    let envelopes = [
        (format!(r#"{{"jsonrpc":"2.0","id":$ID,"method":"tools/call",{valid_result}}}"#), Ok("fine")),
        (format!(r#"[{{"jsonrpc":"2.0","id":$ID,{valid_result}}}]"#), Ok("fine")),
        (format!(r#"{{"id":$ID,{valid_result}}}"#), Err(ErrorKind::InvalidOutput)),
        (r#"{"result":{"mean":NaN},"jsonrpc":"2.0","id":$ID}"#.into(), Err(ErrorKind::InvalidOutput)),
        (r#"{"jsonrpc":"2.0","result":{"n":1,"mean":NaN},"id":$ID}"#.into(), Err(ErrorKind::InvalidOutput)),
    ];
    let responses =
        responses.map(|(members, expected)| (format!(r#"{{"jsonrpc":"2.0","id":$ID,{members}}}"#), expected));
    let (env, remote) = (create_env(), remote::start_faulty_server());
    for server in [define_faulty_server(""), remote::define_http_server(remote.url("/"))] {
        let engine = start_engine(&env, &server).await;
        for (line, expected) in responses.iter().chain(&envelopes) {
            let outcome = engine.call_tool("u__verbatim", json!({"line": line})).await;
            let outcome = outcome.as_ref().map(|output| &*output.text).map_err(|error| error.kind());
            assert_eq!(outcome, *expected, "{line}");
        }
        engine.shutdown().await;
    }
}

#[tokio::test]
async fn log_line_with_a_call_id_is_not_its_response() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let log = r#"{"level":"warn","id":$ID,"error":"retrying"}
        [debug] got {"method":"tools/call","jsonrpc":"2.0","id":$ID}"#;
    let response = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"fine"}]}}"#;
    let outcome = engine.call_tool("u__verbatim", json!({"line": format!("{log}\n{response}")})).await;
    assert_eq!(outcome.unwrap().text, "fine");
    engine.shutdown().await;
}

#[tokio::test]
async fn progress_extends_the_default_timeout_up_to_the_maximum() {
    let (env, mut limits) = (create_env(), Limits::default());
    (limits.call, limits.longest_call) = (Duration::from_secs(2), Duration::from_secs(8));
    let engine = env.builder().limits(limits).build().unwrap();
    engine.load(write_server_plugin(&env, &define_faulty_server("")), create_node_trust()).await.unwrap();
    call_for_text(&engine, "u__pid").await;
    let short_timeout_scope = engine.with(CallContext::new().timeout(limits.call));
    let (finite_call, overlong_call, short_timeout_call) = tokio::join!(
        engine.call_tool("u__wait", json!({"steps": 30})),
        engine.call_tool("u__wait", json!({"steps": 200})),
        short_timeout_scope.call_tool("u__wait", json!({"steps": 30})),
    );
    assert_eq!(finite_call.unwrap().text, "arrived");
    assert_eq!(
        [overlong_call, short_timeout_call].map(|call| call.unwrap_err().kind()),
        [ErrorKind::Timeout; 2]
    );
    engine.shutdown().await;
}
