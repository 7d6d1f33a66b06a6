//! The MCP reference servers, registered by a plugin.

use std::process::Command;
use std::sync::Arc;

use isoplug::tools::{Attachment, Progress, Risk};
use isoplug::{CallContext, ErrorKind};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    ServerProcess, create_env, list_tool_names, locate_reference_server, start_engine, wait_for_diagnostic,
};
use crate::support::locate_fixture;

async fn exercise_everything_server(server: Value) {
    let env = create_env();
    let engine = start_engine(&env, &server).await;
    assert_eq!(engine.tools(), [], "nothing connects before it is needed");
    let tools = engine.tools_for_model().await.unwrap();
    let echo = tools.iter().find(|tool| tool.name == "every__echo").unwrap();
    assert_eq!((echo.plugin.as_deref(), echo.risk), (Some("p"), Some(Risk::Read)));

    let echoed = engine.call_tool("every__echo", json!({"message": "привет"})).await.unwrap();
    assert_eq!(echoed.text, "Echo: привет");
    let error = engine.call_tool("get-sum", json!({"a": "one", "b": 2})).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::InvalidInput, false));

    let image = engine.call_tool("every__get_tiny_image", json!({})).await.unwrap();
    let [Attachment::File { mime_type, base64, .. }] = &image.attachments[..] else { panic!("{image:?}") };
    assert!(mime_type == "image/png" && base64.starts_with("iVBORw0KGgo"));
    assert!(image.text.contains("image/png") && !image.text.contains(base64));
    let links = engine.call_tool("every__get_resource_links", json!({"count": 2})).await.unwrap();
    assert!(matches!(links.attachments[..], [Attachment::Link { .. }, Attachment::Link { .. }]));
    let weather = engine.call_tool("every__get_structured_content", json!({"location": "Chicago"})).await;
    assert!(weather.unwrap().data.unwrap()["temperature"].is_number());

    let received_updates = Arc::new(Mutex::new(Vec::new()));
    let updates = received_updates.clone();
    let progress_scope =
        engine.with(CallContext::new().on_progress(move |update| updates.lock().push(update)));
    let arguments = json!({"duration": 0.02, "steps": 2});
    progress_scope.call_tool("every__trigger_long_running_operation", arguments).await.unwrap();
    assert_eq!(
        *received_updates.lock(),
        [1.0, 2.0].map(|done| Progress::Step { done, total: Some(2.0), message: None })
    );
    engine.shutdown().await;
}

fn start_everything_server(transport: &str, port: &str) -> ServerProcess {
    let preload = url::Url::from_file_path(locate_fixture("mcp/loopback.mjs")).unwrap();
    let script = locate_reference_server("server-everything");
    ServerProcess::start(
        Command::new("node")
            .args(["--import", preload.as_str()])
            .arg(script)
            .arg(transport)
            .env("PORT", port),
    )
}

#[tokio::test]
async fn everything_over_stdio() {
    let args = [locate_reference_server("server-everything")];
    exercise_everything_server(
        json!({"name": "every", "transport": "stdio", "command": "node", "args": args}),
    )
    .await;
}

#[tokio::test]
async fn everything_over_streamable_http() {
    let server = start_everything_server("streamableHttp", "0");
    exercise_everything_server(
        json!({"name": "every", "transport": "streamableHttp", "url": server.url("/mcp")}),
    )
    .await;
}

#[tokio::test]
async fn everything_over_sse() {
    let server = start_everything_server("sse", "0");
    exercise_everything_server(json!({"name": "every", "transport": "sse", "url": server.url("/sse")})).await;
}

#[tokio::test]
async fn everything_is_reached_again_after_its_restart() {
    for (transport, path) in [("streamableHttp", "/mcp"), ("sse", "/sse")] {
        let (env, server) = (create_env(), start_everything_server(transport, "0"));
        let (port, url) = (server.line.clone(), server.url(path));
        let engine = start_engine(&env, &json!({"name": "every", "transport": transport, "url": url})).await;
        let echo = async || engine.call_tool("every__echo", json!({"message": "hi"})).await;
        echo().await.unwrap();

        let mut events = engine.events();
        drop(server);
        assert_eq!(echo().await.unwrap_err().kind(), ErrorKind::Unavailable);
        wait_for_diagnostic(&mut events, "plugin.mcp_connection_failed").await;
        let _server = start_everything_server(transport, &port);
        assert_eq!(echo().await.unwrap().text, "Echo: hi");
        engine.shutdown().await;
    }
}

#[tokio::test]
async fn filesystem_over_stdio() {
    let env = create_env();
    let args = json!([locate_reference_server("server-filesystem"), "."]);
    let engine =
        start_engine(&env, &json!({"name": "fs", "transport": "stdio", "command": "node", "args": args}))
            .await;
    assert!(list_tool_names(&engine).await.contains(&"fs__read_text_file".into()));
    let note = json!({"path": env.path("workspace/note.txt"), "content": "kept"});

    let unapproved = engine.call_tool("fs__write_file", note.clone()).await.unwrap_err();
    assert!(unapproved.is_denial() && !env.path("workspace/note.txt").exists());
    let approving = engine
        .with(CallContext::new().approval_prompt(async |request| request.risk == Some(Risk::Destructive)));
    approving.call_tool("fs__write_file", note.clone()).await.unwrap();
    assert_eq!(
        engine.call_tool("fs__read_text_file", json!({"path": note["path"]})).await.unwrap().text,
        "kept"
    );

    let outside = engine.call_tool("fs__read_text_file", json!({"path": env.path("p/index.mjs")})).await;
    assert_eq!(outside.unwrap_err().kind(), ErrorKind::Threw);
    engine.shutdown().await;
}
