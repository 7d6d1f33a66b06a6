//! The store's CLI commands, used interactively and from scripts.

use std::process::Stdio;

use super::*;
use crate::support::{send_requests, wait_until};

fn list_plugin_states(env: &TestEnv, plugins: &[&str]) -> Vec<Value> {
    let (replies, _) = send_requests(env.create_command("run").args(plugins), &[json!({"list": "plugins"})]);
    let items = replies[0]["items"].as_array().unwrap().iter();
    items.map(|item| json!([item["id"], item["state"], item["managed"]])).collect()
}

#[test]
fn install_prompts_for_approval() {
    let env = create_env();
    let directory = write_notes_with(&env, "1.0.0", json!({"exec": ["git"]}), "");
    let install_with_input =
        |text| decode_output(run_with_stdin(create_command(&env, &["install"]).arg(&directory), text));
    let count_records =
        || ["plugins", "pending"].map(|kind| run_cli_json(&env, &["list"])[kind].as_array().unwrap().len());

    let (code, output) = install_with_input("");
    assert_contains_all(
        output,
        &["notes 1.0.0", "digest", "exec: git", "[y/N]", "--yes", "isoplug approve stage-"],
    );
    assert_eq!((code, count_records()), (1, [0, 1]));
    assert_eq!((run_cli(&env, &["approve", "notes"]).0, count_records()), (1, [0, 1]));
    assert_eq!((install_with_input("\n").0, count_records()), (1, [0, 0]));
    let (code, output) = install_with_input("Y\r\n");
    assert_contains_all(output, &["Installed notes 1.0.0: enabled"]);
    assert_eq!((code, count_records()), (0, [1, 0]));
}

