//! Tool calls: their context, overlap, cancellation, progress and rendering.

use futures_util::future::join_all;
use isoplug::tools::Progress;
use isoplug::tools::rendering::{Block, ToolView};
use isoplug::{CallContext, CancellationToken, ErrorKind};
use serde_json::json;
use tokio::sync::mpsc;

use super::{call_for_data, start_engine};
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    call_context_is_passed_to_tools_and_hooks,
    call_context_does_not_leak_into_the_next_call,
    every_kind_of_promise_is_awaited,
    queued_microtasks_run_before_the_reply,
    calls_run_concurrently,
    serial_calls_run_one_at_a_time,
    cancellation_token_aborts_a_call,
    dropping_the_future_aborts_a_call,
    progress_is_delivered_in_order,
    tools_are_filtered_by_agent_id,
    renderer_output_has_control_characters_escaped,
    skill_tool_runs_through_the_pipeline,
);

async fn call_context_is_passed_to_tools_and_hooks(env: TestEnv) {
    let setup = "ctx.hooks.on('tool.validate.before', (input, { args }) => (args.hook = input.callId));
                 tool('show', ({ hook }, { taskId, callId, workspace }) =>
                   ({ resultObject: [taskId, callId, hook, workspace] }));";
    let engine = start_engine(&env, setup).await;
    for (task, call) in [("t1", "c1"), ("t2", "c2")] {
        let scope = engine.with(CallContext::new().task(task).call(call));
        assert_eq!(call_for_data(&scope, "show").await, json!([task, call, call, env.path("workspace")]));
    }
}

async fn call_context_does_not_leak_into_the_next_call(env: TestEnv) {
    let engine = start_engine(&env, "tool('task', (_, { taskId }) => taskId)").await;
    let long_task_id = "t".repeat(2000);
    for task in ["a", "a", "b", &long_task_id, "b", &long_task_id, &long_task_id, "a"] {
        let scope = engine.with(CallContext::new().task(task));
        assert_eq!(scope.call_tool("task", json!({})).await.unwrap().text, task);
    }
}

async fn every_kind_of_promise_is_awaited(env: TestEnv) {
    let setup = "const later = (settle) => setTimeout(settle, 0, 'x');
                 const kinds = {
                   settled: (method) => Promise[method]('x'),
                   pending: (method) => new Promise((resolve, reject) => later({ resolve, reject }[method])),
                   subclass: (method) => (class extends Promise {})[method]('x'),
                   thenable: (method) => ({ then: (resolve, reject) => later({ resolve, reject }[method]) }),
                   lazy: (method) => new (class extends Promise { then = kinds.thenable(method).then })((resolve) => resolve(null)),
                   nested: async (method) => kinds.pending(method),
                 };
                 tool('settle', ({ kind, method }) => kinds[kind](method));";
    let engine = start_engine(&env, setup).await;
    for kind in ["settled", "pending", "subclass", "thenable", "lazy", "nested"] {
        let settle = |method| engine.call_tool("settle", json!({"kind": kind, "method": method}));
        assert_eq!(settle("resolve").await.unwrap().text, "x", "{kind}");
        let failure = settle("reject").await.unwrap_err();
        assert_eq!((failure.kind(), failure.message()), (ErrorKind::Threw, "x"), "{kind}");
    }
    assert_eq!(engine.plugins()[0].restarts, 0);
}

async fn queued_microtasks_run_before_the_reply(env: TestEnv) {
    let setup = "ctx.hooks.on('tool.validate.before', (_, output) => queueMicrotask(() => (output.args.x = 'a')));
                 tool('join', ({ x }, _, result) => [x, 'b'].forEach(async (part) => result.attachResult(await part)));";
    assert_eq!(start_engine(&env, setup).await.call_tool("join", json!({})).await.unwrap().text, "ab");
}

async fn calls_run_concurrently(env: TestEnv) {
    let setup = "const all = Promise.withResolvers();
                 let callCount = 0;
                 tool('barrier', ({ n }) => {
                   if (++callCount === 20) all.resolve();
                   return all.promise.then(() => `${n}`);
                 });";
    let engine = start_engine(&env, setup).await;
    let outputs = join_all((0..20).map(|n| engine.call_tool("barrier", json!({"n": n})))).await;
    assert!((0..).zip(outputs).all(|(n, output)| output.unwrap().text == format!("{n}")));
}

async fn serial_calls_run_one_at_a_time(env: TestEnv) {
    let setup = "let running = 0;
                 const work = async () => {
                   const concurrentCount = ++running;
                   await new Promise((resolve) => setTimeout(resolve, 5));
                   running--;
                   return { resultObject: concurrentCount };
                 };
                 for (const name of ['a', 'b']) tool(name, work, { serialExecution: true });";
    let engine = start_engine(&env, setup).await;
    assert_eq!(join_all(["a", "b", "a", "b"].map(|tool| call_for_data(&engine, tool))).await, [1, 1, 1, 1]);
}

