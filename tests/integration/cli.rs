//! The CLI's commands, their exit codes, and edge cases of the line protocol.

mod overload;
mod require;
mod running;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{ISOPLUG, Mode, TestEnv, in_both_modes, run_and_capture, run_with_stdin, send_requests};

in_both_modes!(
    inspect_shows_contributions,
    call_prints_the_result_or_the_failure,
    a_bad_line_gets_an_error_reply,
    requests_with_ids_run_concurrently_and_can_be_cancelled,
    run_loads_the_home_directory,
    plugin_text_has_control_characters_escaped,
);

const ECHO: &str = "tool('echo', ({ text }) => text);
                    tool('data', (args) => ({ resultObject: args }));
                    tool('fail', () => { throw new Error('broke'); });";

fn run_validate(env: &TestEnv, arguments: &[&str]) -> (i32, String, String) {
    run_and_capture(Command::new(ISOPLUG).arg("validate").args(arguments).current_dir(env.path("")), "")
}

async fn inspect_shows_contributions(env: TestEnv) {
    let demo = env.write_plugin("demo", &format!("{ECHO} ctx.hooks.on('chat.params', () => {{}});"));
    let (code, output_text, _) =
        run_and_capture(env.create_command("inspect").arg(&demo).arg("--allow-env=EDITOR"), "");
    assert_eq!(code, 0);
    for row in ["demo: active", "chat.params", "demo-echo()  echo", "env: EDITOR"] {
        assert!(output_text.contains(row), "{row} is not in {output_text}");
    }
    let (code, output_text, _) =
        run_and_capture(env.create_command("inspect").arg("--json").args([demo, env.path("gone")]), "");
    let plugins = &output_text.parse::<Value>().unwrap()["plugins"];
    assert_eq!((code, &plugins[0]["tools"][2]["name"]), (1, &json!("demo-fail")));
    assert_eq!(plugins[1]["error"]["code"], "not_found");
}

