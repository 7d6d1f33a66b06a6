//! A server's tools in the tool pipeline, and the lifecycle of its process.

use isoplug::tools::{ApprovalMode, Attachment, Risk};
use isoplug::{CallContext, CancellationToken, ErrorKind, Trust};
use serde_json::{Value, json};

use super::{
    call_for_text, create_env, create_node_trust, define_faulty_server, list_tool_names, start_engine,
    write_server_plugin,
};
use crate::support::{TestEnv, in_both_modes, run_with_stdin, wait_until};

in_both_modes!(hooks_see_a_servers_tools, a_server_ends_with_its_registration);

async fn hooks_see_a_servers_tools(env: TestEnv) {
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let guard = "
        ctx.hooks.on('tool.definition', (_, out) => { out.description += '!'; });
        ctx.hooks.on('tool.validate.before', (_, out) => { out.args.text &&= out.args.text.toUpperCase(); });
        ctx.hooks.on('tool.execute.before', ({ tool }, out) => { if (tool === 'u__die') out.deny = {}; });
        ctx.hooks.on('permission.ask', ({ tool }, out) => { if (tool === 'u__erase') out.decision = 'allow'; });
        ctx.hooks.on('tool.execute.after', ({ tool }, out) => { out.result += ` (${tool})`; });";
    engine
        .load(env.write_plugin("guard", guard), Trust::Only(isoplug::Grants::none().intercept()))
        .await
        .unwrap();

    let echoed = engine.call_tool("echo", json!({"text": "hi", "deep": {}})).await.unwrap();
    assert_eq!(echoed.text, "HI (u__echo)");
    assert_eq!(engine.call_tool("u__die", json!({})).await.unwrap_err().plugin(), Some("guard"));
    assert_eq!(call_for_text(&engine, "u__erase").await, "erased (u__erase)");
    assert_eq!(engine.tools_for_model().await.unwrap()[0].description, "echo!");
    engine.shutdown().await;
}

async fn a_server_ends_with_its_registration(env: TestEnv) {
    let setup = format!(
        "const server = ctx.mcps.registerServer({}); tool('dispose', () => server.dispose());
         tool('spin', () => {{ for (;;); }});",
        define_faulty_server("")
    );
    let (engine, plugin) = (env.build_engine(), env.write_plugin("p", &setup));
    let other = engine.scope("other");
    engine.load(&plugin, create_node_trust()).await.unwrap();
    other.load(&plugin, create_node_trust()).await.unwrap();
    let other_pid = call_for_text(&other, "u__pid").await;

    let pids = call_for_text(&engine, "u__spawn_child").await;
    assert!(!pids.contains(&other_pid));
    engine.reload("p").await.unwrap();
    wait_for_exit(&pids).await;

    let pids = call_for_text(&engine, "u__spawn_child").await;
    let short_timeout_scope = engine.with(CallContext::new().timeout(std::time::Duration::from_millis(500)));
    short_timeout_scope.call_tool("spin", json!({})).await.unwrap_err();
    wait_for_exit(&pids).await;

    let pids = call_for_text(&engine, "u__spawn_child").await;
    call_for_text(&engine, "dispose").await;
    wait_for_exit(&pids).await;
    assert_eq!(list_tool_names(&engine).await, ["p-dispose", "p-spin"]);

    assert_eq!(call_for_text(&other, "u__pid").await, other_pid);
    let pids = call_for_text(&other, "u__spawn_child").await;
    other.unload("p").await.unwrap();
    wait_for_exit(&pids).await;
}

/// Waits until none of the space-separated `pids` is running.
async fn wait_for_exit(pids: &str) {
    let is_running =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    // The timeout is well below the 60 s after which the fixture exits by itself.
    let exit = tokio::time::timeout(
        std::time::Duration::from_secs(20),
        wait_until(async || !pids.split(' ').any(is_running)),
    );
    exit.await.unwrap_or_else(|_| panic!("one of the processes {pids} still runs"));
}

#[tokio::test]
async fn a_server_ends_when_the_host_is_killed() {
    let env = create_env();
    let mut run = env.create_command("run");
    let (requests, mut sender) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut sender, b"{\"tool\": \"u__spawn_child\"}\n").unwrap();
    let host = super::ServerProcess::start(
        run.arg(write_server_plugin(&env, &define_faulty_server("")))
            .arg("--allow-exec=node")
            .stdin(requests),
    );
    let reply: Value = serde_json::from_str(&host.line).unwrap();
    drop(host);
    wait_for_exit(reply["text"].as_str().unwrap()).await;
}

