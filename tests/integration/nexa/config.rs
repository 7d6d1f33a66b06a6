//! The engine adds defaults to `config.json`, and preserves the operator's values and formatting.

use std::fs;

use isoplug::{Engine, ErrorKind, Result, Trust};
use serde_json::{Map, Value, json};

use super::{crash_plugin, write_plugin};
use crate::support::{Mode, TestEnv, in_both_modes, send_requests};

in_both_modes!(
    a_reload_reads_the_file_and_a_respawn_does_not,
    home_directory_plugin_keeps_its_config_beside_it
);

const CONFIG_FILE: &str = "home/plugins/demo/config.json";

fn write_version(env: &TestEnv, mut schema: Value) -> std::path::PathBuf {
    schema["type"] = "object".into();
    let fields = json!({"contributes": {"tools": ["config"]}, "configSchema": schema});
    write_plugin(env, fields, "tool('config', () => JSON.stringify(api.config));")
}

async fn read_config(engine: &Engine) -> Value {
    serde_json::from_str(&engine.call_tool("config", json!({})).await.unwrap().text).unwrap()
}

/// Loads a plugin with this `schema`, and returns its `api.config`.
async fn load_and_read_config(env: &TestEnv, schema: Value) -> Result<Value> {
    let engine = env.build_engine();
    engine.load(write_version(env, schema), Trust::Declared).await?;
    Ok(read_config(&engine).await)
}

fn read_config_file(env: &TestEnv) -> String {
    fs::read_to_string(env.path(CONFIG_FILE)).unwrap()
}

#[tokio::test]
async fn config_file_is_created_with_only_the_defaults() {
    let env = TestEnv::new(Mode::Thread);
    let properties = json!({
        "units": {"type": "string", "default": "metric"},
        "token": {"type": "string"},
        "optional": {"type": "string", "default": null},
        "loud": {"default": false},
        "retry": {"type": "object", "properties": {"times": {"default": 0}, "delay": {"type": "number"}}},
    });
    let values = load_and_read_config(&env, json!({"properties": properties})).await.unwrap();
    assert_eq!(values, json!({"units": "metric", "loud": false, "retry": {"times": 0}}));
    assert_eq!(read_config_file(&env), format!("{values:#}\n"));
}

#[tokio::test]
async fn update_adds_new_keys_and_preserves_formatting() {
    let env = TestEnv::new(Mode::Thread);
    let original = "{\r\n\t\"z\": 1.50,\r\n\t\"7\": \"é\",\r\n\t\"units\": \"\",\r\n\t\"retry\": {\r\n\t\t\"times\": 9\r\n\t}\r\n}";
    let with_bom = format!("\u{feff}{original}");
    env.write_file(CONFIG_FILE, &with_bom);
    let mut properties = json!({"units": {"default": "metric"}, "retry": {"default": {"times": 1}}});
    let values = load_and_read_config(&env, json!({"properties": properties})).await.unwrap();
    assert_eq!(values, json!({"z": 1.5, "7": "é", "units": "", "retry": {"times": 9}}));
    assert_eq!(read_config_file(&env), with_bom);

    properties["added"] = json!({"default": true});
    properties["retry"] = json!({"properties": {"times": {"default": 1}, "delay": {"default": 5}}});
    load_and_read_config(&env, json!({"properties": properties})).await.unwrap();
    assert_eq!(
        read_config_file(&env),
        original.replace("9\r\n\t}", "9,\r\n\t\t\"delay\": 5\r\n\t},\r\n\t\"added\": true")
    );
}

#[tokio::test]
async fn a_default_merges_into_a_group_but_not_into_a_map() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file(CONFIG_FILE, r#"{"retry": {"times": 9}, "headers": {"b": "2"}}"#);
    let retry = json!({"properties": {"times": {}, "delay": {}}, "default": {"times": 1, "delay": 5}});
    // The operator must be able to remove a key from a map.
    let schema = json!({"properties": {"retry": retry, "headers": {"default": {"a": "1"}}}});
    let expected = json!({"retry": {"times": 9, "delay": 5}, "headers": {"b": "2"}});
    assert_eq!(load_and_read_config(&env, schema).await.unwrap(), expected);
}

#[tokio::test]
async fn invalid_config_file_is_named_and_never_overwritten() {
    let env = TestEnv::new(Mode::Thread);
    let schema = json!({"properties": {"times": {"type": "integer", "default": 1}}});
    for (text, expected_message) in [
        ("{\"times\": 2,}", "line 1 column 13"),
        ("", "not valid JSON"),
        ("[]", "one JSON object"),
        ("{\"times\": \"often\"}", "times"),
    ] {
        env.write_file(CONFIG_FILE, text);
        let error = load_and_read_config(&env, schema.clone()).await.unwrap_err();
        let message = error.message();
        assert!(
            message.contains(&*env.path(CONFIG_FILE).to_string_lossy()) && message.contains(expected_message),
            "{message}"
        );
        assert_eq!((error.kind(), read_config_file(&env)), (ErrorKind::InvalidInput, text.into()));
    }
}

