//! Echo plugins, beyond what the scenarios in `fixtures/echo` show.

#[cfg(all(target_os = "linux", feature = "keyring"))]
mod keyring;
mod manifest;
#[cfg(target_os = "linux")]
mod native;
mod schemas;
mod settings;
mod tools;

use std::path::PathBuf;
use std::time::Duration;

use isoplug::settings::{Change, SecretChange};
use isoplug::{Builder, Engine, Limits, Scope, Trust};
use serde_json::{Value, json};

use crate::support::TestEnv;

/// A timeout that no test should reach.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

const TOKEN: &str = "sk-7f3a9c41d2e8";

fn create_limits() -> Limits {
    let mut limits = Limits::default().with_timeout(LONG_TIMEOUT);
    (limits.backoff, limits.crash_window) = (Duration::from_millis(1), LONG_TIMEOUT * 10);
    limits
}

/// Defines the tool `demo_NAME`, which passes any arguments to the method `tools.NAME`.
fn define_tool(name: &str) -> Value {
    json!({
        "name": format!("demo_{name}"),
        "description": name,
        "inputSchema": {"type": "object"},
        "method": format!("tools.{name}"),
        "readOnly": true,
    })
}

fn define_setting(key: &str, kind: &str, scope: &str) -> Value {
    json!({"key": key, "type": kind, "scope": scope, "label": key})
}

/// Creates the manifest of the plugin `demo`, with a JavaScript backend.
fn create_manifest(contributes: Value) -> Value {
    json!({
        "manifestVersion": 1,
        "id": "demo",
        "name": "Demo",
        "version": "1.2.3",
        "echo": {"api": "^1"},
        "runtime": {"protocol": "echo-jsonrpc-1", "module": "backend.mjs"},
        "contributes": contributes,
    })
}

/// Writes the plugin, whose backend has these `methods`, and returns its directory.
fn write_plugin(env: &TestEnv, manifest: &Value, methods: &str) -> PathBuf {
    env.write_file("demo/echo-plugin.json", manifest.to_string());
    env.write_file("demo/backend.mjs", format!("export default {{ {methods} }};"));
    env.path("demo")
}

async fn start_engine(builder: Builder, plugin: PathBuf) -> Engine {
    let engine = builder.limits(create_limits()).build().unwrap();
    engine.load(plugin, Trust::Declared).await.unwrap();
    engine
}

async fn set_token(scope: &Scope, secret: SecretChange) -> isoplug::Result<()> {
    scope.configure("demo", Change { secrets: [("token".into(), secret)].into(), ..Change::default() }).await
}

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in: {text:.2000}");
}
