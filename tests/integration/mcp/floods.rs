//! Floods from a server, and from a client of `serve`.

use std::time::Duration;

use isoplug::mcp::{Http, Server};
use isoplug::{ErrorKind, Limits, Load, Trust};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::serve::{SessionlessClient, create_request, send_post};
use super::{
    call_for_text, create_env, create_node_trust, define_faulty_server, remote, start_engine,
    wait_for_diagnostic, write_server_plugin,
};
use crate::support::{TestEnv, in_both_modes, with_timeout};

in_both_modes!(
    server_that_floods_requests_and_reads_no_responses_is_terminated,
    hung_calls_of_a_client_delay_no_other_plugin
);

async fn server_that_floods_requests_and_reads_no_responses_is_terminated(env: TestEnv) {
    let (engine, mut limits) = (env.build_engine(), Limits::default());
    limits.hook = Duration::from_secs(1);
    let mut events = engine.events();
    engine
        .load_with(
            Load::new(write_server_plugin(&env, &define_faulty_server("")), create_node_trust())
                .limits(limits),
        )
        .await
        .unwrap();
    let error =
        engine.call_tool("u__ping", json!({"count": 1e9, "shouldPauseStdin": true})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    wait_for_diagnostic(&mut events, "keeps sending requests").await;
    call_for_text(&engine, "u__pid").await;
    engine.shutdown().await;
}

#[tokio::test]
async fn burst_of_server_requests_is_fully_answered() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    assert_eq!(engine.call_tool("u__ping", json!({"count": 500})).await.unwrap().text, "500 answers");
    engine.shutdown().await;
}

#[tokio::test]
async fn response_with_many_values_is_complete_or_fails_only_its_call() {
    let (env, remote) = (create_env(), remote::start_faulty_server());
    for server in [define_faulty_server(""), remote::define_http_server(remote.url("/"))] {
        let engine = start_engine(&env, &server).await;
        let pid = call_for_text(&engine, "u__pid").await;
        let output = engine.call_tool("u__nested", json!({"count": 10_000})).await.unwrap();
        assert_eq!(Value::from(output.data.unwrap()), json!({"rows": vec![[[0]]; 10_000]}));
        let error = engine.call_tool("u__nested", json!({"count": 250_000})).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::LimitExceeded && error.message().contains("so many values"),
            "{error}"
        );
        assert_eq!(call_for_text(&engine, "u__pid").await, pid);
        engine.shutdown().await;
    }
}

async fn hung_calls_of_a_client_delay_no_other_plugin(env: TestEnv) {
    let mut limits = Limits::default();
    limits.pending_calls = 8;
    let engine = env.builder().limits(limits).build().unwrap();
    // Serial calls wait in the host, outside the plugin's own limit.
    let hung =
        env.write_plugin("hung", "tool('hang', () => new Promise(() => {}), { serialExecution: true });");
    for plugin in [hung, env.write_plugin("healthy", "tool('echo', () => 'echo');")] {
        engine.load(plugin, Trust::Declared).await.unwrap();
    }
    let mut client = SessionlessClient::connect(&engine);
    for _ in 0..8 {
        client.send(&create_request("tools/call", json!({"name": "hang"})).to_string()).await;
    }
    let overflow = client.request("tools/call", json!({"name": "hang"})).await;
    assert!(
        overflow["result"]["content"][0]["text"].as_str().unwrap().contains("already running"),
        "{overflow}"
    );
    assert_eq!(
        client.request("tools/call", json!({"name": "echo"})).await["result"]["content"][0]["text"],
        "echo"
    );
}

#[tokio::test]
async fn client_that_reads_no_responses_gets_backpressure() {
    const REQUEST_COUNT: usize = 64;
    let env = create_env();
    let (client_stream, server_stream) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(server_stream);
    tokio::spawn(Server::new(&env.build_engine()).serve(input, output));
    let (mut responses, mut requests) = tokio::io::split(client_stream);
    // Each response repeats its request's id.
    let create_large_request = |index: usize| {
        let mut request = create_request("prompts/list", json!({}));
        request["id"] = format!("{index}{}", "x".repeat(1 << 20)).into();
        format!("{request}\n")
    };
    let mut writer = tokio::spawn(async move {
        for index in 0..REQUEST_COUNT {
            requests.write_all(create_large_request(index).as_bytes()).await.unwrap();
        }
        requests.shutdown().await.unwrap();
    });
    // The 3 s are the test's input: a client that reads nothing for that long. The writer must stay blocked.
    assert!(tokio::time::timeout(Duration::from_secs(3), &mut writer).await.is_err());
    let mut text = String::new();
    with_timeout(responses.read_to_string(&mut text)).await.unwrap();
    assert_eq!(text.lines().count(), REQUEST_COUNT);
}

#[tokio::test]
async fn a_request_with_too_many_values_is_refused_on_both_transports() {
    let env = create_env();
    let engine = env.build_engine();
    let request = create_request("tools/call", json!({"name": "any", "arguments": {"value": "VALUE"}}));
    let body = request.to_string().replace("\"VALUE\"", &format!("[{}0]", "[[0]],".repeat(200_000)));

    let mut client = SessionlessClient::connect(&engine);
    client.send(&body).await;
    let reply = client.receive().await;
    assert!(
        reply["id"] == request["id"] && reply["error"]["message"].as_str().unwrap().contains("fewer values")
    );

    let listener = Server::new(&engine).listen(Http::default()).await.unwrap();
    let (url, token) =
        (url::Url::parse(&listener.url()).unwrap(), format!("authorization: Bearer {}", listener.token()));
    tokio::spawn(listener.run());
    assert_eq!(send_post(url.authority(), "localhost", &token, &body).await.0, "413");
    assert_eq!(
        send_post(url.authority(), "localhost", &token, &create_initialize(&"x".repeat(1 << 20)).to_string())
            .await
            .0,
        "413"
    );
}

fn create_initialize(client_name: &str) -> Value {
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": client_name, "version": "1"}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
}

#[tokio::test]
async fn a_flood_of_sessions_evicts_the_least_recently_used() {
    let env = create_env();
    let listener = Server::new(&env.build_engine()).listen(Http::default()).await.unwrap();
    let (url, token) =
        (url::Url::parse(&listener.url()).unwrap(), format!("authorization: Bearer {}", listener.token()));
    tokio::spawn(listener.run());
    let create_session = async || {
        let headers = format!("{token}\r\nconnection: close");
        let (_, mut connection) =
            send_post(url.authority(), "localhost", &headers, &create_initialize("test").to_string()).await;
        let mut response = String::new();
        connection.read_to_string(&mut response).await.unwrap();
        response.lines().find(|line| line.starts_with("mcp-session-id")).unwrap().to_owned()
    };
    let get_status = async |session_header: &str| {
        let notification = r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#;
        send_post(url.authority(), "localhost", &format!("{token}\r\n{session_header}"), notification).await.0
    };
    let (used_session, unused_session) = (create_session().await, create_session().await);
    assert_eq!(get_status(&used_session).await, "202");
    for _ in 0..1023 {
        create_session().await;
    }
    assert_eq!([get_status(&used_session).await, get_status(&unused_session).await], ["202", "404"]);
}