async fn call_prints_the_result_or_the_failure(env: TestEnv) {
    let demo = env.write_plugin("demo", ECHO);
    let call = |arguments: &[&str], input| {
        run_and_capture(env.create_command("call").arg(&demo).args(arguments), input)
    };
    assert_eq!(call(&["echo", r#"{"text": "hé"}"#], ""), (0, "hé\n".into(), String::new()));
    assert_eq!(call(&["data", "-"], "\u{feff}{\"n\": 1}\r\n").1, "{\n  \"n\": 1\n}\n");
    assert_eq!(call(&["--json", "echo", r#"{"text": "a"}"#], "").1, "{\"status\":\"ok\",\"text\":\"a\"}\n");
    for (arguments, expected_code, message) in [
        (&["fail"][..], 1, "error[threw]: demo: broke (at "),
        (&["missing"], 1, "demo-echo, demo-data"),
        (&["echo", "{text: 1}"], 2, "not valid JSON"),
        (&["echo", "--timeout=0"], 2, "positive number"),
        (&["echo", "--options=demo=[]"], 2, "JSON object"),
        (&["echo", "--workspace=gone"], 2, "not a directory"),
        (&[], 2, "Usage"),
    ] {
        let (code, output_text, log) = call(arguments, "");
        assert!(
            code == expected_code && output_text.is_empty() && log.contains(message),
            "{arguments:?}: {code} {log}"
        );
    }
    let (code, _, log) = run_and_capture(
        env.create_command("call").arg(env.write_plugin("bad", "throw new Error('early');")).arg("x"),
        "",
    );
    assert!(code == 1 && log.contains("plugin.setup_failed: early"), "{log}");
}

async fn a_bad_line_gets_an_error_reply(env: TestEnv) {
    let deep = "[".repeat(100_000);
    let invalid_lines: [&[u8]; 10] = [
        b"not json",
        b"[]",
        b"{}",
        b"\"\xff\"",
        br#"{"list": "cats"}"#,
        br#"{"tool": "echo", "hook": "chat.params"}"#,
        br#"{"tool": "echo", "inptu": {}}"#,
        br#"{"tool": "echo", "args": "text"}"#,
        br#"{"id": null, "command": 7}"#,
        deep.as_bytes(),
    ];
    let last = "\r\n\n  \r\n\u{feff}{\"tool\": \"echo\", \"input\": {\"text\": \"fine\"}}";
    let input = [&invalid_lines.join(&b'\n'), last.as_bytes()].concat();
    let (code, replies, _) =
        run_and_capture(env.create_command("run").arg(env.write_plugin("demo", ECHO)), input);
    let mut replies: Vec<Value> = replies.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((code, replies.pop().unwrap()), (0, json!({"status": "ok", "text": "fine"})));
    assert_eq!(replies.len(), invalid_lines.len());
    assert!(
        replies.iter().all(|reply| reply["error"]["code"] == "invalid_input" && reply.get("id").is_none())
    );
}

async fn requests_with_ids_run_concurrently_and_can_be_cancelled(env: TestEnv) {
    let wait =
        "tool('wait', (_args, _context, result) => new Promise(() => result.attachResult('started')));";
    let mut run = env.create_command("run");
    let run = run
        .arg(env.write_plugin("demo", &format!("{ECHO} {wait}")))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = run.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut send = |request: Value, replies| {
        writeln!(child.stdin.as_ref().unwrap(), "{request}").unwrap();
        lines.by_ref().take(replies).map(|line| line.unwrap().parse().unwrap()).collect::<Vec<Value>>()
    };
    let started = send(json!({"id": 1, "tool": "wait", "progress": true}), 1);
    assert_eq!(started, [json!({"id": 1, "progress": {"append": "started"}})]);
    let concurrent_replies = send(json!({"id": "two", "tool": "echo", "input": {"text": "a"}}), 1);
    assert_eq!(concurrent_replies, [json!({"id": "two", "status": "ok", "text": "a"})]);
    assert_eq!(send(json!({"id": 3, "list": 7}), 1)[0]["id"], 3);
    let replies = send(json!({"cancel": 1}), 2);
    assert!(replies.contains(&json!({"status": "ok"})));
    assert!(replies.iter().any(|reply| reply["id"] == 1 && reply["status"] == "aborted"));
    assert_eq!(send(json!({"cancel": 1}), 1)[0]["error"]["code"], "not_found");
    assert!(child.wait().unwrap().success());
}

async fn run_loads_the_home_directory(env: TestEnv) {
    let list_plugins =
        || send_requests(&mut env.create_command("run"), &[json!({"list": "plugins"})]).0[0]["items"].clone();
    assert_eq!(list_plugins(), json!([]));
    env.write_file("home/plugins/dropped.mjs", "export default { id: 'dropped', setup() {} };");
    env.write_file("home/plugins/only-settings/settings.json", "{}");
    let items = list_plugins();
    assert_eq!((&items[0]["id"], items.get(1)), (&json!("dropped"), None));
}

async fn plugin_text_has_control_characters_escaped(env: TestEnv) {
    let setup = r"const description = '\x1b[2J\x9b\u202e\n[other] forged';
                  console.log(description);
                  tool('say', () => description, { description });
                  tool('fail', () => { throw new Error(description); });";
    let demo = env.write_plugin("demo", setup);
    let inspected = run_and_capture(env.create_command("inspect").arg(&demo), "");
    let called = run_and_capture(env.create_command("call").arg(&demo).arg("fail"), "");
    let ran = run_and_capture(env.create_command("run").arg(&demo), r#"{"tool": "say"}"#);
    assert_eq!(ran.1.parse::<Value>().unwrap()["text"], "\x1b[2J\u{9b}\u{202e}\n[other] forged");
    for text in [inspected.1, inspected.2, called.2, ran.1] {
        assert!(text.contains("forged") && !text.contains("\n[other]"), "{text:?}");
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
}

#[test]
fn validate_finds_errors_without_running_code() {
    let env = TestEnv::new(Mode::Process);
    env.write_file("all/healthy/opendesk.plugin.json", r#"{"id": "healthy", "minOpenDeskVersion": "2.0.0"}"#);
    env.write_file("all/healthy/index.mjs", "for (;;);");
    let (code, output_text, _) = run_validate(&env, &["all/healthy", "--host-version=2.0.0"]);
    assert!(code == 0 && output_text.starts_with("healthy: valid\n  warning: "), "{output_text}");
    assert!(run_validate(&env, &["all/healthy"]).1.contains("plugin.opendesk_version_too_old"));
    assert_eq!(run_validate(&env, &["all/healthy", "--host-version=soon"]).0, 2);

    env.write_file("single.mjs", "import './all/healthy/index.mjs';");
    assert_eq!(run_validate(&env, &["single.mjs"]).0, 0);

    env.write_file("all/faulty/opendesk.plugin.json", r#"{"id": "faulty", "entry": "index.mjs"}"#);
    env.write_file("all/faulty/package.json", r#"{"opendesk": {"id": "other"}}"#);
    env.write_file(
        "all/faulty/index.mjs",
        "import './lib.mjs';\nimport 'left-out';\nimport '../healthy/index.mjs';",
    );
    env.write_file("all/faulty/lib.mjs", "const a = ;");
    let (code, output_text, _) = run_validate(&env, &["all", "--json"]);
    assert_eq!((code, &output_text.parse::<Value>().unwrap()["plugins"][1]["id"]), (1, &json!("healthy")));
    for finding in ["id: the value differs", "index.mjs:2:8", "lib.mjs:1:11", "outside the plugin"] {
        assert!(output_text.contains(finding), "{finding} is not in {output_text}");
    }
}

#[test]
fn validate_survives_deep_nesting() {
    let env = TestEnv::new(Mode::Process);
    let deep = "[".repeat(500_000);
    env.write_file("all/code.mjs", &deep);
    env.write_file("all/manifest/opendesk.plugin.json", &deep);
    env.write_file(
        "all/skill/opendesk.plugin.json",
        r#"{"id": "skill", "contributions": {"skills": ["."]}}"#,
    );
    env.write_file("all/skill/SKILL.md", format!("---\nname:\n  {}x\n---", "- ".repeat(100_000)));
    let (code, output_text, _) = run_validate(&env, &["all"]);
    assert_eq!((code, output_text.matches(": invalid\n").count()), (1, 3), "{output_text}");
}

#[test]
fn unparsable_request_keeps_its_id() {
    let output = run_with_stdin(
        &mut TestEnv::new(Mode::Thread).create_command("run"),
        r#"{"tool": "cut \ud83d", "id": 7}"#,
    );
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!("invalid_input")));
}

#[test]
fn utf16_input_gets_an_encoding_error() {
    let env = TestEnv::new(Mode::Thread);
    let encode_utf16 =
        |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let (_, replies, _) =
        run_and_capture(&mut env.create_command("run"), encode_utf16("{\"list\": \"tools\"}\r\n{}"));
    assert_eq!(replies.matches("not UTF-8").count(), 2, "{replies}");

    for (id, file) in [("typed", "tsconfig.json"), ("dependent", "node_modules/dep/package.json")] {
        env.write_file(
            &format!("{id}/opendesk.plugin.json"),
            json!({"id": id, "entry": "index.ts"}).to_string(),
        );
        env.write_file(
            &format!("{id}/index.ts"),
            format!("import 'dep'; export default {{ id: '{id}', setup() {{}} }};"),
        );
        env.write_file(&format!("{id}/node_modules/dep/index.js"), "");
        env.write_file(&format!("{id}/{file}"), encode_utf16("{}"));
        for (code, output_text, _) in
            [run_validate(&env, &[id]), run_and_capture(env.create_command("inspect").arg(env.path(id)), "")]
        {
            assert!(
                code == 1 && output_text.contains(".json is not valid JSON in UTF-8"),
                "{file}: {output_text}"
            );
        }
    }
}