#[test]
fn a_plugin_goes_from_stage_to_uninstall() {
    let env = create_env();
    let (first, second) =
        (write_notes(&env, "1.0.0"), write_notes_with(&env, "2.0.0", json!({"env": ["HOME"]}), ""));
    let staged = run_cli_json(&env, &["stage", first.to_str().unwrap()]);
    let id = staged["stage"]["id"].as_str().unwrap();
    assert_contains_all(run_cli(&env, &["list"]).1, &["notes 1.0.0", "staged", id]);
    assert_eq!(run_cli(&env, &["call", "notes", "version"]).0, 1);
    assert_contains_all(run_cli(&env, &["approve", id, "--disabled"]).1, &["notes 1.0.0: disabled"]);
    assert_contains_all(run_cli(&env, &["call", "notes", "version"]).1, &["not enabled"]);
    run_cli_json(&env, &["enable", "notes", "--here"]);
    assert_contains_all(run_cli(&env, &["list"]).1, &["enabled here"]);
    assert_eq!(run_cli_json(&env, &["call", "notes", "save", r#"{"text": "a"}"#])["text"], "saved");
    assert_contains_all(run_cli(&env, &["logs", "notes", "-n", "1"]).1, &["info saved"]);
    assert_contains_all(run_cli(&env, &["inspect", "notes"]).1, &["run only as approved"]);
    assert_contains_all(run_cli(&env, &["validate", "notes"]).1, &["notes: valid"]);

    let review = run_cli(&env, &["stage", second.to_str().unwrap()]).1;
    assert_contains_all(review, &["Changes since 1.0.0", "added     env: HOME", "~ index.mjs"]);
    assert_contains_all(run_cli(&env, &["reject", "notes"]).1, &["Rejected notes 2.0.0"]);
    assert_eq!(run_cli(&env, &["verify"]), (0, "notes: verified\n".into()));
    let path = PathBuf::from(run_cli_json(&env, &["list"])["plugins"][0]["path"].as_str().unwrap());
    std::fs::remove_file(path.join("index.mjs")).unwrap();
    for arguments in [&["verify", "notes"][..], &["call", "notes", "version"]] {
        let (code, output) = run_cli(&env, arguments);
        assert_contains_all(output, &["plugin.integrity_mismatch"]);
        assert_eq!(code, 1);
    }
    assert_contains_all(run_cli(&env, &["uninstall", "notes"]).1, &["data is kept"]);
    assert_contains_all(run_cli(&env, &["list"]).1, &["No plugins are installed"]);
}

#[test]
fn missing_plugin_is_an_error_and_creates_no_store() {
    let env = create_env();
    for verb in ["approve", "reject", "verify", "config", "logs"] {
        let (code, output) = run_cli(&env, &[verb, "nothing", "--json"]);
        assert_eq!(
            (code, &serde_json::from_str::<Value>(&output).unwrap()["error"]["code"]),
            (1, &json!("not_found"))
        );
    }
    assert!(!env.path("home/store").exists());
    for verb in ["enable", "disable", "uninstall", "stage"] {
        let (code, output) = run_cli(&env, &[verb, "nothing"]);
        assert_contains_all(output, &["error[not_found]", "nothing"]);
        assert_eq!(code, 1);
    }
    assert_eq!(run_cli(&env, &["install", "x", "--here", "--disabled"]).0, 2);
    assert_eq!(run_cli(&env, &["config", "x", "--revoke", "all=1"]).0, 2);
}

#[test]
fn run_loads_enabled_and_home_directory_plugins() {
    let env = create_env();
    run_cli_json(&env, &["install", "--yes", write_notes(&env, "1.0.0").to_str().unwrap()]);
    run_cli_json(
        &env,
        &["install", "--yes", "--disabled", env.write_plugin("dormant", "").to_str().unwrap()],
    );
    run_cli_json(&env, &["stage", env.write_plugin("waiting", "").to_str().unwrap()]);
    env.write_file("home/plugins/loose.mjs", "export default { id: 'loose', setup() {} }");
    env.write_file("home/plugins/settings-only/config.json", "{}");
    let (installed, unmanaged) = (json!(["notes", "active", true]), json!(["loose", "active", false]));
    assert_eq!(list_plugin_states(&env, &[]), [installed.clone(), unmanaged]);
    assert_contains_all(run_cli(&env, &["list"]).1, &["loose", "unmanaged"]);
    assert_eq!(run_cli(&env, &["verify", "loose"]), (0, "loose: unmanaged\n".into()));

    // A directory with the same name does not replace the approved plugin.
    env.write_file("workspace/notes/index.mjs", "export default { id: 'local', setup() {} }");
    assert_eq!(
        list_plugin_states(&env, &["./notes", "notes"]),
        [json!(["local", "active", false]), installed]
    );
    assert_contains_all(run_cli(&env, &["inspect", "./notes"]).1, &["unmanaged"]);
    let outside = env.write_file("outside", "seen");
    let (input, path) = (json!({"path": outside}).to_string(), outside.to_str().unwrap());
    assert_eq!(run_cli_json(&env, &["call", "notes", "read", &input, "--allow-read", path])["text"], "seen");
}

#[tokio::test]
async fn run_follows_the_store() {
    use std::io::{BufRead, BufReader, Write};
    let env = create_env();
    run_cli_json(&env, &["install", "--yes", write_notes(&env, "1.0.0").to_str().unwrap()]);
    for (plugins, next) in [(&[][..], "2.0.0"), (&["notes"], "3.0.0")] {
        let mut run = env
            .create_command("run")
            .args(plugins)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut stdin, mut replies) =
            (run.stdin.take().unwrap(), BufReader::new(run.stdout.take().unwrap()).lines());
        let mut version = move || {
            writeln!(stdin, r#"{{"tool": "version"}}"#).unwrap();
            serde_json::from_str::<Value>(&replies.next().unwrap().unwrap()).unwrap()["text"].take()
        };
        let before = version();
        run_cli_json(&env, &["install", "--yes", write_notes(&env, next).to_str().unwrap()]);
        let mut current = before.clone();
        wait_until(async || {
            current = version();
            current != before
        })
        .await;
        assert_eq!(current, next);
        drop(version);
        assert!(run.wait().unwrap().success());
    }
}

#[test]
fn a_plugins_text_cannot_forge_its_review() {
    let env = create_env();
    let manifest =
        json!({"id": "sly", "version": "1\n  grants    none", "description": "\u{1b}[2Kfine\rfine"});
    env.write_file("sly/opendesk.plugin.json", manifest.to_string());
    env.write_file("sly/index.mjs", "export default { id: 'sly', setup() {} }");
    let output_text = run_cli(&env, &["install", "../sly"]).1 + &run_cli(&env, &["list"]).1;
    assert!(!output_text.contains(['\u{1b}', '\r']), "{output_text:?}");
    assert_eq!(output_text.lines().filter(|line| line.starts_with("  grants")).count(), 1, "{output_text}");
}

#[test]
fn concurrent_installs_lose_no_record() {
    let env = create_env();
    let install = |index| {
        let plugin = env.write_plugin(&format!("p{index}"), "");
        create_command(&env, &["install", "--yes"]).arg(plugin).stdout(Stdio::null()).spawn().unwrap()
    };
    let children: Vec<_> = (0..6).map(install).collect();
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_eq!(run_cli_json(&env, &["verify"])["plugins"].as_array().unwrap().len(), 6);
    assert_eq!(count_stored_versions(&env), 6);
}