#[tokio::test]
async fn a_server_needs_a_grant_and_gets_a_minimal_environment() {
    let (env, mut server) = (create_env(), define_faulty_server(""));
    server["env"] = json!({"GIVEN": "yes"});
    let engine = env.build_engine();
    engine.load(write_server_plugin(&env, &server), Trust::Declared).await.unwrap();
    let denied = engine.call_tool("u__env", json!({})).await.unwrap_err();
    assert!(denied.is_denial() && denied.message().contains("--allow-exec"), "{denied}");

    let engine = start_engine(&env, &server).await;
    let variables: Value = serde_json::from_str(&call_for_text(&engine, "u__env").await).unwrap();
    assert_eq!((&variables["GIVEN"], &variables["cwd"]), (&json!("yes"), &json!(env.path("workspace"))));
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some() && variables["CARGO_MANIFEST_DIR"].is_null());
    engine.shutdown().await;
}

#[tokio::test]
async fn tool_lists_are_paginated_sanitized_and_refreshed() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let names = list_tool_names(&engine).await;
    assert_eq!(names.last().unwrap(), "u__spawn_child");
    assert!(names.iter().all(|name| name.len() <= 64 && name != "u__malformed" && name != "u__grown"));
    assert!(engine.tools()[1..3].iter().all(|tool| tool.input_schema == json!({"type": "object"})));
    assert_eq!(names[4], "u__name_with_marks");
    for (name, text) in names[4..].iter().zip(["marks", "underscores", "long"]) {
        assert_eq!(call_for_text(&engine, name).await, text);
    }
    call_for_text(&engine, "u__grow").await;
    assert_eq!(call_for_text(&engine, "u__grown").await, "grown");
    engine.shutdown().await;
}

#[tokio::test]
async fn results_keep_errors_and_unknown_parts() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let failed = engine.call_tool("u__fail", json!({})).await.unwrap_err();
    assert_eq!(
        (failed.message(), failed.data(), failed.plugin()),
        ("it went wrong", Some(&json!({"code": 7})), Some("p"))
    );
    let output = engine.call_tool("u__odd", json!({})).await.unwrap();
    assert_eq!(output.attachments, [Attachment::Other { value: json!({"type": "hologram", "depth": 3}) }]);
    engine.shutdown().await;
}

#[tokio::test]
async fn cancellation_reaches_the_server() {
    let env = create_env();
    let engine = start_engine(&env, &define_faulty_server("")).await;
    let token = CancellationToken::new();
    let context = CallContext::new().cancellation(token.clone()).on_progress(move |_| token.cancel());
    let aborted = engine.with(context).call_tool("u__wait", json!({})).await.unwrap_err();
    assert_eq!((aborted.kind(), aborted.may_have_run()), (ErrorKind::Aborted, true));
    wait_until(async || call_for_text(&engine, "u__cancelled").await == "1").await;
    engine.shutdown().await;
}

#[tokio::test]
async fn a_skills_servers_are_private_to_it() {
    let (env, first, mut second) = (create_env(), define_faulty_server(""), define_faulty_server(""));
    second["name"] = "v".into();
    let setup = format!(
        "const own = {{ name: 'pid', description: 'd', parameters: {{ type: 'object' }}, execute: () => 'own' }};
         ctx.skills.register({{ name: 'one', description: 'd', body: '', tools: [own], mcps: [{first}] }});
         ctx.skills.register({{ name: 'two', description: 'd', body: '', mcps: [{first}, {second}] }});"
    );
    let engine = env.build_engine();
    engine.load(env.write_plugin("p", &setup), create_node_trust()).await.unwrap();
    let one = engine.load_skill("one").await.unwrap();
    assert_eq!(one.tools[..3].iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["pid", "echo", "u__pid"]);
    assert_eq!(list_tool_names(&engine).await, [""; 0]);

    let call =
        async |skill, tool| engine.call_skill_tool(skill, tool, json!({})).await.map(|output| output.text);
    assert_eq!(call("one", "pid").await.unwrap(), "own");
    let pids = [call("one", "u__pid").await, call("two", "u__pid").await, call("two", "v__pid").await];
    let pids = pids.map(Result::unwrap);
    assert_eq!(std::collections::HashSet::from(pids.clone()).len(), 3);
    assert_eq!(call("two", "pid").await.unwrap_err().kind(), ErrorKind::NotFound);
    engine.shutdown().await;
    wait_for_exit(&pids.join(" ")).await;
}

