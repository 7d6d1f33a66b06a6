//! `isoplug serve`, and the server behind it.

use std::process::Command;

use isoplug::mcp::{Http, Server};
use isoplug::tools::{AgentTool, Attachment, Risk, ToolOutput};
use isoplug::{CancellationToken, Scope, Trust};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::TcpStream;

use super::{create_env, create_node_trust, define_faulty_server, write_server_plugin};
use crate::support::{
    ISOPLUG, TestEnv, in_both_modes, install_npm_packages, locate_fixture, run_with_stdin, with_timeout,
};

in_both_modes!(annotations_claim_only_guaranteed_properties);

fn drive_with_official_client(transport: &str) {
    install_npm_packages();
    let (env, mut node) = (create_env(), Command::new("node"));
    node.arg(locate_fixture("mcp/client.mjs")).args([transport, ISOPLUG]);
    let output =
        run_with_stdin(node.env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("workspace")), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_official_client_over_stdio() {
    drive_with_official_client("stdio");
}

#[test]
fn the_official_client_over_http() {
    drive_with_official_client("http");
}

#[test]
fn the_official_client_across_stateless_replicas() {
    drive_with_official_client("replicas");
}

#[test]
fn invalid_usage_and_empty_input_exit_immediately() {
    let env = create_env();
    let get_exit_code = |flags: &[&str]| {
        run_with_stdin(env.create_command("serve").args(flags).env("ISOPLUG_TOKEN", "short"), "")
            .status
            .code()
    };
    assert_eq!(get_exit_code(&[]), Some(0));
    for flags in [&["--http=0"][..], &["--http=nowhere"], &["--stateless"], &["--http=0", "--http-origin=x"]]
    {
        assert_eq!(get_exit_code(flags), Some(2), "{flags:?}");
    }
}

#[tokio::test]
async fn http_checks_token_host_and_origin() {
    let (env, http) = (create_env(), Http::default().allow_host("mcp.test").allow_origin("https://app.test"));
    let listener = Server::new(&env.build_engine()).listen(http.stateless(true)).await.unwrap();
    let address = url::Url::parse(&listener.url()).unwrap().authority().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    let token = format!("authorization: Bearer {}", listener.token());
    tokio::spawn(listener.run());

    for (host, headers, status) in [
        (&*address, token.clone(), "200"),
        ("mcp.test", format!("{token}\r\norigin: https://app.test"), "200"),
        (&address, "x: y".into(), "401"),
        (&address, format!("{token}0"), "401"),
        ("other.test", token.clone(), "403"),
        (&address, format!("{token}\r\norigin: https://other.test"), "403"),
        (&address, format!("{token}\r\norigin: https://app.test:444"), "403"),
    ] {
        let body = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
        assert_eq!(send_post(&address, host, &headers, body).await.0, status, "{host} {headers}");
    }
}

#[tokio::test]
async fn a_subscription_does_not_keep_a_server_from_stopping() {
    let (env, stop) = (create_env(), CancellationToken::new());
    let listener = Server::new(&env.build_engine()).listen(Http::default()).await.unwrap();
    let (url, token) = (url::Url::parse(&listener.url()).unwrap(), listener.token().to_owned());
    let serving = tokio::spawn(listener.run_until(stop.clone()));

    let body = create_request("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let headers = format!(
        "authorization: Bearer {token}\r\nmcp-protocol-version: 2026-07-28\r\nmcp-method: subscriptions/listen"
    );
    let (status, _open) = send_post(url.authority(), "localhost", &headers, &body.to_string()).await;
    assert_eq!(status, "200");
    stop.cancel();
    with_timeout(serving).await.unwrap().unwrap();
}

/// Sends a POST request to `/mcp`. Returns the status code, and the connection with the rest of the response.
pub async fn send_post(address: &str, host: &str, headers: &str, body: &str) -> (String, TcpStream) {
    let request = format!(
        "POST /mcp HTTP/1.1\r\nhost: {host}\r\n{headers}\r\ncontent-length: {}\r\n\
         content-type: application/json\r\naccept: application/json, text/event-stream\r\n\r\n{body}",
        body.len()
    );
    let (mut socket, mut head) = (TcpStream::connect(address).await.unwrap(), [0; 12]);
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_exact(&mut head).await.unwrap();
    (String::from_utf8_lossy(&head[9..]).into(), socket)
}

pub fn create_request(method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    });
    json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params})
}

