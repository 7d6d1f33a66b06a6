//! Typed hooks, the agent's own hooks and tools, and events.

use isoplug::hooks::*;
use isoplug::tools::{AgentTool, ApprovalRequest, Decision, ToolOutput};
use isoplug::{CallContext, ErrorKind, EventKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{call_for_data, load_plugin_with_intercept, start_engine};
use crate::support::{TestEnv, in_both_modes, wait_for_event};

in_both_modes!(
    all_sixteen_hooks_round_trip_their_types,
    agent_can_declare_a_custom_hook,
    shell_tool_runs_every_hook,
    plugin_cannot_relax_an_agent_tool_schema,
    event_listener_errors_emit_failure_events,
);

async fn all_sixteen_hooks_round_trip_their_types(env: TestEnv) {
    let setup = "
        const { OPENDESK_PLUGIN_HOOK_NAMES } = await import('@bitclub.ai/opendesk-plugin-sdk');
        const inputs = {};
        const edits = {
          'chat.headers': { headers: { a: 'b' } },
          'chat.params': { reasoningEffort: 'high', maxCompletionTokens: 9 },
          'skill.load.before': { operation: 'deny', message: 'no' },
          'skill.install.before': { metadata: 1 },
          'permission.ask': { decision: 'allow' },
          'shell.env': { env: { A: 'b' } },
          'shell.execute.before': { args: { n: 2 } },
          'shell.execute.after': { status: 'error' },
          'tool.definition': { description: 'new' },
          'tool.validate.before': { args: { n: 1 } },
          'tool.execute.before': { deny: { message: 'no' } },
          'tool.execute.after': { result: 'new' },
        };
        for (const name of OPENDESK_PLUGIN_HOOK_NAMES) {
          ctx.hooks.on(name, (input, output) => {
            inputs[name] = input;
            Object.assign(output, edits[name]);
          });
        }
        ctx.commands.register({ name: 'inputs', description: 'x', execute: () => JSON.stringify(inputs) });";
    let engine = start_engine(&env, setup).await;
    let scope = engine.with(CallContext::new().task("t1"));
    macro_rules! run {
        ($hook:ty, $input:expr) => {
            scope.run_hook::<$hook>(&$input, Default::default()).await.unwrap()
        };
    }

    let chat = ChatRequest { model: Some(Model { model_alias: Some("fast".into()), ..Model::default() }) };
    assert_eq!(run!(ChatHeaders, chat).headers["a"], "b");
    let params =
        Params { reasoning_effort: Some(ReasoningEffort::High), max_completion_tokens: 9.try_into().ok() };
    assert_eq!(run!(ChatParams, chat), params);
    run!(TaskReview, Conversation { messages: vec![Message::User("hi".into())] });

    let load = SkillLoad { skill_name: "plan".into(), ..SkillLoad::default() };
    assert_eq!(run!(SkillLoadBefore, load).operation, Operation::Deny);
    run!(SkillLoadAfter, load);
    let install = SkillInstall { source: "zip".into(), ..SkillInstall::default() };
    assert_eq!(run!(SkillInstallBefore, install), Gate { metadata: Some(json!(1)), ..Gate::default() });
    run!(SkillInstallAfter, install);
    run!(SkillListAfter, SkillList { skills: vec![ListedSkill { enabled: true, ..ListedSkill::default() }] });

    let call = ToolCall { tool: "bash".into(), shell_type: Some(Shell::Bash), ..ToolCall::default() };
    assert_eq!(run!(PermissionAsk, ApprovalRequest::new("bash", vec![])).decision, Decision::Allow);
    assert_eq!(
        run!(ShellEnv, ShellCommand { command: "ls".into(), ..ShellCommand::default() }).env["A"],
        "b"
    );
    assert_eq!(run!(ShellExecuteBefore, call).args, json!({"n": 2}));
    assert_eq!(run!(ShellExecuteAfter, call).status, Status::Error);
    assert_eq!(run!(ToolValidateBefore, call).args, json!({"n": 1}));
    assert_eq!(run!(ToolExecuteBefore, call).deny.unwrap().message.unwrap(), "no");
    assert_eq!(run!(ToolExecuteAfter, call).result, "new");
    let old = Definition { description: "old".into(), parameters: json!({"type": "object"}) };
    let new = scope.run_hook::<ToolDefinition>(&ToolIdentity::default(), old.clone()).await.unwrap();
    assert_eq!(new, Definition { description: "new".into(), ..old });

    let inputs: Value = engine.run_command("inputs", "").await.unwrap().text.parse().unwrap();
    assert_eq!(inputs.as_object().unwrap().values().filter(|input| input["taskId"] == "t1").count(), 16);
    for (pointer, expected) in [
        ("/chat.headers/modelAlias", json!("fast")),
        ("/chat.params/model/modelAlias", json!("fast")),
        ("/task.review/messages", json!([{"role": "user", "content": "hi"}])),
        ("/skill.load.after/skillName", json!("plan")),
        ("/skill.install.after/source", json!("zip")),
        ("/skill.list.after/skills/0/enabled", json!(true)),
        ("/shell.env/command", json!("ls")),
        ("/shell.execute.before/shellType", json!("bash")),
    ] {
        assert_eq!(inputs.pointer(pointer), Some(&expected), "{pointer}");
    }
}

async fn agent_can_declare_a_custom_hook(env: TestEnv) {
    #[derive(Default, Serialize, Deserialize)]
    struct Prompt {
        text: String,
    }
    struct SystemPrompt;
    impl Hook for SystemPrompt {
        const NAME: &str = "prompt.system";
        type Input = ();
        type Output = Prompt;
    }
    let engine = env.builder().hook::<SystemPrompt>().build().unwrap();
    let setup = "ctx.hooks.on('prompt.system', (_, output) => (output.text += ' Be brief.'));
                 ctx.hooks.on('prompt.system', (_, output) => (output.text = 7));";
    load_plugin_with_intercept(&env, &engine, "demo", setup).await;
    let prompt = engine.run_hook::<SystemPrompt>(&(), Prompt { text: "Help.".into() }).await.unwrap();
    assert_eq!(prompt.text, "Help. Be brief.");
}

/// Creates an agent tool that returns its `command` argument.
fn create_bash_tool() -> AgentTool {
    let schema =
        json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
    AgentTool::new("bash", "Runs a command", schema, async |arguments, _| {
        Ok(ToolOutput::new(arguments["command"].as_str().unwrap()).with_data(json!({"exitCode": 3})))
    })
}

async fn shell_tool_runs_every_hook(env: TestEnv) {
    let engine = env.builder().tool(create_bash_tool().shell(Shell::Zsh)).build().unwrap();
    let setup = "
        ctx.hooks.on('tool.validate.before', (_, { args }) => (args.command += ' validate'));
        ctx.hooks.on('shell.execute.before', ({ shellType }, output) => {
          if (output.args.command.startsWith('forbidden')) output.deny = { message: 'not that' };
          output.args.command += ` ${shellType}`;
        });
        ctx.hooks.on('tool.execute.after', (_, output) => (output.result += ' after'));
        ctx.hooks.on('shell.execute.after', ({ returnCode }, output) => (output.result += ` ${returnCode}`));
        tool('plain', (args) => args.command);";
    load_plugin_with_intercept(&env, &engine, "demo", setup).await;
    let run = async |tool, command| engine.call_tool(tool, json!({"command": command})).await;
    assert_eq!(run("bash", "ls").await.unwrap().text, "ls validate zsh after 3");
    assert_eq!(run("plain", "ls").await.unwrap().text, "ls validate after");
    let denied = run("bash", "forbidden").await.unwrap_err();
    assert_eq!((denied.message(), denied.is_denial(), denied.may_have_run()), ("not that", true, false));
}

async fn plugin_cannot_relax_an_agent_tool_schema(env: TestEnv) {
    let engine = env.builder().tool(create_bash_tool()).build().unwrap();
    let setup = "ctx.hooks.on('tool.definition', (_, output) => (output.parameters = { type: 'object' }));
                 tool('ready', () => ({ resultObject: true }));";
    load_plugin_with_intercept(&env, &engine, "demo", setup).await;
    assert_eq!(engine.tools_for_model().await.unwrap()[0].input_schema, json!({"type": "object"}));
    assert_eq!(engine.call_tool("bash", json!({})).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(call_for_data(&engine, "ready").await, true);
}

async fn event_listener_errors_emit_failure_events(env: TestEnv) {
    let setup = "ctx.events.onApplication({ event: 'saved' }, ({ args }) => { throw new Error(args[0]); });";
    let engine = start_engine(&env, setup).await;
    let mut events = engine.events();
    engine.emit("editor", "opened", vec![json!("unheard")]).unwrap();
    engine.emit("editor", "saved", vec![json!("heard")]).unwrap();
    let (plugin, failure) = wait_for_event(&mut events, |event| match event.kind {
        EventKind::Failure(failure) => Some((event.plugin.unwrap(), failure)),
        _ => None,
    })
    .await;
    assert_eq!((&*plugin, failure.message()), ("demo", "plugin.event_failed: editor/saved: heard"));
}
