//! The plugins in `examples/nexa`, against the mock services in `examples/nexa/services.mjs`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{ISOPLUG, TestEnv, in_both_modes, send_requests};

in_both_modes!(
    examples_run_from_source,
    examples_run_from_bundles_in_the_home_directory,
    examples_run_from_bytecode
);

fn locate_example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/nexa").join(name)
}

const PLUGINS: [&str; 3] = ["weather", "chat", "local-model"];

struct Services {
    node: Child,
    host: String,
}

impl Services {
    fn start() -> Self {
        let mut node = Command::new("node");
        let mut node =
            node.arg(locate_example("services.mjs")).arg("0").stdout(Stdio::piped()).spawn().unwrap();
        let host = BufReader::new(node.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { node, host }
    }

    fn fetch_json(&self, path: &str) -> Value {
        let script = "process.stdout.write(await (await fetch(process.argv[1])).text())";
        let mut node = Command::new("node");
        node.args(["--input-type=module", "-e", script, &format!("http://{}{path}", self.host)]);
        serde_json::from_slice(&node.output().unwrap().stdout).unwrap()
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        let _ = self.node.kill();
        let _ = self.node.wait();
    }
}

async fn examples_run_from_source(env: TestEnv) {
    assert_examples_work(&env, env.create_command("run").args(PLUGINS.map(locate_example)));
}

async fn examples_run_from_bundles_in_the_home_directory(env: TestEnv) {
    build_into_home(&env, &[]);
    assert_examples_work(&env, &mut env.create_command("run"));
}

async fn examples_run_from_bytecode(env: TestEnv) {
    build_into_home(&env, &["--no-source", "--minify"]);
    assert_examples_work(&env, env.create_command("run").arg("--trust-bytecode"));
}

fn build_into_home(env: &TestEnv, flags: &[&str]) {
    std::fs::create_dir_all(env.path("home/plugins")).unwrap();
    for id in PLUGINS {
        let mut build = Command::new(ISOPLUG);
        build.env("ISOPLUG_HOME", env.path("home")).arg("build").arg(locate_example(id)).args(flags);
        let built = build.arg("--out").arg(env.path(&format!("home/plugins/{id}.isoplug"))).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }
}

fn assert_examples_work(env: &TestEnv, run: &mut Command) {
    let services = Services::start();
    for id in PLUGINS {
        let config = json!({"baseUrl": format!("http://{}", services.host)});
        env.write_file(&format!("home/plugins/{id}/config.json"), config.to_string());
    }
    let request = json!({"messages": [{"role": "user", "content": "Yes, I am"}]});
    let text = |text| json!({"type": "text", "text": text});
    let usage = json!({"type": "usage", "usage": {"inputTokens": 3, "outputTokens": 3}});
    let steps = [
        (
            json!({"tool": "weather_lookup", "input": {"city": "São Paulo"}}),
            json!({"text": "São Paulo: 27 °C"}),
        ),
        (json!({"listen": "chat"}), json!({"handle": 1})),
        (
            json!({"next": 1}),
            json!({"message": {"text": "Is anyone there?", "conversationId": "lobby", "senderId": "guest"}}),
        ),
        (json!({"complete": "local-model", "input": request, "pull": true}), json!({"handle": 2})),
        (json!({"next": 2}), json!({"event": text("Yes, ")})),
        (json!({"close": 2}), json!({})),
        (
            json!({"complete": "local-model", "input": request}),
            json!({"text": "Yes, I am", "events": [text("Yes, "), text("I "), text("am"), usage]}),
        ),
        (json!({"send": "chat", "input": {"text": "…", "conversationId": "lobby"}}), json!({"handle": 3})),
        (json!({"edit": 3, "text": "Yes,"}), json!({})),
        (json!({"finish": 3, "text": "Yes, I am"}), json!({})),
    ];
    let (requests, mut expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    expected.iter_mut().for_each(|reply| reply["status"] = "ok".into());
    run.args(["--allow-net", &services.host, "--secret", "weather_key=KEY"]);
    let (replies, log) = send_requests(run.env("KEY", "demo-weather-key"), &requests);
    assert_eq!(replies, expected, "{log}");
    assert_eq!(log, "[local-model] the turn was cancelled\n[local-model] the answer has ended\n");

    let message = &services.fetch_json("/messages?from=1")[0];
    assert_eq!((&message["text"], &message["revisions"]), (&json!("Yes, I am"), &json!(["…", "Yes, …"])));
}
