//! A client that stalls or floods, or a plugin that hangs, neither blocks the CLI nor exhausts its memory.

use std::io::Read;

use serde_json::{Value, json};

use super::running::RunningCli;
use crate::support::{Mode, TestEnv, in_both_modes, run_and_capture, send_requests};

in_both_modes!(
    hung_calls_delay_neither_a_neighbour_nor_a_cancellation,
    pipelined_calls_past_a_plugins_limit_all_succeed,
    an_unread_stderr_blocks_no_request_and_loses_no_line,
    an_unread_stderr_does_not_prevent_the_exit,
);

#[cfg(unix)]
in_both_modes!(sigterm_cleans_up_and_exits_with_unread_output);

const HEALTHY: &str = "tool('echo', () => 'echo');";
/// Logs more bytes than a pipe's buffer holds.
const LOGGER: &str = "ctx.commands.register({ name: 'log', description: 'd', execute() {
    for (let n = 0; n < 200; n++) console.log(`${n} ${'x'.repeat(1000)}`);
    return 'logged';
} });";

async fn hung_calls_delay_neither_a_neighbour_nor_a_cancellation(env: TestEnv) {
    let plugins = [
        env.write_plugin("healthy", HEALTHY),
        env.write_plugin("hung", "tool('hang', () => new Promise(() => {}));"),
    ];
    let mut cli = RunningCli::spawn(env.create_command("run").args(plugins).arg("--timeout=600"));
    for id in 0..=8192 {
        cli.send(&json!({"id": id, "tool": "hang"}));
    }
    let overflow = cli.receive();
    assert_eq!((&overflow["id"], &overflow["error"]["code"]), (&json!(8192), &json!("limit_exceeded")));
    assert_eq!(cli.request(&json!({"id": "neighbour", "tool": "echo"}))["text"], "echo");
    // Call 8000 is queued, and call 0 is running.
    for id in [8000, 0] {
        let replies = [cli.request(&json!({"cancel": id})), cli.receive()];
        assert!(replies.iter().any(|reply| reply["id"] == id && reply["status"] == "aborted"), "{replies:?}");
    }
}

async fn pipelined_calls_past_a_plugins_limit_all_succeed(env: TestEnv) {
    let setup = "let count = 0; for (let n = 0; n < 8; n++) tool(`t${n}`, () => String(count++));";
    let requests: Vec<_> = (0..10_000).map(|id| json!({"id": id, "tool": format!("t{}", id % 8)})).collect();
    let (replies, _) =
        send_requests(env.create_command("run").arg(env.write_plugin("counter", setup)), &requests);
    assert_eq!(replies.len(), requests.len());
    assert_eq!(replies.iter().find(|reply| reply["status"] != "ok"), None);
}

async fn an_unread_stderr_blocks_no_request_and_loses_no_line(env: TestEnv) {
    let logger = env.write_plugin("logger", &format!("{LOGGER} {HEALTHY}"));
    let mut cli = RunningCli::spawn(env.create_command("run").arg(logger).arg("--approval-mode=cautious"));
    assert_eq!(cli.request(&json!({"command": "log"}))["text"], "logged");
    // The main thread logs a warning for this request.
    assert_eq!(cli.request(&json!({"tool": "echo"}))["status"], "denied");
    assert_eq!(cli.request(&json!({"reload": "logger"}))["status"], "ok");

    drop(cli.child.stdin.take());
    let mut log = String::new();
    cli.child.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    let numbers =
        log.lines().filter_map(|line| line.strip_prefix("[logger] ")?.split(' ').next()?.parse().ok());
    assert_eq!(numbers.collect::<Vec<usize>>(), Vec::from_iter(0..200));
    assert!(log.contains("--approval-mode denies") && cli.wait_for_exit().await.success());
}

async fn an_unread_stderr_does_not_prevent_the_exit(env: TestEnv) {
    let mut cli = RunningCli::spawn(env.create_command("run").arg(env.write_plugin("logger", LOGGER)));
    assert_eq!(cli.request(&json!({"command": "log"}))["text"], "logged");
    drop(cli.child.stdin.take());
    assert!(cli.wait_for_exit().await.success());
    assert_eq!(std::fs::read_to_string(env.path("home/logs/logger.log")).unwrap().lines().count(), 200);
}

#[cfg(unix)]
async fn sigterm_cleans_up_and_exits_with_unread_output(env: TestEnv) {
    let setup =
        format!("{LOGGER} tool('large', () => 'x'.repeat(1e6)); return () => console.log('cleaned up');");
    let plugin = env.write_plugin("logger", &setup);
    for (run_index, command) in ["run", "dev"].into_iter().enumerate() {
        let mut cli = RunningCli::spawn(env.create_command(command).arg(&plugin));
        cli.send(&json!({"command": "log"}));
        (0..8).for_each(|id| cli.send(&json!({"id": id, "tool": "large"})));
        assert_eq!(cli.receive()["text"], "logged");
        assert_eq!(cli.receive()["status"], "ok");
        assert!(cli.terminate().await.code().is_some(), "{command}");
        let log = std::fs::read_to_string(env.path("home/logs/logger.log")).unwrap();
        assert_eq!(log.matches("cleaned up").count(), run_index + 1, "{command}");
    }
}

#[cfg(all(unix, feature = "mcp"))]
#[tokio::test]
async fn sigterm_ends_an_http_server_whose_clients_stall() {
    let env = TestEnv::new(Mode::Thread);
    let mut cli = RunningCli::spawn(env.create_command("serve").args(["--http=0", "--json"]));
    let server = cli.receive();
    let url = url::Url::parse(server["url"].as_str().unwrap()).unwrap();
    let token = server["token"].as_str().unwrap();
    let partial_body = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: 9\r\n\r\n{{"
    );
    let complete = "GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n";
    let mut connections = ["GET /health HTTP/1.1\r\nho", &partial_body, complete].map(|request| {
        let mut connection = std::net::TcpStream::connect(url.authority()).unwrap();
        std::io::Write::write_all(&mut connection, request.as_bytes()).unwrap();
        connection
    });
    // The server has accepted the first two once it answers the third.
    connections[2].read_exact(&mut [0; 12]).unwrap();
    assert_eq!(cli.terminate().await.code(), Some(0));
}

#[test]
fn input_with_too_many_values_is_refused_before_it_is_parsed() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = env.write_plugin("healthy", HEALTHY);
    let many_values = format!("{{\"a\":[{}0]}}", "[[0]],".repeat(250_000));
    let too_long = format!("{{\"a\":\"{}\"}}", "x".repeat(32 << 20));
    let mut cli = RunningCli::spawn(env.create_command("run").arg(&plugin));
    for (input, expected_text) in [(many_values, "send fewer values"), (too_long, "longer than the limit")] {
        let reply = cli.request(&format!(r#"{{"id": 7, "tool": "echo", "input": {input}}}"#));
        assert!(
            reply["id"] == 7 && reply["error"]["message"].as_str().unwrap().contains(expected_text),
            "{reply}"
        );

        let (exit_code, reply, _) =
            run_and_capture(env.create_command("call").arg(&plugin).args(["echo", "-", "--json"]), input);
        assert!(exit_code == 1 && reply.contains(expected_text), "{reply}");
        assert_eq!(reply.parse::<Value>().unwrap()["error"]["code"], "limit_exceeded");
    }
    assert_eq!(cli.request(&json!({"tool": "echo"}))["text"], "echo");
}
