//! Native backends, through the program in `fixtures/echo-backend`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use isoplug::package::{PackageLimits, digest};
use isoplug::settings::SecretChange;
use isoplug::{
    CallContext, CancellationToken, Engine, ErrorKind, EventKind, Grants, Limits, Load, Result, State, Trust,
};
use serde_json::{Value, json};

use super::schemas::set_json_pointer;
use super::{
    TOKEN, assert_contains, create_limits, create_manifest, define_setting, define_tool, set_token,
    write_plugin,
};
use crate::support::{
    Mode, TestEnv, locate_fixture, run_with_stdin, send_requests, wait_until, with_timeout,
};

const TOOLS: &str = "words mirror process hold release say large log endless hang exit spawn unknown";

/// A timeout that a test expects to expire.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (built, program) =
        (directory.path().join("backend"), directory.path().with_file_name("echo-backend"));
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "-Dwarnings", "-Cstrip=symbols", "-Cpanic=abort", "-o"]).arg(&built);
    assert!(rustc.arg(locate_fixture("echo-backend/main.rs")).status().unwrap().success());
    fs::rename(built, &program).unwrap();
    program
});

fn write_package(env: &TestEnv, args: &[&str]) -> PathBuf {
    let tools: Vec<_> = TOOLS.split(' ').map(define_tool).collect();
    let contributes = json!({"tools": tools, "rpc": [{"method": "view.watch"}], "settings": [define_setting("token", "secret", "global")]});
    let target = json!({"path": "demo backend", "args": args});
    let runtime =
        json!({"protocol": "echo-jsonrpc-1", "targets": {"linux-amd64": target, "linux-arm64": target}});
    let directory =
        write_plugin(env, &set_json_pointer(create_manifest(contributes), "/runtime", runtime), "");
    // `cp` writes the program, because another test's fork could inherit this process's write descriptor and
    // cause `ETXTBSY`.
    assert!(
        Command::new("cp").arg(&*PROGRAM).arg(directory.join("demo backend")).status().unwrap().success()
    );
    directory
}

struct BackendFixture {
    engine: Engine,
    env: TestEnv,
}

impl BackendFixture {
    async fn new() -> Self {
        Self::with(&[], |_| {}).await.unwrap()
    }

