//! After a failed update, the earlier version runs with the configuration that it had.

use std::fs;

use isoplug::Trust;
use isoplug::settings::{Change, SecretChange};
use isoplug::store::Reach;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    defaults_are_saved_only_after_a_successful_start,
    options_and_config_file_are_restored,
    settings_are_restored_but_secrets_are_not,
);

const CONFIG_FILE: &str = "home/plugins/strict/config.json";

/// Writes a Nexa plugin that accepts only the options `keys`, and whose tool returns them.
fn write_strict(env: &TestEnv, keys: &[&str], statement: &str) -> PathBuf {
    let properties: BTreeMap<_, _> = keys.iter().map(|key| (key, json!({"default": 1}))).collect();
    let manifest = json!({
        "id": "strict", "entry": "index.mjs", "contributes": {"tools": ["show"]},
        "configSchema": {"type": "object", "properties": properties, "additionalProperties": false},
    });
    env.write_file("strict/nexa.plugin.json", manifest.to_string());
    let entry = format!(
        "export default {{ activate(api) {{ {statement};
           api.registerTool({{ name: 'show', description: 'Shows', risk: 'read', execute: () => JSON.stringify(api.config) }});
         }} }}"
    );
    env.write_file("strict/index.mjs", entry);
    env.path("strict")
}

fn read_config_file(env: &TestEnv) -> Value {
    serde_json::from_str(&fs::read_to_string(env.path(CONFIG_FILE)).unwrap()).unwrap()
}

async fn defaults_are_saved_only_after_a_successful_start(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    install_path(&engine, write_strict(&env, &["a"], "")).await.unwrap();
    install_path(&engine, write_strict(&env, &["a", "b"], "throw 1")).await.unwrap_err();
    engine.reload("strict").await.unwrap();
    assert_eq!(read_config_file(&env), json!({"a": 1}));
    install_path(&engine, write_strict(&env, &["a", "c"], "")).await.unwrap();
    assert_eq!(read_config_file(&env), json!({"a": 1, "c": 1}));

    let env = TestEnv::new(env.mode);
    let engine = env.build_engine();
    engine.load(write_strict(&env, &["a"], ""), Trust::Declared).await.unwrap();
    write_strict(&env, &["a", "b"], "throw 1");
    engine.reload("strict").await.unwrap_err();
    write_strict(&env, &["a", "c"], "");
    engine.reload("strict").await.unwrap();
    assert_eq!(read_config_file(&env), json!({"a": 1, "c": 1}));
}

async fn options_and_config_file_are_restored(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let store = engine.store();
    let set_options = async |options: Value| {
        store.set_options("strict", options.as_object().unwrap().clone()).await.unwrap()
    };
    env.write_file(CONFIG_FILE, r#"{"a": 2, "b": 2}"#);
    install_path(&engine, write_strict(&env, &["a", "b"], "")).await.unwrap();
    set_options(json!({"b": 3})).await;

    let update = stage_path(&engine, write_strict(&env, &["c", "d"], "throw 1")).await.unwrap();
    store.approve(&update.id, Start::Disabled).await.unwrap();
    env.write_file(CONFIG_FILE, r#"{"c": "typed"}"#);
    set_options(json!({"b": null, "d": 4})).await;
    store.enable("strict", Reach::Everywhere).await.unwrap();

    assert_eq!(call_tool(&engine, "show", json!({})).await.unwrap(), r#"{"a":2,"b":3}"#);
    assert_contains_all(fs::read_to_string(env.path("home/store/strict.rejected")).unwrap(), &["typed"]);
}

async fn settings_are_restored_but_secrets_are_not(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let store = engine.store();
    let configure = async |days: u32, token: SecretChange| {
        let mut change = Change::default();
        change.values.insert("days".into(), days.into());
        change.secrets.insert("token".into(), token);
        store.configure("forecast", change).await.unwrap();
    };
    install_path(&engine, write_forecast(&env, "1.0.0", json!({"type": "object"}))).await.unwrap();
    configure(5, SecretChange::Memory("revoked".into())).await;

    let directory = write_forecast(&env, "2.0.0", json!({"type": "object"}));
    env.write_file("forecast/backend.mjs", "throw 1");
    store.approve(&stage_path(&engine, directory).await.unwrap().id, Start::Disabled).await.unwrap();
    configure(8, SecretChange::Clear).await;
    store.enable("forecast", Reach::Everywhere).await.unwrap();
    assert_eq!(json!(engine.call_tool("forecast_show", json!({})).await.unwrap().data), json!({"days": 5}));
}
