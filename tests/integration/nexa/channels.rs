//! Inbound messages, and the handles of those that were sent.

use futures_util::StreamExt;
use isoplug::services::{Inbound, Message};
use isoplug::{CallContext, CancellationToken, Engine, ErrorKind, Limits};
use serde_json::{Value, json};

use super::{crash_plugin, create_builder, start_engine, take_records, write_plugin};
use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(
    a_channel_runs_while_one_agent_listens,
    messages_are_checked_and_redacted,
    slow_consumer_applies_backpressure_without_loss,
    a_flood_is_refused_at_the_limit,
    listener_survives_a_restart_and_a_reload,
    a_failure_or_a_quarantine_ends_the_stream,
    changes_apply_in_order_even_after_the_turn_is_cancelled,
    a_handle_fails_cleanly_after_a_respawn,
    dropped_handles_are_freed,
    a_waiting_next_can_be_cancelled_or_closed,
);

/// The tool `run` evaluates its `code` with `onMessage`, `fail` and `registration` in scope.
const CHAT: &str = "
    const key = await api.runtime.secret('key');
    let onMessage, fail;
    const registration = api.registerChannel({
      id: 'chat',
      start(context) {
        ({ onMessage } = context);
        record('started');
        onMessage({ text: 'hello' });
        context.signal.onabort = () => record('stopped');
        return new Promise((_, reject) => (fail = reject));
      },
      send({ text, conversationId, retainedBytes = 0 }) {
        record(`${text} to ${conversationId}`);
        const kept = new Uint8Array(retainedBytes);
        let failures = 1;
        return text === 'plain' ? { id: 7 } : {
          async edit(text) {
            await new Promise((resolve) => setTimeout(resolve, text === 'slow' ? 50 : 0));
            record(text);
          },
          finish(text) {
            if (text === 'flaky' && failures-- > 0) throw new Error('rate limited');
            record(`${text}${kept.length || '!'}`);
          },
        };
      },
    });
    tool('run', async ({ code }) => String(await eval(code)));";

fn create_manifest_fields() -> Value {
    json!({"contributes": {"channels": ["chat"], "tools": ["run"]}, "permissions": {"secrets": ["key"]}})
}

async fn start_chat_engine(env: &TestEnv) -> Engine {
    start_engine(env, create_builder(env), create_manifest_fields(), CHAT).await
}

async fn start_listening(engine: &Engine) -> Inbound {
    let mut inbound = engine.listen("chat").await.unwrap();
    assert_eq!(receive_text(&mut inbound).await, "hello");
    inbound
}

async fn run_code(engine: &Engine, code: &str) -> String {
    engine.call_tool("run", json!({"code": code})).await.unwrap().text
}

async fn receive_text(inbound: &mut Inbound) -> String {
    inbound.next().await.unwrap().unwrap().text
}

async fn a_channel_runs_while_one_agent_listens(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    assert_eq!(take_records(&engine, 0).await, "");
    let first = start_listening(&engine).await;
    assert_eq!(engine.listen("chat").await.unwrap_err().kind(), ErrorKind::Conflict);
    drop(first);

    let token = CancellationToken::new();
    let second = engine.with(CallContext::new().cancellation(token.clone())).listen("chat").await.unwrap();
    token.cancel();
    assert_eq!(second.count().await, 1);
    assert_eq!(take_records(&engine, 4).await, "started, stopped, started, stopped");
    assert!(
        run_code(&engine, "onMessage({ text: 'late' }).catch(String)").await.contains("no longer listens")
    );
}

async fn messages_are_checked_and_redacted(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let mut inbound = start_listening(&engine).await;
    for (message, expected_message) in [
        ("'text'", "must be an object"),
        ("{ text: 1 }", "text: invalid type"),
        ("{ text: 'x'.repeat(5 << 20) }", "at most 4194304 bytes"),
        ("{ size: 1n }", "BigInt"),
    ] {
        // The first is not awaited, which must not end the plugin.
        let error =
            run_code(&engine, &format!("onMessage({message}); onMessage({message}).catch(String)")).await;
        assert!(error.contains(expected_message), "{error}");
    }
    run_code(&engine, "onMessage({ text: `is ${key}`, conversationId: -100, senderId: 'u', files: [key] })")
        .await;
    run_code(&engine, "onMessage({ text: null, photo: true })").await;
    let expected =
        json!({"text": "is [REDACTED]", "conversationId": "-100", "senderId": "u", "files": ["[REDACTED]"]});
    assert_eq!(json!(inbound.next().await.unwrap().unwrap()), expected);
    assert_eq!(json!(inbound.next().await.unwrap().unwrap()), json!({"text": "", "photo": true}));
}

async fn slow_consumer_applies_backpressure_without_loss(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let mut inbound = start_listening(&engine).await;
    for (count, padding, accepted) in [(3000, 0, "1024"), (10, 1 << 20, "3")] {
        let pump = format!(
            "globalThis.sent = 0;
             void (async () => {{ for (; sent < {count}; sent++) await onMessage({{ text: `${{sent}}`, pad: 'x'.repeat({padding}) }}); }})()"
        );
        run_code(&engine, &pump).await;
        assert_eq!(run_code(&engine, "sent").await, accepted);
        for index in 0..count {
            assert_eq!(receive_text(&mut inbound).await, index.to_string());
        }
    }
}

