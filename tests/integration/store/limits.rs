//! Oversized input to the store and to `config.json` fails with a bounded error.

use isoplug::{ErrorKind, Trust};

use super::*;

fn write_nexa_plugin(env: &TestEnv, schema: Value) -> PathBuf {
    let manifest = json!({"id": "large", "entry": "index.mjs", "configSchema": schema});
    env.write_file("large/nexa.plugin.json", manifest.to_string());
    env.write_file("large/index.mjs", "export default { activate() {} }");
    env.path("large")
}

#[tokio::test]
async fn error_for_missing_keys_is_bounded() {
    let env = create_env();
    let properties = json!({"a": {"description": "x".repeat(100_000)}});
    let schema = json!({"type": "object", "properties": properties, "required": vec!["a"; 50_000]});
    let error = env.build_engine().load(write_nexa_plugin(&env, schema), Trust::Declared).await.unwrap_err();
    assert_contains_all(&error, &["a is required"]);
    assert!(error.message().len() < 16 << 10);
}

#[tokio::test]
async fn deep_default_does_not_make_the_config_file_unreadable() {
    let env = create_env();
    let default = (0..60).fold(json!(vec![0; 20_000]), |inner, _| json!([inner]));
    let plugin =
        write_nexa_plugin(&env, json!({"type": "object", "properties": {"a": {"default": default}}}));
    let engine = env.build_engine();
    engine.load(plugin, Trust::Declared).await.unwrap();
    engine.reload("large").await.unwrap();
    assert!(env.path("home/plugins/large/config.json").metadata().unwrap().len() < 100_000);
}

#[tokio::test]
async fn authoring_tool_refuses_a_long_path() {
    let env = create_env();
    let builder = isoplug::store::authoring_tools().into_iter().fold(env.builder(), isoplug::Builder::tool);
    let input = json!({"path": "a/".repeat(400_000)});
    let error = call_tool(&builder.build().unwrap(), "plugin_validate", input).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[cfg(unix)]
#[test]
fn named_pipe_as_the_registry_is_refused() {
    let env = create_env();
    env.write_file("home/store/lock", "");
    assert!(Command::new("mkfifo").arg(env.path("home/store/registry.json")).status().unwrap().success());
    assert_contains_all(run_cli(&env, &["list"]).1, &["registry.json", "not a regular file"]);
}