#[tokio::test]
async fn missing_key_error_shows_the_json_to_add() {
    let env = TestEnv::new(Mode::Thread);
    let properties = json!({"apiKey": {"type": "string", "description": "from the dashboard"}, "port": {"type": "integer"}, "units": {"default": "metric"}});
    let schema = json!({"properties": properties, "required": ["apiKey", "port", "units"]});
    let error = load_and_read_config(&env, schema.clone()).await.unwrap_err();
    let remedy = r#"apiKey is required (from the dashboard); add "apiKey": "..."; port is required; add "port": <a number>"#;
    assert_eq!(error.message(), format!("{}: {remedy}", env.path(CONFIG_FILE).display()));
    assert_eq!(read_config_file(&env), "{\n  \"units\": \"metric\"\n}\n");

    let engine = env
        .builder()
        .options("demo", json!({"apiKey": "k", "port": 1, "units": "imperial"}))
        .build()
        .unwrap();
    engine.load(write_version(&env, schema), Trust::Declared).await.unwrap();
    assert_eq!(read_config(&engine).await, json!({"units": "imperial", "apiKey": "k", "port": 1}));
    assert_eq!(read_config_file(&env), "{\n  \"units\": \"metric\"\n}\n");
}

#[cfg(unix)]
#[tokio::test]
async fn a_linked_file_stays_linked_and_keeps_its_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let env = TestEnv::new(Mode::Thread);
    let real = env.write_file("dotfiles/demo.json", "{}");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir_all(env.path(CONFIG_FILE).parent().unwrap()).unwrap();
    symlink(&real, env.path(CONFIG_FILE)).unwrap();
    load_and_read_config(&env, json!({"properties": {"a": {"default": 1}}})).await.unwrap();
    assert!(env.path(CONFIG_FILE).is_symlink() && read_config_file(&env).contains("\"a\": 1"));
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn any_file_keeps_its_values_and_their_order() {
    const KEYS: [&str; 6] = ["a", "b", "10", "é}", "\"q\"", "{\n"];
    let (env, mut random) = (TestEnv::new(Mode::Thread), fastrand::Rng::with_seed(7));
    for _ in 0..20 {
        let mut generate_map = |values: &[Value]| -> Map<_, _> {
            let mut keys = KEYS;
            random.shuffle(&mut keys);
            let kept = keys.into_iter().take(random.usize(..KEYS.len()));
            kept.map(|key| (key.into(), random.choice(values).unwrap().clone())).collect()
        };
        let mut expected =
            generate_map(&[json!(null), json!("}"), json!([{"a": 1}]), json!({}), json!({"a": {}})]);
        let properties =
            generate_map(&[json!({"default": "x\ny"}), json!({"default": {"k": []}}), json!({})]);
        let text = json!(expected);
        env.write_file(CONFIG_FILE, if random.bool() { format!("{text:#}") } else { format!(" {text}\n\n") });
        for (key, default) in
            properties.iter().filter_map(|(key, schema)| Some((key, schema.get("default")?)))
        {
            expected.entry(key).or_insert(default.clone());
        }
        assert_eq!(
            load_and_read_config(&env, json!({"properties": properties})).await.unwrap(),
            json!(expected)
        );
        assert_eq!(
            serde_json::from_str::<Value>(&read_config_file(&env)).unwrap().to_string(),
            json!(expected).to_string()
        );
    }
}

#[cfg(feature = "store")]
#[test]
fn config_file_persists_across_a_store_update() {
    let env = TestEnv::new(Mode::Thread);
    let install_and_run = |properties: Value| {
        let mut install = std::process::Command::new(crate::support::ISOPLUG);
        install.args(["install", "--yes"]).arg(write_version(&env, json!({"properties": properties})));
        install.env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("workspace"));
        let installed = install.output().unwrap();
        assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
        send_requests(&mut env.create_command("run"), &[json!({"tool": "config"})]).0[0]["text"].clone()
    };
    assert_eq!(install_and_run(json!({"b": {"default": 1}})), r#"{"b":1}"#);
    env.write_file(CONFIG_FILE, r#"{"b": 2}"#);
    assert_eq!(install_and_run(json!({"a": {"default": 3}, "b": {"default": 4}})), r#"{"b":2,"a":3}"#);
}

async fn a_reload_reads_the_file_and_a_respawn_does_not(env: TestEnv) {
    let engine = env.build_engine();
    engine
        .load(write_version(&env, json!({"properties": {"n": {"default": 1}}})), Trust::Declared)
        .await
        .unwrap();
    env.write_file(CONFIG_FILE, "{\"n\": ");
    crash_plugin(&engine).await;
    assert_eq!(engine.reload("demo").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(read_config(&engine).await, json!({"n": 1}));
    env.write_file(CONFIG_FILE, "{\"n\": 2}");
    engine.reload("demo").await.unwrap();
    assert_eq!(read_config(&engine).await, json!({"n": 2}));
}

async fn home_directory_plugin_keeps_its_config_beside_it(env: TestEnv) {
    let plugin = write_version(&env, json!({"properties": {"n": {"default": 1}}}));
    fs::create_dir_all(env.path("home/plugins")).unwrap();
    fs::rename(plugin, env.path("home/plugins/demo-1.0")).unwrap();
    // The second run also finds the directory that holds only the settings.
    for _ in 0..2 {
        let (replies, _) = send_requests(
            &mut env.create_command("run"),
            &[json!({"list": "plugins"}), json!({"tool": "config"})],
        );
        assert_eq!(
            (replies[0]["items"].as_array().unwrap().len(), &replies[1]["text"]),
            (1, &json!("{\"n\":1}"))
        );
        assert_eq!(read_config_file(&env), "{\n  \"n\": 1\n}\n");
    }
}

#[tokio::test]
async fn validate_finds_an_invalid_schema() {
    let env = TestEnv::new(Mode::Thread);
    let plugin = write_version(&env, json!({"properties": {"city": {"type": "String"}}}));
    let validation = env.build_engine().validate(plugin).await;
    assert!(!validation.is_valid());
    let message = &validation.findings[0].message;
    assert!(
        message.contains("nexa.plugin.json: configSchema: properties.city.type: the type must be string"),
        "{message}"
    );
}