async fn a_flood_is_refused_at_the_limit(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let mut inbound = start_listening(&engine).await;
    let flood = "for (let n = 0; n < 5120; n++) onMessage({ text: `${n}` }); onMessage({}).catch(String)";
    assert!(run_code(&engine, flood).await.contains("4096 messages wait"));
    for index in 0..5120 {
        assert_eq!(receive_text(&mut inbound).await, index.to_string());
    }
}

async fn listener_survives_a_restart_and_a_reload(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let mut inbound = start_listening(&engine).await;
    run_code(&engine, "onMessage({ text: 'before' })").await;
    crash_plugin(&engine).await;
    // The channel restarts without the stream being polled.
    assert_eq!(take_records(&engine, 1).await, "started");
    engine.reload("demo").await.unwrap();
    for expected in ["before", "hello", "hello"] {
        assert_eq!(receive_text(&mut inbound).await, expected);
    }
    engine.unload("demo").await.unwrap();
    assert!(inbound.next().await.is_none());
}

async fn a_failure_or_a_quarantine_ends_the_stream(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let collect_final_error =
        async |inbound: Inbound| inbound.collect::<Vec<_>>().await.pop().unwrap().unwrap_err();
    let inbound = start_listening(&engine).await;
    run_code(&engine, "fail(new Error(`logged out ${key}`))").await;
    let failure = collect_final_error(inbound).await;
    assert_eq!((failure.kind(), failure.message()), (ErrorKind::Threw, "logged out [REDACTED]"));

    let inbound = start_listening(&engine).await;
    run_code(&engine, "registration.dispose()").await;
    assert_eq!(collect_final_error(inbound).await.kind(), ErrorKind::NotFound);
    assert!(engine.channels().is_empty());

    engine.reload("demo").await.unwrap();
    let inbound = start_listening(&engine).await;
    for _ in 0..3 {
        crash_plugin(&engine).await;
    }
    assert_eq!(collect_final_error(inbound).await.kind(), ErrorKind::Quarantined);
}

async fn changes_apply_in_order_even_after_the_turn_is_cancelled(env: TestEnv) {
    let (engine, token) = (start_chat_engine(&env).await, CancellationToken::new());
    let mut message = Message::new("?");
    message.conversation_id = Some("lobby".into());
    assert!(engine.send("chat", message.reply("plain")).await.unwrap().is_none());
    let turn = engine.with(CallContext::new().cancellation(token.clone()));
    let handle = turn.send("chat", message.reply("draft")).await.unwrap().unwrap();
    token.cancel();

    futures_util::try_join!(handle.edit("slow"), handle.edit("quick")).unwrap();
    assert_eq!(handle.finish("flaky").await.unwrap_err().message(), "rate limited");
    handle.finish("flaky").await.unwrap();
    assert_eq!(handle.edit("late").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(take_records(&engine, 0).await, "plain to lobby, draft to lobby, slow, quick, flaky!");
}

async fn a_handle_fails_cleanly_after_a_respawn(env: TestEnv) {
    let engine = start_chat_engine(&env).await;
    let stale = engine.send("chat", Message::new("old")).await.unwrap().unwrap();
    crash_plugin(&engine).await;
    let fresh = engine.send("chat", Message::new("new")).await.unwrap().unwrap();
    let error = stale.edit("wrong").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run(), error.plugin()),
        (ErrorKind::Crashed, false, Some("demo"))
    );
    drop(stale);
    fresh.finish("right").await.unwrap();
    assert_eq!(take_records(&engine, 0).await, "new to undefined, right!");
}

async fn dropped_handles_are_freed(env: TestEnv) {
    let engine = start_engine(
        &env,
        create_builder(&env).limits(Limits::default().with_memory_mib(64)),
        create_manifest_fields(),
        CHAT,
    )
    .await;
    let mut large_message = Message::new("heavy");
    large_message.extra.insert("retainedBytes".into(), (8 << 20).into());
    for _ in 0..40 {
        engine.send("chat", large_message.clone()).await.unwrap().unwrap();
    }
    // Retaining the same number of handles exceeds the memory limit.
    let mut kept = Vec::new();
    while let Ok(handle) = engine.send("chat", large_message.clone()).await {
        kept.push(handle);
        assert!(kept.len() < 40);
    }
}

async fn a_waiting_next_can_be_cancelled_or_closed(env: TestEnv) {
    let requests = [
        json!({"listen": "chat"}),
        json!({"next": 1}),
        json!({"id": "cancelled", "next": 1}),
        json!({"cancel": "cancelled"}),
        json!({"id": "served", "next": 1}),
        json!({"tool": "run", "input": {"code": "onMessage({ text: 'again' })"}}),
        json!({"list": "channels"}),
        json!({"id": "closed", "next": 1}),
        json!({"tool": "records"}),
        json!({"close": 1}),
        json!({"tool": "records", "input": {"count": 1}}),
    ];
    let mut run = env.create_command("run");
    run.arg(write_plugin(&env, create_manifest_fields(), CHAT))
        .args(["--secret", "key=KEY"])
        .env("KEY", super::SECRET);
    let (replies, _) = send_requests(&mut run, &requests);
    let reply = |id: &str| replies.iter().find(|reply| reply["id"] == id).unwrap();
    assert_eq!([&reply("cancelled")["status"], &reply("closed")["status"]], ["aborted"; 2]);
    assert_eq!(reply("served")["message"]["text"], "again");
    assert_eq!(replies.last().unwrap()["text"], "stopped");
}
