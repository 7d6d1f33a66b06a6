//! The manual's Rust examples, each in a function that supplies its inputs. The test is that they compile.

#![allow(dead_code, unused_variables, reason = "examples show calls, and leave their results to the reader")]

use isoplug::*;
use serde_json::{Value, json};

async fn ask_user(question: &str) -> bool {
    false
}

fn user_approves<Review, Changes>(review: &Review, changes: &Changes) -> bool {
    false
}

async fn load_plugins() -> Result<()> {
    let engine = Engine::builder().workspace(".").limits(Limits::default().with_memory_mib(128)).build()?;

    engine.load("examples/plugins/text-stats", Trust::Declared).await?;
    let guard = Load::new("examples/plugins/secret-guard.mjs", Trust::Only(Grants::none())).required();
    engine.load_with(guard).await?;
    Ok(())
}

async fn run_turn(engine: Engine, escape_key: CancellationToken) -> Result<()> {
    use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};

    let turn = engine.with(CallContext::new().task("t-42").cancellation(escape_key));
    let extra = turn.run_hook::<ChatHeaders>(&ChatRequest::default(), Headers::default()).await?;
    let tools = turn.tools_for_model().await?;

    let for_model = match turn.call_tool("text-stats-count", json!({"text": "to be or not"})).await {
        Ok(output) => output.into_text(),
        Err(error) if error.may_have_run() => format!("It failed, perhaps halfway: {error}"),
        Err(error) => format!("It did not run: {error}"),
    };
    Ok(())
}

async fn register_agent_tools() -> Result<()> {
    use isoplug::tools::{AgentTool, Risk, ToolOutput};

    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let delete = AgentTool::new("delete_branch", "Deletes a branch.", schema, async |arguments, _scope| {
        Ok(ToolOutput::new(format!("Deleted {}", arguments["name"])))
    });
    let engine = Engine::builder()
        .tool(delete.risk(Risk::Destructive))
        .approval_prompt(async |request| ask_user(&request.to_string()).await)
        .build()?;
    Ok(())
}

async fn use_scope(engine: Engine) -> Result<()> {
    let ada = engine.create_scope("ada", "examples")?;
    ada.load("examples/plugins/text-stats", Trust::Declared).await?;
    engine.close_scope("ada").await;
    Ok(())
}

async fn read_events(engine: Engine) -> Result<()> {
    let mut events = engine.events();
    while let Some(event) = events.next().await {
        if let EventKind::Crashed(error) = event.kind {
            eprintln!("{error}");
        }
    }
    Ok(())
}

async fn build_bundle(engine: Engine) -> Result<()> {
    use isoplug::package::bundle::{Build, Bundle};

    let built = engine.build_bundle(Build::new("plugins/weather").minify(true)).await?;
    engine.load(&built.path, Trust::Declared).await?;
    let manifest = Bundle::read(&built.path)?.manifest; // verifies the file, and unpacks nothing
    Ok(())
}

async fn filter_tools(engine: Engine) -> Result<()> {
    use isoplug::tools::PluginTools;

    let planning = engine.with(CallContext::new().plugin_tools(PluginTools::None));
    let support =
        engine.with(CallContext::new().plugin_tools(PluginTools::Only(vec!["greeter_greet".into()])));
    Ok(())
}

async fn use_channel(engine: Engine) -> Result<()> {
    let mut inbound = engine.listen("chat").await?;
    while let Some(message) = inbound.next().await.transpose()? {
        if let Some(answer) = engine.send("chat", message.reply("...")).await? {
            answer.edit("Thinking").await?;
            answer.finish("Done").await?;
        }
    }
    Ok(())
}

async fn use_provider(engine: Engine, messages: Value) -> Result<()> {
    let mut completion = engine.complete("model", json!({"messages": messages})).await?;
    while let Some(event) = completion.next().await.transpose()? { /* ... */ }
    Ok(())
}

async fn cap_grants(engine: Engine) -> Result<()> {
    let cap = Grants::none().network("*.example.org").read(".").write("./out");
    engine.load_with(Load::new("plugins/report", Trust::Declared).cap(cap)).await?;
    Ok(())
}

async fn use_process_isolation() -> Result<()> {
    let worker = Worker::this_program(); // first in `main`; or Worker::at("isoplug")
    let engine = Engine::builder().isolation(Isolation::Process(worker)).build()?;
    Ok(())
}

async fn install_plugin(engine: Engine, cap: Grants) -> Result<()> {
    use isoplug::store::{Source, Start};

    let store = engine.store();
    // Loads what is enabled, and applies later changes until this is dropped.
    let _following = store.follow(move |_id, load| Some(load.cap(cap.clone()))).await?;

    let stage = store.stage("npm:@acme/weather".parse::<Source>()?).await?;
    if user_approves(&stage.review, &stage.changes) {
        store.approve(&stage.id, Start::AsBefore).await?;
    }
    Ok(())
}

#[cfg(feature = "views")]
async fn serve_page(engine: Engine) -> Result<()> {
    let _following = engine.store().follow(|_id, load| Some(load)).await?;
    let page = isoplug::views::Page::listen(&engine, 0).await?;
    println!("{}", page.url());
    page.run().await?;
    Ok(())
}

#[cfg(feature = "views")]
async fn embed_views(scope: Scope, app: axum::Router) -> Result<()> {
    let views = isoplug::views::Views::new();
    let app = app.merge(views.router()); // /plugin-ui/ and /plugin-bridge/
    let session = views.open(&scope, "task-board", "board").await?; // send it to your page as JSON
    Ok(())
}

mod readme {
    use isoplug::{Engine, Trust};
    use serde_json::json;

    #[tokio::main]
    async fn main() -> isoplug::Result<()> {
        let engine = Engine::builder().build()?;
        engine.load("hello.mjs", Trust::Declared).await?;
        let result = engine.call_tool("hello-greet", json!({"who": "world"})).await?;
        println!("{}", result.text);
        engine.shutdown().await;
        Ok(())
    }
}