    async fn with(args: &[&str], configure: impl FnOnce(&mut Limits)) -> Result<Self> {
        let (env, mut limits) = (TestEnv::new(Mode::Thread), create_limits());
        configure(&mut limits);
        let engine = env.builder().spare_isolate(false).limits(limits).build().unwrap();
        engine.load(write_package(&env, args), Trust::DeclaredAnd(Grants::none().exec_any())).await?;
        Ok(Self { engine, env })
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<Value> {
        let output = self.engine.call_tool(&format!("demo_{tool}"), arguments).await?;
        Ok(output.data.map_or(output.text.into(), Value::from))
    }

    /// Makes the backend write `text` to stdout in response to a call, with `$ID` replaced by the call's id.
    async fn write_raw_reply(&self, text: &str) -> Result<Value> {
        self.call("say", json!({"text": text})).await
    }

    async fn query_pid(&self) -> Value {
        self.call("process", json!({})).await.unwrap()["pid"].clone()
    }

    /// Returns the complete messages that the backend has received.
    fn read_transcript(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.env.path("home/data/default/demo/transcript.jsonl")).unwrap();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    fn list_requests(&self, method: &str) -> Vec<Value> {
        self.read_transcript().into_iter().filter(|line| line["method"] == method).collect()
    }

    fn get_status(&self) -> (State, u64) {
        let plugin = self.engine.plugin("demo").unwrap();
        (plugin.state, plugin.restarts)
    }
}

async fn wait_for_exit(pid: &Value) {
    // An orphan stays a zombie if no init process reaps it.
    wait_until(async || {
        fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
    })
    .await;
}

#[tokio::test]
async fn messages_follow_the_protocol_from_handshake_to_shutdown() {
    let fixture = BackendFixture::new().await;
    assert_eq!(fixture.call("words", json!({"text": "to be or not"})).await.unwrap(), json!({"words": 4}));
    set_token(&fixture.engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    let pid = fixture.query_pid().await;
    fixture.engine.shutdown().await;
    assert!(!Path::new(&format!("/proc/{pid}")).exists());

    let [initialize, words, changed, process, shutdown] = &fixture.read_transcript()[..] else {
        panic!("{:?}", fixture.read_transcript())
    };
    let digest = digest(&fixture.env.path("demo"), &PackageLimits::ECHO).unwrap();
    let params = json!({
        "protocol": "echo-jsonrpc-1",
        "echo": {"api": 1, "version": "0.1.0"},
        "plugin": {"id": "demo", "version": "1.2.3", "digest": digest},
        "capabilities": ["tool.invoke", "ui.invoke", "ui.events", "cancellation"],
    });
    assert_eq!(
        *initialize,
        json!({"jsonrpc": "2.0", "id": 1, "method": "echo.initialize", "params": params})
    );
    assert_eq!((&words["id"], &words["params"]["config"]), (&json!(2), &json!({})));
    let params = json!({"scope": "global", "workspaceId": ""});
    assert_eq!(*changed, json!({"jsonrpc": "2.0", "method": "echo.configChanged", "params": params}));
    assert_eq!(process["params"]["config"], json!({"token": TOKEN}));
    assert_eq!(*shutdown, json!({"jsonrpc": "2.0", "id": 4, "method": "echo.shutdown", "params": {}}));
}

#[test]
fn backend_needs_a_grant_and_gets_a_minimal_environment() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_package(&env, &["two words", "$HOME"]);
    let call = |flags: &[&str]| {
        let mut call = env.create_command("call");
        call.arg(&plugin).args(["demo_process", "--secret=token=DEMO_TOKEN"]).args(flags);
        run_with_stdin(call.env("DEMO_TOKEN", TOKEN).env("LANG", "C").env("SHOWN", "yes"), "")
    };
    let error = call(&[]);
    assert_eq!(error.status.code(), Some(1));
    assert_contains(String::from_utf8_lossy(&error.stderr), "if you trust it, pass --allow-exec");
    assert!(!env.path("home/data/default/demo/transcript.jsonl").exists());

    for grant in ["--allow-exec".to_owned(), format!("--allow-exec={}/demo backend", plugin.display())] {
        let output = call(&[&grant, "--allow-env=SHOWN"]);
        let process: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(process["args"], json!(["two words", "$HOME"]));
        let mut variables: Vec<_> =
            process["env"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        variables
            .retain(|entry| !["PATH=", "TMP", "TEMP=", "LC_ALL="].iter().any(|name| entry.starts_with(name)));
        let own = "ECHO_PLUGIN_ID=demo ECHO_PLUGIN_PROTOCOL=echo-jsonrpc-1 ECHO_PLUGIN_VERSION=1.2.3";
        assert_eq!(variables.join(" "), format!("{own} LANG=C SHOWN=yes"));
    }
}

#[cfg(feature = "store")]
#[tokio::test]
async fn approval_starts_a_backend_even_with_the_store_in_its_workspace() {
    use isoplug::store::{Source, Start};

    let env = TestEnv::new(Mode::Thread);
    let plugin = write_package(&env, &[]);
    let manifest = fs::read_to_string(plugin.join("echo-plugin.json")).unwrap().parse().unwrap();
    write_plugin(
        &env,
        &set_json_pointer(manifest, "/permissions", json!([{"name": "filesystem", "reason": "To index"}])),
        "",
    );
    let engine = env.builder().workspace(env.path("")).limits(create_limits()).build().unwrap();
    let store = engine.store();
    let _following = store.follow(|_, load| Some(load)).await.unwrap();
    let stage = store.stage(Source::Path(plugin)).await.unwrap();
    assert!(!env.path("home/data/default/demo/transcript.jsonl").exists());

    store.approve(&stage.id, Start::AsBefore).await.unwrap();
    let params = engine.call_tool("demo_mirror", json!({})).await.unwrap().data.unwrap();
    assert_eq!(params["scope"]["workspace"]["roots"][0]["path"], json!(engine.workspace()));
    engine.shutdown().await;
}

#[tokio::test]
async fn a_program_must_be_executable() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_package(&env, &[]);
    fs::set_permissions(plugin.join("demo backend"), std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .unwrap();
    assert_contains(
        env.build_engine().load_with(Load::new(plugin, Trust::Declared)).await.unwrap_err(),
        "chmod +x",
    );
}

#[tokio::test]
async fn concurrent_calls_complete_in_any_order() {
    let fixture = BackendFixture::new().await;
    let held = join_all((0..200).map(|index| fixture.call("hold", json!({"text": format!("call {index}")}))));
    let release = async {
        wait_until(async || fixture.list_requests("tools.hold").len() == 200).await;
        fixture.call("release", json!({})).await
    };
    for (index, result) in tokio::join!(held, release).0.into_iter().enumerate() {
        assert_eq!(result.unwrap(), format!("call {index}"));
    }
}

#[tokio::test]
async fn whole_numbers_arrive_as_integers() {
    let fixture = BackendFixture::new().await;
    let params = fixture.call("mirror", json!({"n": [5.0, 0.5, u64::MAX, 1e300]})).await.unwrap();
    assert_eq!(params["arguments"], json!({"n": [5, 0.5, u64::MAX, 1e300]}));
}

#[tokio::test]
async fn cancelled_or_timed_out_call_sends_a_cancel_request() {
    let (fixture, token) = (BackendFixture::new().await, CancellationToken::new());
    let cancellable = fixture.engine.with(CallContext::new().cancellation(token.clone()));
    let cancel = async {
        wait_until(async || !fixture.list_requests("tools.hold").is_empty()).await;
        token.cancel();
    };
    let (cancelled, ()) = tokio::join!(cancellable.call_tool("demo_hold", json!({})), cancel);
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Aborted);
    let timed_out = fixture
        .engine
        .with(CallContext::new().timeout(SHORT_TIMEOUT))
        .call_tool("demo_hold", json!({}))
        .await;
    assert_eq!(timed_out.unwrap_err().kind(), ErrorKind::Timeout);

    // The backend now replies to both calls, and the engine discards the replies.
    assert_eq!(fixture.call("release", json!({})).await.unwrap(), 2);
    let cancel_requests: Vec<_> =
        fixture.list_requests("$/cancelRequest").iter().map(|line| line["params"].clone()).collect();
    assert_eq!(cancel_requests, [json!({"id": 2}), json!({"id": 3})]);
    assert_eq!(fixture.get_status(), (State::Active, 0));
}

#[tokio::test]
async fn unload_cancels_calls_and_kills_an_unresponsive_backend() {
    let fixture =
        BackendFixture::with(&["stubborn"], |limits| limits.cleanup = SHORT_TIMEOUT * 3).await.unwrap();
    let (pid, child) = (fixture.query_pid().await, fixture.call("spawn", json!({})).await.unwrap());
    let unload = async {
        wait_until(async || !fixture.list_requests("tools.hold").is_empty()).await;
        fixture.engine.unload("demo").await.unwrap();
    };
    assert_eq!(
        tokio::join!(fixture.call("hold", json!({})), unload).0.unwrap_err().kind(),
        ErrorKind::Aborted
    );
    wait_for_exit(&pid).await;
    wait_for_exit(&child).await;
    let methods: Vec<_> = fixture.read_transcript().iter().map(|line| line["method"].clone()).collect();
    assert_eq!(methods[3..], ["tools.hold", "$/cancelRequest", "echo.shutdown"]);
}

#[tokio::test]
async fn a_backend_saves_before_it_is_killed() {
    const SCRIPT: &str = r#"#!/bin/sh
        save() { sleep 0.7; echo saving; echo saved > "$1"; exit; }
        trap 'save sigterm' TERM
        read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocol":"echo-jsonrpc-1"}}'
        read -r _; echo 'not JSON'
        while [ "$1" = deaf ]; do sleep 1; done
        cat > /dev/null; save eof"#;
    for (argument, expected_file) in [("reading", "eof"), ("deaf", "sigterm")] {
        let env = TestEnv::new(Mode::Thread);
        let directory = write_package(&env, &[argument]);
        let copy = Command::new("cp")
            .arg(env.write_file("script", SCRIPT))
            .arg(directory.join("demo backend"))
            .status();
        assert!(copy.unwrap().success());
        let engine = env.builder().limits(create_limits()).build().unwrap();
        engine.load(directory, Trust::DeclaredAnd(Grants::none().exec_any())).await.unwrap();
        assert_eq!(engine.call_tool("demo_words", json!({})).await.unwrap_err().kind(), ErrorKind::Crashed);
        wait_until(async || engine.plugin("demo").unwrap().restarts == 1).await;
        assert!(env.path("home/data/default/demo").join(expected_file).exists(), "{argument}");
    }
}

#[tokio::test]
async fn ui_events_reach_the_stream_redacted() {
    let fixture = BackendFixture::new().await;
    set_token(&fixture.engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    let mut events = fixture.engine.events();
    let params = fixture.engine.call_rpc("demo", "ui-1", "view.watch", Value::Null).await.unwrap();
    assert_eq!(params["config"]["token"], "[REDACTED]");
    for expected in ["one", "two"] {
        let EventKind::Ui { session, topic, data } = with_timeout(events.next()).await.unwrap().kind else {
            panic!()
        };
        assert_eq!(json!([session, topic, data]), json!(["ui-1", expected, {"token": "[REDACTED]"}]));
    }
}

#[tokio::test]
async fn the_log_is_redacted_and_rotated() {
    let fixture = BackendFixture::new().await;
    set_token(&fixture.engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    fixture.call("log", json!({"text": "x".repeat(10_000), "count": 500})).await.unwrap();
    fixture.call("log", json!({"text": "y".repeat(100_000), "count": 1})).await.unwrap();
    fixture.call("log", json!({"text": "last", "count": 1})).await.unwrap();
    let log = fixture.engine.log_file("demo");
    wait_until(async || log.tail().unwrap().ends_with("info last {\"token\":\"[REDACTED]\"}\n")).await;
    assert!((1_000_000..=1 << 20).contains(&log.tail().unwrap().len()));

    let files: Vec<_> = fs::read_dir(fixture.env.path("home/logs")).unwrap().flatten().collect();
    assert_eq!(files.len(), 2);
    for text in files.iter().map(|file| fs::read_to_string(file.path()).unwrap()) {
        assert!(text.len() <= 2 << 20 && !text.contains(TOKEN));
        assert!(text.lines().all(|line| line.len() < 17_000));
    }
}

#[tokio::test]
async fn the_short_lines_of_a_secret_are_redacted_from_the_log() {
    let fixture = BackendFixture::new().await;
    set_token(&fixture.engine, SecretChange::Memory("{\nhunter2\n}".into())).await.unwrap();
    fixture.call("log", json!({"text": "{ hunter2 }", "count": 1})).await.unwrap();
    let log = fixture.engine.log_file("demo");
    wait_until(async || log.tail().unwrap().contains("token")).await;
    assert!(log.tail().unwrap().contains("info { [REDACTED] } {"));
}

#[tokio::test]
async fn malformed_responses_fail_only_their_own_call() {
    let fixture = BackendFixture::new().await;
    let noise =
        "\n \r\n{\"jsonrpc\":\"2.0\",\"method\":\"other\"}\n{\"jsonrpc\":\"2.0\",\"id\":999,\"result\":1}\n";
    assert_eq!(
        fixture
            .write_raw_reply(&format!("{noise} {{\"jsonrpc\":\"2.0\",\"id\":\"$ID\",\"result\":7}}\r"))
            .await
            .unwrap(),
        7
    );
    assert_eq!(
        fixture.write_raw_reply(r#"{"jsonrpc":"2.0","id":$ID,"result":null,"error":null}"#).await.unwrap(),
        Value::Null
    );
    let lone_surrogate = concat!('\u{feff}', r#"{"jsonrpc":"2.0","id":$ID,"result":"cut \ud83d"}"#);
    assert_eq!(fixture.write_raw_reply(lone_surrogate).await.unwrap(), "cut \u{fffd}");
    assert_contains(
        fixture.write_raw_reply(r#"{"jsonrpc":"2.0","id":$ID}"#).await.unwrap_err(),
        "neither a result nor an error",
    );
    assert_contains(fixture.call("unknown", json!({})).await.unwrap_err(), "-32601: no such method");
    let deep =
        format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(fixture.write_raw_reply(&deep).await.unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(
        fixture.call("large", json!({"count": 4 << 20})).await.unwrap_err().kind(),
        ErrorKind::LimitExceeded
    );
    fixture.call("large", json!({"count": (4 << 20) - 2})).await.unwrap();
    assert_eq!(fixture.get_status(), (State::Active, 0));
}

#[tokio::test]
async fn a_line_that_breaks_the_protocol_is_a_crash() {
    let fixture = BackendFixture::with(&[], |limits| limits.crashes = 100).await.unwrap();
    for (line, expected_message) in [
        ("debug: here", "log to stderr; the backend wrote: debug: here"),
        (r#"[{"jsonrpc":"2.0","id":$ID,"result":1}]"#, "one JSON-RPC object"),
        (r#"{"jsonrpc":"1.0","id":$ID,"result":1}"#, "\"jsonrpc\": \"2.0\""),
        (r#"{"jsonrpc":"2.0","id":null,"result":1}"#, "an id must be"),
        (r#"{"jsonrpc":"2.0","id":$ID,"error":"no"}"#, "an error {code, message}"),
        (r#"{"jsonrpc":"2.0","id":-1,"result":1}"#, "an id must be"),
    ] {
        let pid = fixture.query_pid().await;
        let crash = fixture.write_raw_reply(line).await.unwrap_err();
        assert_eq!(crash.kind(), ErrorKind::Crashed);
        assert_contains(crash, expected_message);
        wait_for_exit(&pid).await;
    }
    assert_contains(
        fixture.call("endless", json!({})).await.unwrap_err(),
        "longer than the limit of 8388608 bytes",
    );
    fixture.query_pid().await;
    assert_eq!(fixture.get_status(), (State::Active, 7));
}

#[tokio::test]
async fn corrupted_line_is_ignored_or_crashes_the_backend() {
    let fixture =
        BackendFixture::with(&[], |limits| (limits.crashes, limits.backoff) = (1000, Duration::ZERO))
            .await
            .unwrap();
    let (random, mut crash_count) = (&mut Rng::with_seed(8), 0);
    let pieces = ["\"", "{", "}", "[", ",", ":", "null", "-", "1e999", "é", " ", "\r", ""];
    for _ in 0..40 {
        let mut line =
            r#"{"jsonrpc":"2.0","method":"echo.uiEvent","params":{"sessionId":"s","topic":"t"}}"#.to_owned();
        let index = random.usize(..line.len());
        line.replace_range(index..=index, random.choice(pieces).unwrap());
        let is_json = line.parse::<Value>().is_ok();
        match fixture
            .write_raw_reply(&format!("{line}\n{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":7}}"))
            .await
        {
            Ok(result) => assert!(result == 7 && is_json, "{line}"),
            Err(crash) => {
                assert_eq!(crash.kind(), ErrorKind::Crashed, "{line}");
                crash_count += 1;
            }
        }
    }
    fixture.query_pid().await;
    assert_eq!(fixture.get_status(), (State::Active, crash_count));
    assert!((1..40).contains(&crash_count));
}

#[tokio::test]
async fn a_failed_handshake_fails_the_load() {
    for (fault, expected_message) in
        [("banner", "the backend wrote: demo backend 1.0, ready"), ("other-protocol", "must return")]
    {
        assert_contains(BackendFixture::with(&[fault], |_| {}).await.err().unwrap(), expected_message);
    }
    let error =
        BackendFixture::with(&["mute"], |limits| limits.activation = SHORT_TIMEOUT).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
}

#[tokio::test]
async fn a_backend_that_stops_reading_is_replaced() {
    let fixture = BackendFixture::with(&[], |limits| limits.background = SHORT_TIMEOUT).await.unwrap();
    let pid = fixture.query_pid().await;
    fixture.call("hang", json!({})).await.unwrap();
    let short_timeout_scope = fixture.engine.with(CallContext::new().timeout(SHORT_TIMEOUT));
    // The arguments exceed the pipe's buffer.
    let stuck = short_timeout_scope.call_tool("demo_words", json!({"text": "x".repeat(500_000)})).await;
    assert_eq!(stuck.unwrap_err().kind(), ErrorKind::Timeout);
    assert_ne!(fixture.query_pid().await, pid);
    wait_for_exit(&pid).await;
}

#[tokio::test]
async fn a_crash_loop_is_quarantined_until_a_reload() {
    let fixture = BackendFixture::new().await;
    for _ in 0..3 {
        // The backend's child keeps stdout open, and is killed with the backend.
        let child = fixture.call("spawn", json!({})).await.unwrap();
        let crash = fixture.call("exit", json!({})).await.unwrap_err();
        assert_eq!((crash.kind(), crash.may_have_run()), (ErrorKind::Crashed, true));
        wait_for_exit(&child).await;
    }
    assert_eq!(fixture.list_requests("tools.exit").len(), 3, "a call was retried");
    assert_eq!(fixture.call("words", json!({})).await.unwrap_err().kind(), ErrorKind::Quarantined);
    assert_eq!(fixture.engine.tools(), []);
    fixture.engine.reload("demo").await.unwrap();
    fixture.query_pid().await;
}

#[tokio::test]
async fn failed_starts_count_as_crashes() {
    let fixture = BackendFixture::with(&["starts-once"], |_| {}).await.unwrap();
    fixture.call("exit", json!({})).await.unwrap_err();
    let error = fixture.call("words", json!({})).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Quarantined, false));
    assert_contains(error, "exit status: 7");
}

#[tokio::test]
async fn changed_files_block_a_respawn() {
    let fixture = BackendFixture::new().await;
    fixture.env.write_file("demo/.added", "");
    fixture.call("exit", json!({})).await.unwrap_err();
    assert_contains(fixture.call("words", json!({})).await.unwrap_err(), "files have changed");
    assert_eq!(fixture.list_requests("echo.initialize").len(), 1);
}

#[test]
fn python_bytecode_caching_is_disabled() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("demo/helper.py", "");
    let output = run_with_stdin(
        env.create_command("call").arg(write_package(&env, &[])).args(["demo_process", "--allow-exec"]),
        "",
    );
    assert_contains(String::from_utf8_lossy(&output.stdout), "PYTHONDONTWRITEBYTECODE=1");
}

#[test]
fn suggested_flag_is_shell_quoted() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_package(&env, &[]);
    let output = run_with_stdin(env.create_command("inspect").arg(&plugin).arg("--allow-exec=another"), "");
    let flag = format!("--allow-exec='{}/demo backend';", plugin.display());
    assert_contains(String::from_utf8_lossy(&output.stderr), &flag);
}

#[test]
fn the_line_protocol_watches_ui_events() {
    let env = TestEnv::new(Mode::Thread);
    let call = json!({"rpc": {"plugin": "demo", "method": "view.watch"}});
    let requests = [json!({"watch": "demo"}), call, json!({"next": 1}), json!({"watch": "absent"})];
    let (replies, _) =
        send_requests(env.create_command("run").arg(write_package(&env, &[])).arg("--allow-exec"), &requests);
    assert_eq!(replies[2]["event"], json!({"session": "cli", "topic": "one", "data": {}}));
    assert_eq!(replies[3]["error"]["code"], "not_found");
}
