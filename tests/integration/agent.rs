//! Tests `examples/agent.rs` against a loopback endpoint that mocks a model with scripted replies.

#[expect(dead_code, reason = "the example's `main` is not called")]
#[path = "../../examples/agent.rs"]
mod example;

use std::convert::Infallible;
use std::fs::{self, File};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use isoplug::{Load, Trust};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Mode, TestEnv, locate_fixture};

const PLUGIN: &str = "
    let answers = 0;
    const getDeclaredPermissions = ({ path }) => [{ resourceType: 'file', action: 'write', resourcePath: path }];
    const add = { name: 'add', description: 'Adds.', parameters: { type: 'object' }, execute: ({ a, b }) => `${a + b}` };
    tool('erase', ({ path }, _, result) => (result.attachResult('working'), `erased ${path}`), { getDeclaredPermissions });
    ctx.skills.register({ name: 'maths', description: 'Sums.', body: 'Use add.', tools: [add] });
    ctx.commands.register({ name: 'answers', description: 'd', execute: () => `\\x1b[1m${answers} so far` });
    ctx.events.onApplication({ event: 'answered' }, () => answers++);
    ctx.hooks.on('chat.headers', ({ model }, out) => { out.headers['x-model'] = model.modelName; });
    ctx.hooks.on('chat.params', (_, out) => { out.maxCompletionTokens = 99; });";

fn create_tool_calls(calls: &[(&str, &str)]) -> Value {
    let create_call = |(name, arguments): &(&str, &str)| json!({"id": name, "function": {"name": name, "arguments": arguments}});
    json!({"role": "assistant", "tool_calls": calls.iter().map(create_call).collect::<Vec<_>>()})
}

#[tokio::test]
async fn the_agent_uses_every_part_of_a_plugin() {
    let script = [
        create_tool_calls(&[
            ("p-erase", r#"{"path": "spare"}"#),
            ("p-erase", r#"{"path": "dear"}"#),
            ("p-erase", "{"),
        ]),
        create_tool_calls(&[("load_skill", r#"{"name": "maths"}"#)]),
        json!({"tool_calls": [{"id": "add", "function": {"name": "add", "arguments": {"a": 1, "b": 2}}}]}),
        json!({"role": "assistant", "content": "All done."}),
        json!({"role": "assistant", "content": "Four."}),
    ];
    let user_input = "tidy up\ny\nn\n/maths two and two\n/answers\n/unknown\npast the script\n/seen\n";

    let (socket, requests) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Mutex::new(Vec::new()));
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let respond = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        let mut requests = requests.lock();
        let reply = script.get(requests.len()).map(|message| json!({"choices": [{"message": message}]}));
        requests.push((head, body));
        Ok::<_, Infallible>(Response::new(reply.unwrap_or(json!({"error": "overloaded"})).to_string()))
    };
    let server = async {
        while let Ok((connection, _)) = socket.accept().await {
            let _ =
                http1::Builder::new().serve_connection(TokioIo::new(connection), service_fn(&respond)).await;
        }
    };
    let env = TestEnv::new(Mode::Thread);
    let plugins = [env.write_plugin("p", PLUGIN), locate_fixture("mcp/observer")];
    let plugins = plugins.map(|path| Load::new(path, Trust::Declared)).into();
    let http = example::create_http_client_builder().no_proxy().build().unwrap();
    let endpoint = example::Endpoint { url, model: "scripted".into(), key: Some("k".into()), http };
    let terminal = example::Terminal::new(user_input.as_bytes(), File::create(env.path("screen")).unwrap());
    tokio::select! {
        result = example::run(env.builder(), plugins, endpoint, terminal) => result.unwrap(),
        () = server => panic!("the endpoint stopped"),
    }

    let requests = requests.lock();
    let (head, first) = &requests[0];
    assert_eq!(head.uri, "/v1/chat/completions");
    assert_eq!([&head.headers["x-model"], &head.headers["authorization"]], ["scripted", "Bearer k"]);
    assert_eq!(first["max_completion_tokens"], 99);
    let collect_strings = |list: &Value, pointer| {
        let texts = list.as_array().unwrap().iter().filter_map(|item| item.pointer(pointer)?.as_str());
        texts.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(collect_strings(&first["tools"], "/function/name"), ["p-erase", "load_skill"]);
    assert_eq!(collect_strings(&requests[2].1["tools"], "/function/name"), ["p-erase", "add", "load_skill"]);
    let contents = collect_strings(&requests[4].1["messages"], "/content");
    assert_eq!(contents[..3], ["tidy up", "erased spare", "Error: the user denied this call of p-erase"]);
    assert!(contents[3].contains("not valid JSON"));
    assert_eq!(contents[4..], ["Use add.", "3", "All done.", "Use add.\n\ntwo and two"]);

    let output = fs::read_to_string(env.path("screen")).unwrap();
    let last_turns = "text turn-finish turn-start iteration-start error turn-finish";
    assert!(output.contains(last_turns) && output.contains("tool-start tool-finish"), "{output}");
    for expected in
        ["- write file spare", "working", "Four.", "\\u{1b}[1m2 so far", "no command named", "overloaded"]
    {
        assert!(output.contains(expected), "{expected} is not in:\n{output}");
    }
}
