//! A plugin that declares an installed plugin's id gets none of its data, settings or secrets.

use isoplug::Trust;
use isoplug::secrets::{Found, Request};

use super::remote::serve_files;
use super::*;

const KEY_TOOL: &str =
    "tool('key', () => ctx.runtime.secret('key').then((key) => `${key.length}`, () => 'none'))";

fn call_with_key(env: &TestEnv, plugin: &str, tool: &str) -> Value {
    let output =
        run_with_stdin(create_command(env, &["call", plugin, tool, "--json"]).env("KEY", "hunter2"), "");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn an_unmanaged_plugin_gets_no_data_and_no_secret() {
    let env = create_env();
    let directory = write_notes_with(&env, "1.0.0", json!({"secrets": ["key"]}), KEY_TOOL);
    let path = directory.to_str().unwrap();
    run_cli_json(&env, &["install", "--yes", path]);
    assert_contains_all(
        run_cli(&env, &["config", "notes", "--secret", "key=KEY"]).1,
        &["key from the variable KEY"],
    );
    run_cli_json(&env, &["call", "notes", "save", r#"{"text": "private"}"#]);
    assert_eq!(call_with_key(&env, "notes", "key")["text"], "7");
    assert_eq!(call_with_key(&env, path, "key")["text"], "none");
    assert_contains_all(run_cli(&env, &["call", path, "read"]).1, &["ENOENT"]);
    assert_eq!(run_cli_json(&env, &["call", "notes", "read"])["text"], "private");
}

#[test]
fn an_unmanaged_plugin_gets_no_settings() {
    let env = create_env();
    let directory = write_forecast(&env, "1.0.0", json!({"type": "object"}));
    let path = directory.to_str().unwrap();
    run_cli_json(&env, &["install", "--yes", path]);
    run_cli_json(&env, &["config", "forecast", "--set", "days=5", "--secret", "token=KEY"]);
    assert_eq!(call_with_key(&env, "forecast", "forecast_show")["data"], json!({"days": 5, "token": 7}));
    assert_eq!(call_with_key(&env, path, "forecast_show")["data"], json!({"days": 3}));
}

#[test]
fn an_unmanaged_plugin_gets_no_config_file() {
    let env = create_env();
    let mut manifest = json!({
        "id": "keyed", "name": "Keyed", "version": "1.0.0", "description": "Shows its key", "entry": "index.mjs",
        "contributes": {"tools": ["show"]},
        "configSchema": {"type": "object", "properties": {"key": {"type": "string", "default": "none"}}},
    });
    env.write_file("workspace/source/nexa.plugin.json", manifest.to_string());
    let entry = "export default { activate(api) { api.registerTool({ name: 'show', description: 'Shows',
                   inputSchema: { type: 'object' }, risk: 'read', execute: () => ({ status: 'ok', content: api.config.key }) }) } }";
    env.write_file("workspace/source/index.mjs", entry);
    run_cli_json(&env, &["install", "--yes", "./source"]);
    env.write_file("home/plugins/keyed/config.json", r#"{"key": "private"}"#);
    assert_eq!(run_cli_json(&env, &["call", "keyed", "show"])["text"], "private");
    assert_eq!(run_cli_json(&env, &["call", "./source", "show"])["text"], "none");

    // On a case-insensitive file system, this id would map to the same file.
    manifest["id"] = "Keyed".into();
    env.write_file("workspace/source/nexa.plugin.json", manifest.to_string());
    assert_eq!(run_cli_json(&env, &["call", "./source", "show"])["text"], "none");
    assert!(env.path("home/plugins/Keyed+unmanaged/config.json").exists());
}

#[tokio::test]
async fn secret_source_distinguishes_installed_from_unmanaged() {
    let env = create_env();
    let source = |request: &Request<'_>| -> Found { Ok(request.installed.then(|| "hunter2".into())) };
    let engine = env.builder().secrets(source).build().unwrap();
    let directory = write_notes_with(&env, "1.0.0", json!({"secrets": ["key"]}), KEY_TOOL);
    engine.load(&directory, Trust::Declared).await.unwrap();
    assert_eq!(call_tool(&engine, "notes-key", json!({})).await.unwrap(), "none");
    engine.unload("notes").await.unwrap();

    let _following = engine.store().follow(|_, load| Some(load)).await.unwrap();
    install_path(&engine, directory).await.unwrap();
    assert_eq!(call_tool(&engine, "notes-key", json!({})).await.unwrap(), "7");
}

#[test]
fn secrets_stay_with_their_origin() {
    let env = create_env();
    let create_permissions = || json!({"secrets": ["key"]});
    let release = |version, extra_setup| {
        create_tarball("", &create_notes_files(version, create_permissions(), extra_setup))
    };
    let address = serve_files(|_| {
        let releases = [
            ("/acme/notes/v1/notes.tgz", release("1.0.0", KEY_TOOL)),
            ("/acme/notes/v2/notes.tgz", release("2.0.0", KEY_TOOL)),
            ("/other/notes/v3/notes.tgz", release("3.0.0", KEY_TOOL)),
            ("/other/notes/v4/notes.tgz", release("4.0.0", "throw 1")),
        ];
        releases.map(|(path, archive)| (path.into(), archive)).into()
    });
    let url = |release: &str| format!("{address}/{release}/notes.tgz");
    let directory = |version| {
        write_notes_with(&env, version, create_permissions(), KEY_TOOL).to_str().unwrap().to_owned()
    };
    let assert_install = |source: String, expected_text: &str, key: &str| {
        let review = run_cli(&env, &["install", "--yes", &source]).1;
        assert_contains_all(&review, &[expected_text]);
        assert_eq!(call_with_key(&env, "notes", "key")["text"], key, "{source}");
        review
    };
    let (kept_message, withheld_message) = ("key  is saved for it", "key  was saved for another origin");

    assert_install(url("acme/notes/v1"), "Installed", "none");
    run_cli_json(&env, &["config", "notes", "--secret", "key=KEY"]);
    let takeover = "takes over the data, options and settings";
    assert!(!assert_install(url("acme/notes/v2"), kept_message, "7").contains(takeover));
    assert_install(url("other/notes/v4"), "restored", "7");
    assert_contains_all(assert_install(url("other/notes/v3"), withheld_message, "none"), &[takeover]);
    assert_install(url("acme/notes/v2"), kept_message, "7");

    assert_install(directory("5.0.0"), withheld_message, "none");
    run_cli_json(&env, &["config", "notes", "--secret", "key=KEY"]);
    assert_install(directory("6.0.0"), kept_message, "7");
    run_cli_json(&env, &["uninstall", "notes"]);
    assert_install(directory("7.0.0"), withheld_message, "none");
    run_cli_json(&env, &["uninstall", "notes"]);
    assert_install(directory("5.0.0"), kept_message, "7");
}
