//! Risk levels, approval modes, and the hooks that observe a turn.

use isoplug::hooks::{TurnEvent, Usage};
use isoplug::tools::{ApprovalMode, ApprovalRequest, Risk};
use isoplug::{CallContext, Engine};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::{SECRET, create_builder, start_engine, take_records};
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    each_mode_prompts_from_its_risk_threshold,
    a_tool_refines_its_risk_and_its_summary,
    hooks_observe_a_turn
);

/// Starts an engine whose approval prompt denies every request. Also returns the receiver of those requests.
async fn start_denying_engine(
    env: &TestEnv,
    mode: ApprovalMode,
    tools: &[&str],
    activate: &str,
) -> (Engine, UnboundedReceiver<ApprovalRequest>) {
    let (sender, requests) = mpsc::unbounded_channel();
    let prompt = move |request| std::future::ready(sender.send(request).is_err());
    let fields = json!({"contributes": {"tools": tools}, "permissions": {"secrets": ["key"]}});
    (
        start_engine(env, create_builder(env).approval_mode(mode).approval_prompt(prompt), fields, activate)
            .await,
        requests,
    )
}

async fn each_mode_prompts_from_its_risk_threshold(env: TestEnv) {
    const TOOLS: [&str; 5] = ["read", "write", "execute", "destructive", "unstated"];
    let activate = "for (const risk of ['read', 'write', 'execute', 'destructive']) tool(risk, () => record(risk), { risk });
                    tool('unstated', () => record('unstated'), { risk: undefined });";
    use ApprovalMode::{Cautious, Permissive, Standard, Unattended};
    for (mode, unprompted_count) in [(Cautious, 1), (Standard, 2), (Permissive, 3), (Unattended, 5)] {
        let (engine, requests) = start_denying_engine(&env, mode, &TOOLS, activate).await;
        for (index, tool) in TOOLS.into_iter().enumerate() {
            let outcome = engine.call_tool(tool, json!({})).await;
            assert_eq!(
                outcome.is_err_and(|error| error.is_denial()),
                index >= unprompted_count,
                "{mode:?} {tool}"
            );
        }
        assert_eq!(requests.len(), TOOLS.len() - unprompted_count, "{mode:?}");
        assert_eq!(take_records(&engine, 0).await, TOOLS[..unprompted_count].join(", "), "{mode:?}");
    }
}

async fn a_tool_refines_its_risk_and_its_summary(env: TestEnv) {
    let activate = "
        const key = await api.runtime.secret('key');
        const evaluate = (value) => { if (value === 'throw') throw new Error('no'); return value; };
        const refine = {
          assessRisk: (input) => { input.tampered = true; return evaluate(input.risk); },
          summarize: async ({ summary }) => evaluate(summary?.replace('KEY', key)),
        };
        tool('harmless', (input) => JSON.stringify(input), refine);
        tool('harmful', (input) => JSON.stringify(input), { risk: 'execute', ...refine });";
    let (engine, mut requests) =
        start_denying_engine(&env, ApprovalMode::Standard, &["harmless", "harmful"], activate).await;
    let mut call = async |tool, input: Value| match engine.call_tool(tool, input).await {
        Ok(output) => Ok(output.text),
        Err(_) => Err(requests.try_recv().map(|request| (request.risk.unwrap(), request.summary)).unwrap()),
    };
    let expect_prompt = |risk, summary: &str| Err((risk, summary.to_owned()));

    assert_eq!(call("harmful", json!({"risk": "read"})).await, Ok(r#"{"risk":"read"}"#.into()));
    assert_eq!(call("harmful", json!({})).await, expect_prompt(Risk::Execute, "harmful {}"));
    assert_eq!(
        call("harmless", json!({"risk": "execute", "summary": "Run"})).await,
        expect_prompt(Risk::Execute, "Run")
    );
    for risk in ["throw", "mild"] {
        assert_eq!(
            call("harmless", json!({"risk": risk, "summary": "?"})).await,
            expect_prompt(Risk::Destructive, "?")
        );
    }
    let fallback = r#"harmful {"summary":"throw"}"#;
    assert_eq!(call("harmful", json!({"summary": "throw"})).await, expect_prompt(Risk::Execute, fallback));
    let (_, summary) = call("harmful", json!({"summary": "Use KEY\n\u{1b}[2J"})).await.unwrap_err();
    assert!(summary.starts_with("Use [REDACTED] ") && !summary.contains(['\n', '\u{1b}']), "{summary}");
    assert!(!summary.contains(SECRET));
}

async fn hooks_observe_a_turn(env: TestEnv) {
    let activate = "
        api.registerHook('turn-start', () => new Promise(() => {}));
        api.registerHook('text', (event) => { event.text = 'changed'; throw new Error('no'); });
        api.registerHook('text', ({ type, text, taskId }) => record(`${type} ${text} ${taskId}`));
        api.registerHook('usage', ({ usage }) => record(usage.outputTokens));";
    let fields = json!({"contributes": {"hooks": ["turn-start", "text", "usage"]}});
    let turn =
        start_engine(&env, create_builder(&env), fields, activate).await.with(CallContext::new().task("t1"));
    let usage = Usage { input_tokens: 1, output_tokens: 2 };
    for event in [
        TurnEvent::TurnStart,
        TurnEvent::Text { text: "a".into() },
        TurnEvent::Usage { usage },
        TurnEvent::TurnFinish,
    ] {
        turn.observe(&event).unwrap();
    }
    assert_eq!(take_records(&turn, 2).await, "text a t1, 2");
}