/// The tool `wait` reports progress and never settles. The tool `ended` resolves once `wait` has received
/// both `abort` and `stop`.
const PENDING_TOOL_SETUP: &str = "
    const [aborted, stopped] = [Promise.withResolvers(), Promise.withResolvers()];
    tool('wait', (_, { abort }, result) => new Promise(() => {
      abort.addEventListener('abort', () => aborted.resolve('abort'));
      result.attachResult('started');
    }), { stop: () => stopped.resolve('stop') });
    tool('ended', async () => ({ resultObject: await Promise.all([aborted.promise, stopped.promise]) }));";

async fn cancellation_token_aborts_a_call(env: TestEnv) {
    let engine = start_engine(&env, PENDING_TOOL_SETUP).await;
    let token = CancellationToken::new();
    let scope =
        engine.with(CallContext::new().cancellation(token.clone()).on_progress(move |_| token.cancel()));
    for may_have_run in [true, false] {
        let cancelled = scope.call_tool("wait", json!({})).await.unwrap_err();
        assert_eq!((cancelled.kind(), cancelled.may_have_run()), (ErrorKind::Aborted, may_have_run));
    }
    assert_eq!(call_for_data(&engine, "ended").await, json!(["abort", "stop"]));
}

async fn dropping_the_future_aborts_a_call(env: TestEnv) {
    let engine = start_engine(&env, PENDING_TOOL_SETUP).await;
    let started = CancellationToken::new();
    let signal = started.clone();
    let scope = engine.with(CallContext::new().on_progress(move |_| signal.cancel()));
    assert!(started.run_until_cancelled(scope.call_tool("wait", json!({}))).await.is_none());
    assert_eq!(call_for_data(&engine, "ended").await, json!(["abort", "stop"]));
}

async fn progress_is_delivered_in_order(env: TestEnv) {
    let setup = "tool('work', (_args, _context, result) => {
                   result.updateResult('a');
                   result.attachResult('b');
                   result.updateResultObject([1]);
                 });";
    let engine = start_engine(&env, setup).await;
    let (sender, mut received) = mpsc::unbounded_channel();
    let scope = engine.with(CallContext::new().on_progress(move |progress| sender.send(progress).unwrap()));
    assert_eq!(scope.call_tool("work", json!({})).await.unwrap().text, "ab");
    let updates: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
    assert_eq!(
        updates,
        [Progress::Replace("a".into()), Progress::Append("b".into()), Progress::Data(json!([1]))]
    );
}

async fn tools_are_filtered_by_agent_id(env: TestEnv) {
    let engine = start_engine(&env, "tool('edit', () => 'ran', { agentIds: ['coder'] });").await;
    for (agent, is_offered) in [("coder", true), ("writer", false)] {
        let scope = engine.with(CallContext::new().agent(agent));
        assert_eq!(scope.tools().len(), usize::from(is_offered));
        assert_eq!(scope.call_tool("edit", json!({})).await.is_ok(), is_offered);
    }
}

async fn renderer_output_has_control_characters_escaped(env: TestEnv) {
    let setup = r"const gui = ({ callId }) => ({ type: 'text', text: callId });
                  tool('run', () => '', { render: { gui, cli: () => ['\x1b[2J'] }, presentation: () => 7 });";
    let scope = start_engine(&env, setup).await.with(CallContext::new().call("c1"));
    let rendering = scope.render_tool("run", &ToolView::default()).await.unwrap();
    assert_eq!(rendering.gui, Some(Block::Text { text: "c1".into() }));
    assert_eq!((rendering.cli.unwrap(), rendering.presentation), (vec![r"\u{1b}[2J".to_owned()], None));
}

async fn skill_tool_runs_through_the_pipeline(env: TestEnv) {
    let setup = "const outline = { name: 'outline', description: 'x', parameters: { type: 'object' }, execute: () => 'ran' };
                 ctx.skills.register({ name: 'plan', description: 'x', body: 'Plan.', tools: [outline] });
                 ctx.hooks.on('tool.execute.after', ({ tool }, output) => (output.result += ` ${tool}`));";
    let engine = start_engine(&env, setup).await;
    assert_eq!(engine.load_skill("plan").await.unwrap().tools[0].name, "outline");
    assert_eq!(engine.call_skill_tool("plan", "outline", json!({})).await.unwrap().text, "ran outline");
    assert_eq!(
        engine.call_skill_tool("plan", "other", json!({})).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
}
