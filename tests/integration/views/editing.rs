//! The local page keeps what the user typed, ignores repeated clicks, and shows what really applies.

use std::path::PathBuf;

use isoplug::Grants;
use isoplug::settings::{Change, SecretChange};
use isoplug::store::{Reach, Source, Start, Store};
use serde_json::{Map, Value, json};

use super::{connect_to_page, run_browser_script, send_request, start_ui, to_repository_path, write_probe};
use crate::support::{ISOPLUG, Mode, TestEnv, in_both_modes, run_and_capture};

in_both_modes!(forms_keep_their_edits, repeated_clicks_act_once, page_shows_what_applies);

const UNSET_VARIABLE: &str = "ISOPLUG_TEST_UNSET_VARIABLE";

async fn install(store: &Store, path: PathBuf, start: Start) {
    store.approve(&store.stage(Source::Path(path)).await.unwrap().id, start).await.unwrap();
}

fn to_map(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

/// Writes an Echo plugin with a required setting, an optional one and two secrets.
fn write_notes(env: &TestEnv) -> PathBuf {
    let contributes = json!({
        "views": [{"id": "side", "kind": "floating", "title": "Side", "entry": "ui/моя страница#1.html"}],
        "rpc": [{"method": "mirror"}],
        "settings": [
            {"key": "server", "type": "string", "scope": "global", "label": "Server", "required": true},
            {"key": "colour", "type": "string", "scope": "global", "label": "Colour", "default": "red"},
            {"key": "api-key", "type": "secret", "scope": "global", "label": "API key"},
            {"key": "token", "type": "secret", "scope": "global", "label": "Token"},
        ],
    });
    write_probe(env, "notes", json!({"contributes": contributes}))
}

/// Writes a Nexa plugin with a required option into `directory`.
fn write_weather(env: &TestEnv, directory: &str, version: &str, permissions: Value) -> PathBuf {
    let properties = json!({"city": {"type": "string", "title": "City"}, "days": {"type": "integer"}});
    let manifest = json!({
        "id": "weather", "name": "Weather", "version": version, "entry": "index.mjs", "permissions": permissions,
        "configSchema": {"type": "object", "properties": properties, "required": ["city"]},
    });
    env.write_file(&format!("{directory}/nexa.plugin.json"), manifest.to_string());
    env.write_file(&format!("{directory}/index.mjs"), "export default { id: 'weather', activate() {} };");
    env.path(directory)
}

/// Installs `notes` and `weather`, each with a value for what it requires.
async fn install_configured_plugins(env: &TestEnv, store: &Store) {
    install(store, write_notes(env), Start::AsBefore).await;
    let values = to_map(json!({"server": "first"}));
    store.configure("notes", Change { values, ..Change::default() }).await.unwrap();
    let permissions = json!({"network": ["kept.example", "revoked.example"]});
    install(store, write_weather(env, "weather", "1.0.0", permissions), Start::AsBefore).await;
    store.set_options("weather", to_map(json!({"city": "Oslo"}))).await.unwrap();
}

/// Saves the secrets of `notes` in the memory of the engine of `store`, and in an unset variable.
async fn save_transient_secrets(store: &Store) {
    let secrets = [
        ("api-key".to_owned(), SecretChange::Memory("hunter2-hunter2".into())),
        ("token".to_owned(), SecretChange::Environment(Some(UNSET_VARIABLE.into()))),
    ];
    store.configure("notes", Change { secrets: secrets.into(), ..Change::default() }).await.unwrap();
}

async fn forms_keep_their_edits(env: TestEnv) {
    let store = env.build_engine().store();
    install_configured_plugins(&env, &store).await;
    let (_ui, url) = start_ui(env.create_command("ui")).await;
    let parameters = json!({"url": url, "isoplug": ISOPLUG, "home": env.path("home")});
    run_browser_script("editing.mjs", parameters).await;

    assert_eq!(
        json!(store.settings("notes").await.unwrap().values),
        json!({"server": "second", "colour": "light\nblue"})
    );
    let options = store.plugin("weather").await.unwrap().config.options;
    assert_eq!(json!(options), json!({"city": "Oslo", "days": 4, "external": 1, "typed": 2}));
}

async fn repeated_clicks_act_once(env: TestEnv) {
    let store = env.build_engine().store();
    install(&store, write_probe(&env, "notes", json!({})), Start::Enabled(Reach::Workspace)).await;
    let mut command = env.create_command("ui");
    command.arg(to_repository_path("examples/plugins/task-board"));
    let (_ui, url) = start_ui(command).await;
    run_browser_script("clicks.mjs", json!({"url": url})).await;

    let enabled = store.plugin("notes").await.unwrap().enabled;
    assert!(!enabled.everywhere && enabled.workspaces.is_empty());
}

async fn page_shows_what_applies(env: TestEnv) {
    let store = env.build_engine().store();
    install_configured_plugins(&env, &store).await;
    save_transient_secrets(&store).await;
    store.revoke("weather", Grants::none().network("revoked.example")).await.unwrap();
    let permissions = json!({"network": ["kept.example", "revoked.example"], "intercept": true});
    env.write_file("library/package.json", r#"{"name": "library", "version": "4.5.6"}"#);
    env.write_file("next/package.json", r#"{"dependencies": {"library": "^4.0.0"}}"#);
    env.write_file("package.json", r#"{"workspaces": ["library", "next"]}"#);
    store.stage(Source::Path(write_weather(&env, "next", "1.1.0", permissions))).await.unwrap();
    install(&store, write_probe(&env, "twin", json!({})), Start::AsBefore).await;
    store
        .stage(Source::Path(write_probe(&env, "update", json!({"id": "twin", "version": "2.0.0"}))))
        .await
        .unwrap();
    let by_path = write_probe(&env, "local", json!({"id": "twin", "name": "Local twin", "version": "3.0.0"}));
    let settings = json!([{"key": "api-key", "type": "secret", "scope": "global", "label": "API key"}]);
    let contributes = json!({"rpc": [{"method": "mirror"}], "settings": settings});
    let standalone = write_probe(&env, "standalone", json!({"contributes": contributes}));

    let mut command = env.create_command("ui");
    command.args([by_path, standalone]).args(["weather", "--allow-net=flag.example"]);
    command.args(["--options", r#"weather={"city": "Lima", "extra": [1]}"#]);
    command.args(["--options", r#"notes={"colour": "green"}"#]);
    command.args(["--secret", "twin:api-key=API_KEY", "--secret", "standalone:api-key=API_KEY"]);
    command.env("API_KEY", "from-the-flag");
    let (_ui, url) = start_ui(command).await;
    run_browser_script("effective.mjs", json!({"url": url})).await;

    assert_eq!(
        json!(store.plugin("weather").await.unwrap().config.options),
        json!({"city": "Oslo", "days": 2})
    );
}

#[tokio::test]
async fn the_server_refuses_to_clear_a_required_value() {
    let env = TestEnv::new(Mode::Thread);
    let store = env.build_engine().store();
    install_configured_plugins(&env, &store).await;
    let (_ui, url) = start_ui(env.create_command("ui")).await;
    let mut socket = connect_to_page(&url).await;
    let values = json!({"server": null, "colour": "blue"});
    let clear_server = json!({"method": "configure", "plugin": "notes", "values": values, "secrets": {}});
    let clear_city = json!({"method": "setOptions", "plugin": "weather", "options": {"city": null}});
    let mut expect_error = async |request: &Value, key: &str| {
        let reply = send_request(&mut socket, request).await;
        assert!(reply["error"].as_str().unwrap().contains(&format!("\"{key}\" is required")), "{reply}");
    };
    expect_error(&clear_server, "server").await;
    expect_error(&clear_city, "city").await;
    send_request(&mut socket, &json!({"method": "disable", "plugin": "notes"})).await;
    assert!(
        send_request(&mut socket, &clear_server).await["error"].as_str().unwrap().contains("is required")
    );
    assert_eq!(
        json!(store.settings("notes").await.unwrap().values),
        json!({"server": "first", "colour": "red"})
    );
    let weather = store.plugin("weather").await.unwrap();
    assert_eq!(weather.config.options["city"], "Oslo");

    std::fs::create_dir_all(weather.config_file.parent().unwrap()).unwrap();
    std::fs::write(&weather.config_file, r#"{"city": "Lima"}"#).unwrap();
    assert_eq!(send_request(&mut socket, &clear_city).await.get("error"), None);
    assert!(store.plugin("weather").await.unwrap().config.options.is_empty());
}

#[tokio::test]
async fn secrets_without_a_value_are_reported_as_missing() {
    let env = TestEnv::new(Mode::Thread);
    let store = env.build_engine().store();
    install_configured_plugins(&env, &store).await;
    save_transient_secrets(&store).await;
    let missing = store.settings("notes").await.unwrap().missing_secrets;
    assert_eq!(json!(missing), json!({"token": format!("the variable {UNSET_VARIABLE} has no value")}));

    let restarted = env.build_engine();
    restarted.load_with(restarted.store().load("notes")).await.unwrap();
    let missing = restarted.settings("notes").await.unwrap().missing_secrets;
    assert_eq!(Vec::from_iter(missing.keys()), ["api-key", "token"]);

    let mut command = std::process::Command::new(ISOPLUG);
    command.args(["config", "notes"]).env("ISOPLUG_HOME", env.path("home"));
    assert_eq!(run_and_capture(&mut command, "").1.matches("not set here").count(), 2);
    assert_eq!(
        run_and_capture(command.env(UNSET_VARIABLE, "value"), "").1.matches("not set here").count(),
        1
    );
}
