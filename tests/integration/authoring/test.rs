use serde_json::{Value, json};

use crate::support::{Mode, TestEnv, in_both_modes, run_and_capture};

in_both_modes!(
    mock_replies_and_secrets_are_supplied,
    permissions_apply_to_mock_replies,
    unmatched_and_unused_mock_requests_fail
);

const CLIENT: &str = "export default { id: 'client', permissions: { network: ['api.test'], secrets: ['key'] },
  setup(ctx) {
    ctx.tools.register({ name: 'get', description: 'd', parameters: { type: 'object' },
      async execute({ url, body, streamed, keyed }) {
        const headers = keyed ? { Authorization: await ctx.runtime.secret('key') } : {};
        const init = body ? { method: 'POST', body: streamed ? new Blob([body]).stream() : body, duplex: 'half' } : {};
        const reply = await fetch(url, { headers, ...init }).catch((error) => { throw error.cause ?? error; });
        return `${reply.status} ${reply.headers.get('content-type')} ${await reply.text()}`;
      } });
  } };";

/// Runs a scenario with these `fields` against `../plugins/demo.mjs`. Returns the exit code and the report.
fn run_scenario(env: &TestEnv, mut fields: Value, flags: &[&str]) -> (i32, String) {
    (fields["version"], fields["plugins"]) = (json!(1), json!(["../plugins/demo.mjs"]));
    let file = env.write_file("tests/a.scenario.json", fields.to_string());
    let (code, report, errors) = run_and_capture(env.create_command("test").arg(file).args(flags), "");
    assert_eq!(errors, "");
    (code, report)
}

fn assert_passes(env: &TestEnv, fields: Value, flags: &[&str]) {
    let (code, report) = run_scenario(env, fields, flags);
    assert!(code == 0 && report.ends_with("1 passed, 0 failed\n"), "{report}");
}

fn assert_fails(env: &TestEnv, fields: Value, parts: &[&str]) -> String {
    let (code, report) = run_scenario(env, fields, &[]);
    assert!(code == 1 && parts.iter().all(|part| report.contains(part)), "{parts:?} in:\n{report}");
    report
}

fn create_get_step(input: Value, reply: Value) -> Value {
    json!({"request": {"tool": "get", "input": input}, "reply": reply})
}

