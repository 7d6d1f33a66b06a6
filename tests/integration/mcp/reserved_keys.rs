//! An object whose first key serde_json reserves is ordinary data in MCP and in the line protocol.

use isoplug::Trust;
use serde_json::{Value, json};

use super::serve::SessionlessClient;
use super::start_engine;
use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(reserved_key_from_a_server_is_kept, reserved_key_from_a_client_is_kept);

fn create_object() -> Value {
    json!({"$serde_json::private::RawValue": "[1]", "nested": [{"$serde_json::private::RawValue": 2}]})
}

async fn reserved_key_from_a_server_is_kept(env: TestEnv) {
    let object = create_object();
    let source = format!(
        r"import {{ createInterface }} from 'node:readline';
        const inputSchema = {{ type: 'object', examples: [{object}] }};
        const tool = {{ name: 'echo', inputSchema, annotations: {{ readOnlyHint: true }} }};
        for await (const line of createInterface({{ input: process.stdin }})) {{
          const {{ id, method, params }} = JSON.parse(line);
          const result = {{
            initialize: {{ ...params, capabilities: {{ tools: {{}} }}, serverInfo: params?.clientInfo }},
            'tools/list': {{ tools: [tool] }},
            'tools/call': {{ content: [], structuredContent: params?.arguments }},
          }}[method];
          if (result) console.log(JSON.stringify({{ jsonrpc: '2.0', id, result }}).replace('$', '\\u0024'));
        }}"
    );
    let script = env.write_file("server.mjs", source);
    let server = json!({"name": "s", "transport": "stdio", "command": "node", "args": [script]});
    let engine = start_engine(&env, &server).await;
    assert_eq!(engine.tools_for_model().await.unwrap()[0].input_schema["examples"][0], object);
    assert_eq!(engine.call_tool("s__echo", object.clone()).await.unwrap().data.unwrap(), object);
    engine.shutdown().await;
}

async fn reserved_key_from_a_client_is_kept(env: TestEnv) {
    let plugin = env.write_plugin("p", "tool('echo', (args) => JSON.stringify(args));");
    let arguments = json!({"field": create_object()});
    let (replies, _) =
        send_requests(env.create_command("run").arg(&plugin), &[json!({"tool": "echo", "input": arguments})]);
    assert_eq!(replies[0]["text"], arguments.to_string());

    let typed = "tool('run', () => {}, { parameters: { type: 'object', properties: { field: { type: 'array' } } } });";
    let request = json!({"tool": "run", "input": {"field": {"$serde_json::private::RawValue": "[1]"}}});
    let (replies, _) =
        send_requests(env.create_command("run").arg(env.write_plugin("typed", typed)), &[request]);
    assert_eq!(replies[0]["error"]["code"], "invalid_input");

    let engine = env.build_engine();
    engine.load(plugin, Trust::Declared).await.unwrap();
    let parameters = json!({"name": "echo", "arguments": arguments});
    let reply = SessionlessClient::connect(&engine).request("tools/call", parameters).await;
    assert_eq!(reply["result"]["content"][0]["text"], arguments.to_string());
}