#[tokio::test]
async fn a_context_offers_the_tools_of_its_skills() {
    let (env, server) = (create_env(), define_faulty_server(""));
    let setup = format!(
        "const defineTool = (text) => (name) => ({{ name, description: 'd', parameters: {{ type: 'object' }}, execute: () => text }});
         const skill = (name, tools, mcps) => ctx.skills.register({{ name, description: 'd', body: '', tools: tools.map(defineTool(name)), mcps }});
         tool('own', () => 'plugin');
         skill('one', ['p-own', 'own', 'shared']);
         skill('two', ['shared'], [{server}]);"
    );
    let engine = env.build_engine();
    engine.load(env.write_plugin("p", &setup), create_node_trust()).await.unwrap();
    let mut context = CallContext::new();
    context.skills = ["gone", "one", "two", "one"].map(String::from).into();
    let skill_scope = engine.with(context);

    let names = list_tool_names(&skill_scope).await;
    assert_eq!(names[..4], ["p-own", "own", "shared", "echo"]);
    assert!(names.iter().all(|name| name.len() <= 64 && !name.contains(' ')), "{names:?}");
    engine.reload("p").await.unwrap();
    for (tool, text) in
        [("p-own", "plugin"), ("own", "one"), ("shared", "one"), ("u__name_with_marks", "marks")]
    {
        assert_eq!(call_for_text(&skill_scope, tool).await, text);
    }
    assert_eq!(list_tool_names(&engine).await, ["p-own"]);
    assert_eq!(engine.call_tool("shared", json!({})).await.unwrap_err().kind(), ErrorKind::NotFound);
    engine.shutdown().await;
}

#[test]
fn secrets_are_redacted_from_all_server_output() {
    let (env, secret) = (create_env(), "Zq7vK2mW-only-for-the-server-J9tR4xLp");
    let setup = format!(
        "ctx.mcps.registerServer({{ ...{}, env: {{ KEY: await ctx.runtime.secret('key') }} }});",
        define_faulty_server("")
    );
    env.write_file("p/index.mjs", format!("export default {{ id: 'p', async setup(ctx) {{ {setup} }} }};"));
    let manifest = json!({"id": "p", "entry": "./index.mjs", "permissions": {"secrets": ["key"]}});
    env.write_file("p/opendesk.plugin.json", manifest.to_string());
    let calls = ["result", "failure", "refusal"]
        .map(|kind| json!({"tool": "u__leak", "input": {"as": kind}, "progress": true}));
    let lists = ["tools", "mcpServers"].map(|kind| json!({"list": kind}));
    let requests: Vec<_> = calls.iter().chain(&lists).map(Value::to_string).collect();

    let mut run = env.create_command("run");
    run.arg(env.path("p")).args(["--allow-exec=node", "--secret=key=KEY"]).env("KEY", secret);
    let output = run_with_stdin(&mut run, requests.join("\n"));
    let all_output = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    for prefix in
        ["result ", "failure ", "refusal ", "progress ", "listed ", "stderr ", "stray ", "notice\":\""]
    {
        assert!(all_output.contains(&format!("{prefix}[REDACTED]")), "{prefix}is not in:\n{all_output}");
    }
    assert!(all_output.contains("end of stderr"));
    assert!(
        !all_output.contains(&secret[..8]) && !all_output.contains(&secret[secret.len() - 8..]),
        "{all_output}"
    );
}

#[test]
fn servers_are_listed_with_a_description() {
    let (env, mut described) = (create_env(), define_faulty_server(""));
    (described["name"], described["description"]) = ("v".into(), "Misbehaves.".into());
    let plugin = env.write_plugin(
        "p",
        &format!("[{}, {described}].forEach((s) => ctx.mcps.registerServer(s));", define_faulty_server("")),
    );
    let output = run_with_stdin(env.create_command("run").arg(plugin), r#"{"list": "mcpServers"}"#);
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
    let get_item_fields =
        |index: usize| ["name", "plugin", "description"].map(|field| &reply["items"][index][field]);
    assert_eq!(
        [get_item_fields(0), get_item_fields(1)],
        [["u", "p", "MCP server started with node"], ["v", "p", "Misbehaves."]]
    );
}

#[tokio::test]
async fn a_tool_without_hints_is_destructive() {
    let env = create_env();
    for (mode, tool) in [
        (ApprovalMode::Standard, "u__erase"),
        (ApprovalMode::Permissive, "u__erase"),
        (ApprovalMode::Cautious, "u__pid"),
    ] {
        let engine = env.builder().approval_mode(mode).build().unwrap();
        engine.load(write_server_plugin(&env, &define_faulty_server("")), create_node_trust()).await.unwrap();
        assert!(engine.call_tool(tool, json!({})).await.unwrap_err().message().contains("needs approval"));
        let erase = engine.tools().into_iter().find(|tool| tool.name == "u__erase").unwrap();
        assert_eq!(erase.risk, Some(Risk::Destructive));
        engine.shutdown().await;
    }
}
