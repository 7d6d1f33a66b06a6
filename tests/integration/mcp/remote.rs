//! Grants, secrets and faults of servers that are reached over HTTP.

use std::process::Command;

use isoplug::secrets::{Found, Request};
use isoplug::{ErrorKind, Grants, Trust};
use serde_json::{Value, json};

use super::{
    ServerProcess, call_for_text, create_env, start_engine, wait_for_diagnostic, write_server_plugin,
};
use crate::support::locate_fixture;

pub fn start_faulty_server() -> ServerProcess {
    ServerProcess::start(Command::new("node").arg(locate_fixture("mcp/faulty.mjs")).arg("http"))
}

pub fn define_http_server(url: String) -> Value {
    json!({"name": "u", "transport": "streamableHttp", "url": url})
}

#[tokio::test]
async fn only_a_manifests_url_counts_as_declared() {
    let (env, server) = (create_env(), start_faulty_server());
    let (definition, host) = (define_http_server(server.url("/")), format!("127.0.0.1:{}", server.line));
    let (in_manifest, in_code) = (
        write_server_plugin(&env, &definition),
        env.write_plugin("p", &format!("ctx.mcps.registerServer({definition});")),
    );
    for (plugin, trust, is_granted) in [
        (&in_manifest, Trust::Declared, true),
        (&in_manifest, Trust::Only(Grants::none()), false),
        (&in_code, Trust::Declared, false),
        (&in_code, Trust::DeclaredAnd(Grants::none().network(&host)), true),
    ] {
        let engine = env.build_engine();
        engine.load(plugin, trust).await.unwrap();
        match engine.call_tool("u__pid", json!({})).await {
            Ok(_) => assert!(is_granted),
            Err(denied) => {
                assert!(!is_granted && denied.is_denial() && denied.message().contains(&host), "{denied}")
            }
        }
    }
}

#[tokio::test]
async fn server_cannot_redirect_to_an_ungranted_host() {
    let (env, server, other_server) = (create_env(), start_faulty_server(), start_faulty_server());
    let engine = start_engine(&env, &define_http_server(server.url("/redirect?to=/"))).await;
    assert_eq!(call_for_text(&engine, "u__pid").await, server.process.id().to_string());

    let engine =
        start_engine(&env, &define_http_server(server.url("/redirect?to=") + &other_server.url("/"))).await;
    assert!(engine.call_tool("u__pid", json!({})).await.unwrap_err().is_denial());

    let url = server.url("/announce?to=") + &other_server.url("/");
    let engine = start_engine(&env, &json!({"name": "u", "transport": "sse", "url": url})).await;
    assert!(engine.call_tool("u__pid", json!({})).await.unwrap_err().message().contains("another origin"));

    let engine = env.builder().resolver(|_| Ok(vec![[127, 0, 0, 1].into()])).build().unwrap();
    let named = define_http_server(format!("http://mcp.test:{}/", server.line));
    engine.load(write_server_plugin(&env, &named), Trust::Declared).await.unwrap();
    assert!(engine.call_tool("u__pid", json!({})).await.unwrap_err().is_denial());
}

#[tokio::test]
async fn wrong_url_error_suggests_a_remedy() {
    let (env, server) = (create_env(), start_faulty_server());
    for transport in ["sse", "streamableHttp"] {
        for (path, remedy) in [("/page", "check its url"), ("/locked", "check the credentials")] {
            let engine =
                start_engine(&env, &json!({"name": "u", "transport": transport, "url": server.url(path)}))
                    .await;
            let failure = engine.call_tool("u__pid", json!({})).await.unwrap_err();
            assert!(failure.message().contains(remedy) && !failure.may_have_run(), "{failure}");
        }
    }
}

#[tokio::test]
async fn invalid_output_is_reported_and_an_oversized_event_or_exit_fails_the_call() {
    let (env, server) = (create_env(), start_faulty_server());
    let engine = start_engine(&env, &define_http_server(server.url("/"))).await;
    let mut events = engine.events();
    assert_eq!(call_for_text(&engine, "u__write_invalid").await, "written");
    wait_for_diagnostic(&mut events, "debug output").await;
    let size_error = engine.call_tool("u__big", json!({"bytes": 9 << 20})).await.unwrap_err();
    assert_eq!(size_error.kind(), ErrorKind::LimitExceeded, "{size_error}");
    call_for_text(&engine, "u__pid").await;
    let exit_error = engine.call_tool("u__die", json!({})).await.unwrap_err();
    assert_eq!(
        (exit_error.kind(), exit_error.may_have_run()),
        (ErrorKind::Unavailable, true),
        "{exit_error}"
    );
}

#[tokio::test]
async fn http_response_without_a_matching_result_fails_the_call() {
    let (env, server) = (create_env(), start_faulty_server());
    let engine = start_engine(&env, &define_http_server(server.url("/"))).await;
    let assert_call_fails = async |status: u16, kind: &str, body: &str, reason: &str| {
        let response = json!({"status": status, "type": kind, "body": body});
        let failure = engine.call_tool("u__pid", json!({"response": response})).await.unwrap_err();
        assert!(failure.message().contains(reason) && failure.may_have_run(), "{response}: {failure}");
    };
    for (message, reason) in [
        (r#"{"jsonrpc":"2.0","id":999,"result":{"content":[]}}"#, "the id 999"),
        (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"too odd"}}"#, "too odd"),
        (r#"{"jsonrpc":"2.0","method":"notifications/other"}"#, "no answer"),
    ] {
        assert_call_fails(200, "application/json", message, reason).await;
        assert_call_fails(200, "text/event-stream", &format!("data: {message}\n\n"), reason).await;
    }
    for body in ["", "data: junk\n\n", "data: {\"cut"] {
        assert_call_fails(200, "text/event-stream", body, "no answer").await;
    }
    for body in ["no field\n\n", "hang up"] {
        assert_call_fails(200, "text/event-stream", body, "broke off").await;
    }
    assert_call_fails(202, "text/plain", "", "no answer").await;
    call_for_text(&engine, "u__pid").await;
}

#[tokio::test]
async fn a_secret_reaches_the_server_and_nothing_else() {
    let (env, server) = (create_env(), start_faulty_server());
    let secret = "a-key-that-only-the-server-gets";
    let secrets = move |_: &Request<'_>| -> Found { Ok(Some(secret.into())) };
    let engine = env.builder().secrets(secrets).build().unwrap();
    let setup = format!(
        "ctx.mcps.registerServer({{ ...{}, headers: {{ authorization: await ctx.runtime.secret('key') }} }});",
        define_http_server(server.url("/"))
    );
    let grants = Grants::none().secret("key").network(format!("127.0.0.1:{}", server.line));
    engine.load(env.write_plugin("p", &setup), Trust::Only(grants)).await.unwrap();

    let echoed = engine.call_tool("u__header", json!({})).await.unwrap();
    assert_eq!(echoed.data.clone().unwrap(), json!({"length": secret.len()}));
    assert!(!format!("{echoed:?} {:?}", engine.mcp_servers()).contains(secret));
}
