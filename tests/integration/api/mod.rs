//! The Rust API, as an agent uses it.

mod approval;
mod calls;
mod events;
mod hooks;
mod intercept;
mod loading;
mod packages;
mod results;
mod scopes;
mod values;

use isoplug::{Engine, Grants, Scope, Trust};
use serde_json::{Value, json};

use crate::support::TestEnv;

/// Loads the plugin `id`, whose `setup(ctx)` has the body `setup`, with the `intercept` grant.
async fn load_plugin_with_intercept(env: &TestEnv, scope: &Scope, id: &str, setup: &str) {
    scope.load(env.write_plugin(id, setup), Trust::DeclaredAnd(Grants::none().intercept())).await.unwrap();
}

/// Builds an engine and loads one plugin, `demo`, with this `setup` body.
async fn start_engine(env: &TestEnv, setup: &str) -> Engine {
    let engine = env.build_engine();
    load_plugin_with_intercept(env, &engine, "demo", setup).await;
    engine
}

/// Calls `tool` with no arguments, and returns its structured result.
async fn call_for_data(scope: &Scope, tool: &str) -> Value {
    scope.call_tool(tool, json!({})).await.unwrap().data.unwrap().into()
}
