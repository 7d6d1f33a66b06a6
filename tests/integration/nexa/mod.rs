//! Nexa plugins through the Rust API. `fixtures/nexa` has the scenarios that the line protocol can express.

mod approval;
mod channels;
mod config;
mod examples;
mod providers;
mod runtime;

use std::path::PathBuf;

use isoplug::secrets::{Found, Request};
use isoplug::{Builder, Engine, Scope, Trust};
use serde_json::{Value, json};

use crate::support::TestEnv;

const SECRET: &str = "zq-81b3c5d7e9f0";

/// Writes the plugin `demo`, with these manifest `fields` and `activate` as the body of `activate(api)`. In
/// that body, `tool(name, execute)` registers a tool, and `record(text)` queues a text for [`take_records`].
fn write_plugin(env: &TestEnv, fields: Value, activate: &str) -> PathBuf {
    let mut manifest = json!({"id": "demo", "entry": "index.mjs", "contributes": {"tools": []}});
    manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let tools = &mut manifest["contributes"]["tools"];
    *tools =
        tools.as_array().into_iter().flatten().cloned().chain(["records".into(), "crash".into()]).collect();
    env.write_file("demo/nexa.plugin.json", manifest.to_string());
    let source = format!(
        "export default {{ id: 'demo', async activate(api) {{
           const tool = (name, execute, overrides) =>
             api.registerTool({{ name, description: name, risk: 'read', execute, ...overrides }});
           const records = [];
           let onRecord = () => {{}};
           const record = (text) => void (records.push(text), onRecord());
           tool('records', async ({{ count }}) => {{
             while (records.length < count) await new Promise((resolve) => (onRecord = resolve));
             return records.splice(0).join(', ');
           }});
           tool('crash', () => process.exit(1));
           {activate}
         }} }};"
    );
    env.write_file("demo/index.mjs", source);
    env.path("demo")
}

/// Creates a builder whose secret source returns [`SECRET`] for every id.
fn create_builder(env: &TestEnv) -> Builder {
    env.builder().secrets(|_: &Request<'_>| -> Found { Ok(Some(SECRET.into())) })
}

async fn start_engine(env: &TestEnv, builder: Builder, fields: Value, activate: &str) -> Engine {
    let engine = builder.build().unwrap();
    engine.load(write_plugin(env, fields, activate), Trust::Declared).await.unwrap();
    engine
}

/// Waits until the plugin has queued `count` records, and removes and returns all of them.
async fn take_records(scope: &Scope, count: usize) -> String {
    scope.call_tool("records", json!({"count": count})).await.unwrap().text
}

async fn crash_plugin(scope: &Scope) {
    scope.call_tool("crash", json!({})).await.unwrap_err();
}
