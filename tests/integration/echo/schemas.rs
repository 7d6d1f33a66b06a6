//! The schemas in `schemas/` accept the manifests that the engine accepts, and reject invalid ones.

use std::fs;
use std::path::Path;

use jsonschema::Validator;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::assert_contains;
use crate::support::{Mode, TestEnv};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A JSON pointer, the invalid value to set there, and a substring of the engine's expected message.
pub type InvalidCase = (&'static str, Value, &'static str);

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_str(fs::read_to_string(file).unwrap().trim_start_matches('\u{feff}')).ok()
}

/// Loads the schema of the manifests that are named `{stem}.json`.
pub fn load_published_schema(stem: &str) -> Validator {
    jsonschema::validator_for(
        &read_json(&Path::new(ROOT).join(format!("schemas/{stem}.schema.json"))).unwrap(),
    )
    .unwrap()
}

/// Returns `json` with `value` at `pointer`. A `null` value removes the field.
pub fn set_json_pointer(mut json: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    match json.pointer_mut(parent).unwrap() {
        Value::Array(items) => items[key.parse::<usize>().unwrap()] = value,
        Value::Object(fields) if value.is_null() => drop(fields.shift_remove(key)),
        parent => parent[key] = value,
    }
    json
}

/// Applies each case to `valid`, the manifest of the plugin in `demo`. The engine must reject every case, and
/// the schema must reject exactly the `schema_and_engine_cases`.
pub async fn assert_invalid_cases(
    env: &TestEnv,
    stem: &str,
    valid: &Value,
    schema_and_engine_cases: &[InvalidCase],
    engine_only_cases: &[InvalidCase],
) {
    let (engine, schema, file) = (env.build_engine(), load_published_schema(stem), format!("{stem}.json"));
    let validate = async |manifest: &Value| {
        env.write_file(&format!("demo/{file}"), manifest.to_string());
        engine.validate(env.path("demo")).await
    };
    let validation = validate(valid).await;
    assert!(validation.is_valid(), "{validation:?}");
    schema.validate(valid).unwrap();
    for (index, (pointer, value, expected_message)) in
        schema_and_engine_cases.iter().chain(engine_only_cases).enumerate()
    {
        let invalid = set_json_pointer(valid.clone(), pointer, value.clone());
        let validation = validate(&invalid).await;
        assert!(!validation.is_valid(), "the engine accepts {value} at {pointer}");
        assert_contains(&validation.findings[0].message, expected_message);
        assert_eq!(
            schema.is_valid(&invalid),
            index >= schema_and_engine_cases.len(),
            "the schema, on {value} at {pointer}"
        );
    }
}

#[tokio::test]
async fn every_valid_fixture_and_example_matches_its_schema() {
    let env = TestEnv::new(Mode::Thread);
    let engine = env.build_engine();
    for stem in ["opendesk.plugin", "nexa.plugin", "echo-plugin"] {
        let (schema, name, mut match_count) = (load_published_schema(stem), format!("{stem}.json"), 0);
        let files = ["fixtures", "examples", "templates"]
            .map(|directory| WalkDir::new(Path::new(ROOT).join(directory)));
        for file in files.into_iter().flatten().flatten().filter(|file| file.file_name() == &*name) {
            let Some(manifest) = read_json(file.path()) else { continue };
            match schema.validate(&manifest) {
                Ok(()) => match_count += 1,
                Err(error) => {
                    let is_valid = engine.validate(file.path().parent().unwrap()).await.is_valid();
                    assert!(!is_valid, "{}: {error}", file.path().display());
                }
            }
        }
        assert!(match_count > 0, "there is no {name}");
    }
}

#[tokio::test]
async fn invalid_opendesk_manifests_are_rejected() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("demo/index.mjs", "");
    let valid = json!({
        "schemaVersion": 1, "apiVersion": 1, "id": "demo", "entry": "index.mjs", "displayName": {"en": "Demo"},
        "capabilities": ["mcp"], "minOpenDeskVersion": "v0.1.0", "unknown": "is ignored",
        "permissions": {"network": ["*.example.org:8443"], "exec": ["git"]},
        "contributions": {"mcpServers": [{"name": "docs", "transport": "sse", "url": "https://example.org"}]},
    });
    let schema_and_engine_cases: &[InvalidCase] = &[
        ("/schemaVersion", json!(2), "schemaVersion"),
        ("/apiVersion", json!("1"), "apiVersion"),
        ("/id", json!("1st"), "must start with a letter"),
        ("/entry", json!("/index.mjs"), "absolute"),
        ("/displayName", json!(" "), "blank"),
        ("/capabilities/0", json!("tools"), "capabilities[0]"),
        ("/platforms", json!(["plan9"]), "platforms[0]"),
        ("/minOpenDeskVersion", json!("soon"), "minOpenDeskVersion"),
        ("/failureMode", json!("ajar"), "failureMode"),
        ("/permissions/net", json!([]), "unknown field `net`"),
        ("/permissions/network/0", json!("https://example.org"), "no scheme"),
        ("/permissions/exec", json!("git"), "permissions.exec"),
        ("/contributions/mcpServers/0/url", json!("example.org"), "url"),
        ("/contributions/mcpServers/0/transport", json!("stdio"), "command"),
    ];
    assert_invalid_cases(
        &env,
        "opendesk.plugin",
        &valid,
        schema_and_engine_cases,
        &[("/entry", json!("gone.mjs"), "does not exist")],
    )
    .await;
}

#[tokio::test]
async fn invalid_nexa_manifests_are_rejected() {
    let env = TestEnv::new(Mode::Thread);
    env.write_file("demo/index.mjs", "");
    let valid = json!({
        "id": "demo", "entry": "index.mjs", "compat": {"pluginApi": "^0.1.0"}, "configSchema": {"type": "object"},
        "contributes": {"tools": ["demo_run"], "hooks": ["turn-start"]}, "permissions": {"filesystem": "read"},
    });
    let schema_and_engine_cases: &[InvalidCase] = &[
        ("/id", Value::Null, "missing field `id`"),
        ("/entry", Value::Null, "missing field `entry`"),
        ("/entry", json!("nexa.plugin.json"), "cannot be an entry"),
        ("/compat/pluginApi", json!(1), "compat.pluginApi"),
        ("/configSchema", json!([]), "configSchema"),
        ("/contributes/tools/0", json!("two words"), "contributes.tools"),
        ("/contributes/hooks/0", json!("turn-end"), "not a turn event"),
        ("/permissions/filesystem", json!("all"), "permissions.filesystem"),
    ];
    assert_invalid_cases(
        &env,
        "nexa.plugin",
        &valid,
        schema_and_engine_cases,
        &[("/compat/pluginApi", json!("^2"), "this host has")],
    )
    .await;
}
