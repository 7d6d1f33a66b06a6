//! Loads three plugins, runs a hook chain and calls a tool: `cargo run --example embed`.

use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};
use isoplug::{CallContext, Engine, Trust};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> isoplug::Result<()> {
    let engine = Engine::builder().build()?;
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins");
    for plugin in engine.load_folder(directory, Trust::Declared).await? {
        println!("loaded {}", plugin?.id);
    }

    // Before each request to the model:
    let task = engine.with(CallContext::new().task("t-42"));
    let extra = task.run_hook::<ChatHeaders>(&ChatRequest::default(), Headers::default()).await?;
    println!("headers: {:?}", extra.headers);
    for tool in task.tools_for_model().await? {
        println!("tool {}: {}", tool.name, tool.description);
    }

    // When the model asks for a tool:
    let result = task.call_tool("text-stats-count", json!({"text": "To be, or not to be."})).await?;
    println!("{}", result.text);

    engine.shutdown().await;
    Ok(())
}
