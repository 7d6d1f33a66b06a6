//! A server gets time to save, however it is stopped.

use std::fs;
use std::time::Duration;

use isoplug::{Engine, ErrorKind, Limits};
use serde_json::json;

use super::{call_for_text, create_env, create_node_trust};
use crate::support::{TestEnv, in_both_modes, locate_fixture};

in_both_modes!(a_server_saves_after_its_stdin_closes, disposed_server_saves_before_shutdown_completes);

/// Loads a plugin that registers `saving.mjs` as `server`, and then runs `setup`. Returns the server's process id too.
async fn start_server(
    env: &TestEnv,
    arguments: &[&str],
    cleanup_seconds: u64,
    setup: &str,
) -> (Engine, String) {
    let script = locate_fixture("mcp/saving.mjs");
    let arguments = [&[script.to_str().unwrap()], arguments].concat();
    let definition = json!({"name": "s", "transport": "stdio", "command": "node", "args": arguments});
    let mut limits = Limits::default().with_timeout(Duration::from_secs(60));
    limits.cleanup = Duration::from_secs(cleanup_seconds);
    let engine = env.builder().limits(limits).build().unwrap();
    let plugin =
        env.write_plugin("p", &format!("const server = ctx.mcps.registerServer({definition}); {setup}"));
    engine.load(plugin, create_node_trust()).await.unwrap();
    let pid = call_for_text(&engine, "s__pid").await;
    (engine, pid)
}

fn take_saved_state(env: &TestEnv) -> String {
    let state = fs::read_to_string(env.path("workspace/saved")).expect("the server saved nothing");
    fs::remove_file(env.path("workspace/saved")).unwrap();
    state
}

async fn a_server_saves_after_its_stdin_closes(env: TestEnv) {
    let (engine, _) = start_server(&env, &["eof"], 30, "tool('crash', () => process.exit(1));").await;
    engine.reload("p").await.unwrap();
    assert_eq!(take_saved_state(&env), "eof");

    call_for_text(&engine, "s__pid").await;
    engine.call_tool("crash", json!({})).await.unwrap_err();
    call_for_text(&engine, "s__pid").await;
    assert_eq!(take_saved_state(&env), "eof");

    engine.shutdown().await;
    assert_eq!(take_saved_state(&env), "eof");
}

async fn disposed_server_saves_before_shutdown_completes(env: TestEnv) {
    let (engine, _) = start_server(&env, &["eof"], 30, "return () => server.dispose();").await;
    engine.shutdown().await;
    assert_eq!(take_saved_state(&env), "eof");
}

#[tokio::test]
async fn server_terminated_for_a_fault_saves_on_sigterm_behind_a_launcher() {
    let env = create_env();
    let (engine, _) = start_server(&env, &["sigterm", "launcher"], 30, "").await;
    let error = engine.call_tool("s__pid", json!({"padding": 9 << 20})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    assert_eq!(take_saved_state(&env), "sigterm");
}

#[tokio::test]
async fn server_that_ignores_eof_and_sigterm_is_killed() {
    let env = create_env();
    let (engine, pid) = start_server(&env, &["nothing"], 1, "").await;
    engine.shutdown().await;
    assert!(!fs::exists(format!("/proc/{pid}")).unwrap());
}