/// A client of protocol version 2026-07-28, which has no handshake.
pub struct SessionlessClient(BufReader<DuplexStream>);

impl SessionlessClient {
    pub fn connect(scope: &Scope) -> Self {
        let (client_stream, server_stream) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(server_stream);
        tokio::spawn(Server::new(scope).serve(input, output));
        Self(BufReader::new(client_stream))
    }

    /// Sends a request, and returns the next message from the server.
    pub async fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(&create_request(method, params).to_string()).await;
        self.receive().await
    }

    pub async fn send(&mut self, message: &str) {
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub async fn receive(&mut self) -> Value {
        let mut line = String::new();
        with_timeout(self.0.read_line(&mut line)).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

#[tokio::test]
async fn sessionless_client_gets_approval_requests_and_notifications() {
    let env = create_env();
    let engine = env.builder().approval_prompt(async |_| true).build().unwrap();
    engine.load(locate_fixture("mcp/served"), Trust::Declared).await.unwrap();
    let mut client = SessionlessClient::connect(&engine);
    let erase = |path, responses: &Value| json!({"name": "served-erase", "arguments": {"path": path}, "inputResponses": responses});

    let reply = client.request("tools/call", erase("spare", &json!({}))).await;
    let (key, input_request) = reply["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert!(input_request["params"]["message"].as_str().unwrap().contains("write file spare"));
    let create_response = |action| json!({key: {"action": action}});
    let another = client.request("tools/call", erase("dear", &create_response("accept"))).await;
    assert_eq!(another["result"]["resultType"], "input_required");
    assert_eq!(
        client.request("tools/call", erase("spare", &create_response("decline"))).await["result"]["isError"],
        true
    );
    let accepted = client.request("tools/call", erase("spare", &create_response("accept"))).await;
    assert_eq!(accepted["result"]["content"][0]["text"], "erased spare");

    let long = "x".repeat(2000);
    let padded = |end, responses| {
        let arguments = json!({"path": "a", "more": format!("{long}{end}")});
        json!({"name": "served-erase", "arguments": arguments, "inputResponses": responses})
    };
    let reply = client.request("tools/call", padded("1", json!({}))).await;
    let key = reply["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let swapped = client.request("tools/call", padded("2", json!({key: {"action": "accept"}}))).await;
    assert_eq!(
        swapped["result"]["resultType"], "input_required",
        "the prompt shows only a prefix of the arguments"
    );

    client.request("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}})).await;
    engine.reload("served").await.unwrap();
    assert_eq!(client.receive().await["method"], "notifications/tools/list_changed");
}

#[tokio::test]
async fn risks_become_hints_and_attachments_become_content() {
    let tool = |name| {
        AgentTool::new(name, "d", json!({"type": "object"}), async |_, _| {
            let image = Attachment::File { mime_type: "image/png".into(), base64: "AA==".into(), uri: None };
            Ok(ToolOutput::new("").with_attachment(image))
        })
    };
    let env = create_env();
    let builder = env.builder().tool(tool("a").risk(Risk::Read)).tool(tool("b").risk(Risk::Destructive));
    let mut client = SessionlessClient::connect(&builder.tool(tool("c")).build().unwrap());
    let tools = &client.request("tools/list", json!({})).await["result"]["tools"];
    assert_eq!(tools[0]["annotations"], json!({"readOnlyHint": true, "destructiveHint": false}));
    assert_eq!(tools[1]["annotations"], json!({"readOnlyHint": false, "destructiveHint": true}));
    assert_eq!(tools[2]["annotations"], Value::Null);
    let called = client.request("tools/call", json!({"name": "a"})).await;
    assert_eq!(
        called["result"]["content"],
        json!([{"type": "image", "data": "AA==", "mimeType": "image/png"}])
    );
}

async fn annotations_claim_only_guaranteed_properties(env: TestEnv) {
    let agent_tool =
        AgentTool::new("declaring", "d", json!({"type": "object"}), async |_, _| Ok(ToolOutput::new("")));
    let builder = env.builder().tool(agent_tool.risk(Risk::Read).permissions(|_| Vec::new()));
    let engine = builder.approval_mode(isoplug::tools::ApprovalMode::Unattended).build().unwrap();
    let manifest = json!({"id": "nexa", "entry": "index.mjs", "contributes": {"tools": ["reading", "writing", "assessed"]}});
    env.write_file("nexa/nexa.plugin.json", manifest.to_string());
    let source = "export default { id: 'nexa', activate(api) {
        const register = (name, overrides) => api.registerTool({ name, description: name, execute: () => '', ...overrides });
        register('reading', { risk: 'read' });
        register('writing', { risk: 'write' });
        register('assessed', { risk: 'read', assessRisk: () => 'destructive' });
    } };";
    env.write_file("nexa/index.mjs", source);
    let echo_tool = json!({"name": "echo_mutating", "description": "d", "method": "run", "mutating": true, "inputSchema": {"type": "object"}});
    let manifest = json!({
        "manifestVersion": 1, "id": "echo", "name": "Echo", "version": "1.0.0", "echo": {"api": "^1"},
        "runtime": {"protocol": "echo-jsonrpc-1", "module": "backend.mjs"}, "contributes": {"tools": [echo_tool]},
    });
    env.write_file("echo/echo-plugin.json", manifest.to_string());
    env.write_file("echo/backend.mjs", "export default { run() {} };");
    for plugin in [env.path("nexa"), env.path("echo"), write_server_plugin(&env, &define_faulty_server(""))] {
        engine.load(plugin, create_node_trust()).await.unwrap();
    }

    let listed = SessionlessClient::connect(&engine).request("tools/list", json!({})).await;
    for (name, expected_hints) in [
        ("declaring", Value::Null),
        ("assessed", Value::Null),
        ("reading", json!({"readOnlyHint": true, "destructiveHint": false})),
        ("writing", json!({"readOnlyHint": false})),
        ("echo_mutating", json!({"readOnlyHint": false})),
        ("u__pid", json!({"readOnlyHint": false, "destructiveHint": false})),
        ("u__erase", json!({"readOnlyHint": false, "destructiveHint": true})),
    ] {
        let mut tools = listed["result"]["tools"].as_array().unwrap().iter();
        let tool = tools.find(|tool| tool["name"].as_str().unwrap().ends_with(name)).unwrap();
        assert_eq!(tool["annotations"], expected_hints, "{name}");
    }
    engine.shutdown().await;
}

#[tokio::test]
async fn lone_surrogate_gets_a_response() {
    let mirror = AgentTool::new("mirror", "d", json!({"type": "object"}), async |arguments: Value, _| {
        Ok(ToolOutput::new(arguments["text"].as_str().unwrap()))
    });
    let env = create_env();
    let mut client = SessionlessClient::connect(&env.builder().tool(mirror).build().unwrap());
    let request = create_request("tools/call", json!({"name": "mirror", "arguments": {"text": "cut HALF"}}));
    client.0.write_all(format!("{request}\n").replace("HALF", r"\ud83d").as_bytes()).await.unwrap();
    assert_eq!(client.receive().await["result"]["content"][0]["text"], "cut \u{fffd}");
}

#[tokio::test]
async fn unparsable_request_gets_an_error_with_its_id() {
    let env = create_env();
    let mut client = SessionlessClient::connect(&env.build_engine());
    let (deep, long) = ("[".repeat(100_000) + &"]".repeat(100_000), format!("\"{}\"", "x".repeat(33 << 20)));
    for (value, reason) in [(&*deep, "128 deep"), ("1e999", "finite"), ("{]", "JSON"), (&long, "longer than")]
    {
        let request = create_request("tools/call", json!({"name": "any", "arguments": {"value": "VALUE"}}));
        let notification = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": "VALUE"});
        let lines = format!("{notification}\n{request}\n").replace("\"VALUE\"", value);
        client.0.write_all(lines.as_bytes()).await.unwrap();
        let reply = client.receive().await;
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&request["id"], &json!(-32600)));
        assert!(reply["error"]["message"].as_str().unwrap().contains(reason), "{reply}");
        assert_eq!(client.request("tools/list", json!({})).await["result"]["tools"], json!([]));
    }
}