async fn mock_replies_and_secrets_are_supplied(env: TestEnv) {
    env.write_file("plugins/demo.mjs", CLIENT);
    let (flaky, post) = (json!({"url": "https://api.test/flaky"}), "https://api.test/post");
    let scenario = json!({
        "secrets": {"client:key": "canned-secret"},
        "http": [
            {"request": {"url": "https://api.test/v1", "query": {"q": "Tromsø"}, "headers": {"Authorization": "canned-secret"}},
             "reply": {"json": {"key": "canned-secret"}}},
            {"request": flaky, "reply": {"error": "the line is down"}},
            {"request": flaky, "reply": {"status": 302, "headers": {"location": "/"}}},
            {"request": {"url": "https://api.test"}, "reply": {"status": 404, "body": "gone"}},
            {"request": {"method": "post", "json": {"n": 1}}, "reply": {"status": 201}},
        ],
        "steps": [
            create_get_step(json!({"url": "https://api.test/v1?q=Tromsø&more", "keyed": true}),
                json!({"text": r#"200 application/json {"key":"[REDACTED]"}"#})),
            create_get_step(flaky.clone(), json!({"error": {"message": {"$contains": "the line is down"}}})),
            create_get_step(flaky.clone(), json!({"text": "404 null gone"})),
            create_get_step(flaky.clone(), json!({"text": "404 null gone"})),
            create_get_step(json!({"url": post, "body": r#"{"n": 1}"#}), json!({"text": "201 null "})),
            create_get_step(json!({"url": post, "body": r#"{"n": 1}"#, "streamed": true}), json!({"text": "201 null "})),
        ],
    });
    assert_passes(&env, scenario, &[]);
}

async fn permissions_apply_to_mock_replies(env: TestEnv) {
    env.write_file("plugins/demo.mjs", CLIENT);
    let redirect = json!({"status": 302, "headers": {"location": "https://other.test/"}});
    let scenario = |reply: Value| {
        json!({
            "http": [{"request": {"url": "https://api.test/"}, "reply": redirect},
                     {"request": {"url": "https://other.test/"}, "reply": {"body": "reached"}}],
            "steps": [create_get_step(json!({"url": "https://other.test/"}), reply.clone()), create_get_step(json!({"url": "https://api.test/"}), reply)],
        })
    };
    let denied = scenario(json!({"error": {"code": "permission_denied"}}));
    assert!(!assert_fails(&env, denied, &["http[1] was never requested"]).contains("step "));
    assert_passes(&env, scenario(json!({"text": "200 null reached"})), &["--allow-net=other.test"]);
}

async fn unmatched_and_unused_mock_requests_fail(env: TestEnv) {
    env.write_file("plugins/demo.mjs", CLIENT);
    let scenario = json!({
        "secrets": {"key": "canned-secret"},
        "http": [{"request": {"url": "https://api.test/a", "headers": {"authorization": "other"}}, "reply": {}}],
        "steps": [create_get_step(json!({"url": "https://api.test/a", "keyed": true}), json!({"status": "error"}))],
    });
    let expected_mismatch = r#"http[0].request.headers.authorization: expected "other", found "[REDACTED]""#;
    let report = assert_fails(
        &env,
        scenario,
        &["no canned reply matches GET https://api.test/a", expected_mismatch, "never requested"],
    );
    assert!(!report.contains("canned-secret"), "{report}");
}

#[cfg(feature = "mcp")]
#[test]
fn a_remote_mcp_server_is_not_connected_to() {
    let (env, listener) = (TestEnv::new(Mode::Thread), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let server =
        json!({"name": "far", "transport": "streamableHttp", "url": format!("http://{address}/mcp")});
    env.write_plugin("demo", &format!("ctx.mcps.registerServer({server});"));
    let steps = json!([{"request": {"list": "tools"}, "reply": {"items": []}}]);
    let scenario = json!({"flags": [format!("--allow-net={address}")], "steps": steps});
    assert_fails(&env, scenario, &[&format!("no canned reply matches POST http://{address}/mcp")]);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn secret_setting_can_be_mocked() {
    let env = TestEnv::new(Mode::Thread);
    let manifest = json!({
        "manifestVersion": 1, "id": "demo", "name": "Demo", "version": "1.0.0", "echo": {"api": "^1"},
        "runtime": {"module": "index.mjs"},
        "contributes": {
            "settings": [{"key": "key", "type": "secret", "scope": "global", "label": "Key"}],
            "rpc": [{"method": "measure"}],
        },
    });
    let step = json!({"request": {"rpc": {"plugin": "demo", "method": "measure"}}, "reply": {"data": 6}});
    env.write_file("workspace/echo-plugin.json", manifest.to_string());
    env.write_file("workspace/index.mjs", "export default { measure: ({ config }) => config.key.length };");
    env.write_file(
        "workspace/scenario.json",
        json!({"version": 1, "secrets": {"key": "canned"}, "steps": [step]}).to_string(),
    );
    let (code, report, _) = run_and_capture(&mut env.create_command("test"), "");
    assert_eq!(code, 0, "{report}");
}

#[test]
fn expectations_match_subsets_and_nothing_else() {
    let env = TestEnv::new(Mode::Thread);
    env.write_plugin(
        "demo",
        "tool('get', () => ({ output: 'one two', resultObject: [{ a: 1, b: null }] }));",
    );
    let matching = [
        json!({"data": [{"a": 1.0, "c": {"$absent": true}}]}),
        json!({"text": {"$contains": "e t"}}),
        json!({"text": {"$contains": ["one", "two"]}}),
    ];
    let mismatching = [
        json!({"data": []}),
        json!({"data": [{"a": 2}]}),
        json!({"data": [{"b": {"$absent": true}}]}),
        json!({"data": [{"$contains": "a"}]}),
        json!({"text": {"$contains": ["two", "one"]}}),
        json!({"text": {"$contains": [1]}}),
        json!({"gone": null}),
    ];
    let steps: Vec<_> =
        matching.iter().chain(&mismatching).map(|reply| create_get_step(json!({}), reply.clone())).collect();
    let (code, report) = run_scenario(&env, json!({"steps": steps}), &["--json"]);
    let failures = report.parse::<Value>().unwrap()["scenarios"][0]["problems"].take();
    let failed = failures.as_array().unwrap().iter().map(|failure| failure["message"].as_str().unwrap());
    let failed: Vec<_> = failed.map(|message| message.split([' ', ':']).nth(1).unwrap()).collect();
    assert_eq!((code, failed), (1, vec!["4", "5", "6", "7", "8", "9", "10"]));
    assert_eq!(failures[1]["mismatches"], json!([{"path": "reply.data[0].a", "expected": 2, "found": 1}]));
}

#[test]
fn a_failure_shows_a_diff_and_the_log() {
    let env = TestEnv::new(Mode::Thread);
    env.write_plugin("demo", r"tool('get', () => (console.log('\x1b[2Jsaid'), 'one\ntwo \nthree'));");
    let scenario = json!({"steps": [create_get_step(json!({}), json!({"text": "one\ntwo\nthree"}))], "log": ["said", "unsaid"]});
    let diff = "        \"one\\n\"\n      - \"two\\n\"\n      + \"two \\n\"\n        \"three\"\n";
    let report =
        assert_fails(&env, scenario, &["step 1", "reply.text", diff, "\"unsaid\" is missing", "| [demo] "]);
    assert!(!report.contains('\x1b'));
}

#[test]
fn each_reply_is_matched_to_its_step() {
    let env = TestEnv::new(Mode::Thread);
    env.write_plugin(
        "demo",
        "tool('wait', () => new Promise(() => {})); tool('say', (_, __, out) => out.updateResult('a'));",
    );
    let steps = json!([
        {"request": {"id": 1, "tool": "wait"}, "reply": {"status": "aborted"}},
        {"request": {"tool": "say", "progress": true}, "reply": {"text": "a", "progress": [{"replace": "a"}]}},
        {"request": {"cancel": 1}, "reply": {"status": "ok"}},
    ]);
    assert_passes(&env, json!({"steps": steps}), &[]);
}

#[test]
fn scenario_flags_cannot_grant_host_access() {
    let env = TestEnv::new(Mode::Thread);
    env.write_plugin(
        "demo",
        "const fs = await import('node:fs'); tool('get', () => fs.readFileSync(ctx.options.file, 'utf8'));",
    );
    let options =
        format!("--options=demo={}", json!({"file": env.write_file("tests/private.txt", "hidden")}));
    let scenario = |flag: &str| json!({"flags": [options, flag], "steps": [create_get_step(json!({}), json!({"text": "hidden"}))]});
    for flag in [
        "--allow-read=private.txt",
        "--allow-exec",
        "--allow-env=A",
        "--secret=a=B",
        "--workspace=.",
        "--home=.",
    ] {
        assert_fails(&env, scenario(flag), &["add --trust-flags"]);
    }
    assert_fails(&env, scenario("--timeout=30"), &["permission_denied"]);
    assert_passes(&env, scenario("--allow-read=private.txt"), &["--trust-flags"]);
    assert_passes(&env, scenario("--timeout=30"), &["--allow-read=../tests", "--options=other={}"]);
    assert!(!env.path("home").exists());
}

#[test]
fn directories_are_searched_and_a_bad_file_fails_alone() {
    let env = TestEnv::new(Mode::Thread);
    let valid_scenario = r#"{"version": 1,
        "steps": [{"request": {"list": "plugins"}, "reply": {"items": [{"state": "active"}]}}]}"#;
    env.write_file("workspace/index.mjs", "export default { id: 'demo', setup() {} };");
    env.write_file("workspace/scenario.json", format!("\u{feff}{}", valid_scenario.replace('\n', "\r\n")));
    env.write_file("workspace/node_modules/other/scenario.json", "not ours");
    let invalid_scenarios = [
        ("{", "line 1"),
        ("[]", "version"),
        (r#"{"version": 2}"#, "only 1"),
        (r#"{"version": 1}"#, "checks nothing"),
        (r#"{"version": 1, "steps": [{"request": {}, "replay": {}}]}"#, "steps[0]"),
        (
            r#"{"version": 1, "http": [{"request": {"uri": ""}, "reply": {}}]}"#,
            "http[0].request: unknown field `uri`",
        ),
        (r#"{"version": 1, "http": [{"request": {}, "reply": {"status": 7}}]}"#, "200 to 599"),
        (r#"{"version": 1, "log": ["a"], "flags": ["--timeuot=1"]}"#, "flags: unexpected argument"),
    ];
    for (index, (text, _)) in invalid_scenarios.iter().enumerate() {
        env.write_file(&format!("workspace/more tests/{index}.scenario.json"), text);
    }
    let (code, report, _) = run_and_capture(&mut env.create_command("test"), "");
    assert!(code == 1 && report.ends_with("1 passed, 8 failed\n"), "{report}");
    for (section, (_, message)) in report.split("FAIL ").skip(1).zip(invalid_scenarios) {
        assert!(section.contains(message), "{message} in {section}");
    }
    env.write_file("empty/notes.json", valid_scenario);
    for path in ["../empty", "missing"] {
        assert_eq!(run_and_capture(env.create_command("test").args(["scenario.json", path]), "").0, 2);
    }
}

#[test]
fn manual_scenario_output_is_accurate() {
    let (env, manual) = (TestEnv::new(Mode::Thread), include_str!("../../../docs/plugins.md"));
    let extract_block = |start: &str| manual.split_once(start).unwrap().1.split_once("```").unwrap().0;
    env.write_file("workspace/weather/index.mjs", extract_block("```js\n"));
    env.write_file("workspace/weather/scenario.json", extract_block("```json\n"));
    assert_eq!(run_and_capture(&mut env.create_command("test"), "").0, 0);
    env.write_file("workspace/weather/index.mjs", extract_block("```js\n").replace("°C", "°F"));
    assert_eq!(
        run_and_capture(&mut env.create_command("test"), "").1.replace('\\', "/"),
        format!("FAIL{}", extract_block("```\nFAIL"))
    );
}
