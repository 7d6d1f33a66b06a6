//! `--require` denies tool calls unless the plugin with that id is active.

use std::process::Command;

use serde_json::{Value, json};

use super::running::RunningCli;
use crate::support::{ISOPLUG, TestEnv, in_both_modes, run_and_capture, send_requests, wait_until};

in_both_modes!(
    a_guard_that_is_not_active_denies_every_tool,
    required_plugin_in_a_directory_denies_tools_while_broken_or_unloaded,
    required_plugin_denies_tools_when_disabled_or_uninstalled,
    a_scenario_may_require_a_plugin,
);

const WORKER: &str = "tool('work', () => 'done');";
const GUARD: &str = "export default { id: 'guard', setup() {} };";

fn create_call() -> Value {
    json!({"tool": "work"})
}

async fn a_guard_that_is_not_active_denies_every_tool(env: TestEnv) {
    let worker = env.write_plugin("worker", WORKER);
    let healthy = env.write_file("healthy.mjs", GUARD);
    let failing = env.write_file("failing.mjs", "export default { id: 'guard', setup() { throw 1; } };");
    for (guards, expected_status) in [
        (vec![healthy.clone()], "ok"),
        (vec![], "denied"),
        (vec![env.path("missing.mjs")], "denied"),
        (vec![env.write_file("unparsable.mjs", "export default {")], "denied"),
        (vec![failing], "denied"),
        (vec![env.write_file("impostor.mjs", GUARD), healthy], "denied"),
    ] {
        let mut run = env.create_command("run");
        let (replies, _) = send_requests(
            run.arg(&worker).args(&guards).args(["--require=worker", "--require=guard"]),
            &[create_call()],
        );
        assert_eq!(replies[0]["status"], expected_status, "{guards:?}: {}", replies[0]);
        assert!(expected_status == "ok" || replies[0]["error"]["plugin"] == "guard", "{}", replies[0]);
    }
    let (exit_code, _, log) =
        run_and_capture(env.create_command("call").arg(&worker).args(["work", "--require=guard"]), "");
    assert!(exit_code == 1 && log.contains("a required plugin is not active"), "{log}");
    let (exit_code, _, log) =
        run_and_capture(env.create_command("inspect").arg(&worker).arg("--require=guard"), "");
    assert!(exit_code == 1 && log.contains("--require names \"guard\""), "{log}");
}

async fn required_plugin_in_a_directory_denies_tools_while_broken_or_unloaded(env: TestEnv) {
    env.write_plugin("worker", WORKER);
    env.write_file("plugins/first.mjs", "export default {");
    let mut cli =
        RunningCli::spawn(env.create_command("run").arg(env.path("plugins")).arg("--require=guard"));
    assert_eq!(cli.request(&create_call())["status"], "denied");
    env.write_file("plugins/first.mjs", GUARD);
    assert_eq!(cli.request(&json!({"reload": "first"}))["status"], "ok");
    assert_eq!(cli.request(&create_call())["text"], "done");
    assert_eq!(cli.request(&json!({"unload": "guard"}))["status"], "ok");
    assert_eq!(cli.request(&create_call())["status"], "denied");
}

async fn required_plugin_denies_tools_when_disabled_or_uninstalled(env: TestEnv) {
    let run_store_command = |arguments: &[&str]| {
        let mut command = Command::new(ISOPLUG);
        let (exit_code, _, log) = run_and_capture(
            command.args(arguments).env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("")),
            "",
        );
        assert_eq!(exit_code, 0, "{log}");
    };
    env.write_file("source/index.mjs", GUARD);
    env.write_file("source/opendesk.plugin.json", r#"{"id": "guard", "entry": "index.mjs"}"#);
    run_store_command(&["install", "./source", "--yes", "--everywhere"]);
    let mut cli = RunningCli::spawn(
        env.create_command("run").arg("guard").arg(env.write_plugin("worker", WORKER)).arg("--require=guard"),
    );
    assert_eq!(cli.request(&create_call())["text"], "done");
    for (command, expected_status) in [("disable", "denied"), ("enable", "ok"), ("uninstall", "denied")] {
        run_store_command(&[command, "guard"]);
        wait_until(async || cli.request(&create_call())["status"] == expected_status).await;
    }
}

async fn a_scenario_may_require_a_plugin(env: TestEnv) {
    let steps = json!([{"request": create_call(), "reply": {"status": "denied"}}]);
    let scenario = json!({"version": 1, "plugins": [env.write_plugin("worker", WORKER)], "flags": ["--require", "guard"], "steps": steps});
    let (exit_code, report, _) = run_and_capture(
        env.create_command("test").arg(env.write_file("scenario.json", scenario.to_string())),
        "",
    );
    assert_eq!(exit_code, 0, "{report}");
}
