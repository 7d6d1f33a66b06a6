//! Completion streams: backpressure, cancellation, limits and redaction.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use isoplug::hooks::Usage;
use isoplug::services::CompletionEvent;
use isoplug::{CallContext, CancellationToken, Engine, ErrorKind, Limits};
use serde_json::{Value, json};

use super::{SECRET, crash_plugin, create_builder, start_engine, take_records};
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(
    nothing_is_read_ahead_and_dropping_runs_finally,
    dropping_interrupts_a_wait,
    cancellation_and_timeout_abort_a_completion,
    events_are_typed_and_checked,
    completion_fails_after_a_restart_or_a_reload,
    a_secret_is_redacted_however_it_is_split,
    dropped_completions_are_freed,
    loop_in_finally_restarts_only_the_plugin,
);

/// Yields the request's `events`, then waits for the abort signal if the request sets `waits`.
const MODEL: &str = "
    await api.runtime.secret('key');
    api.registerProvider({ id: 'model', async *complete({ events = [], waits, retainedBytes = 0, loops }, { signal }) {
      const kept = new Uint8Array(retainedBytes);
      try {
        for (const event of events) {
          record('step');
          if (event === 'throw') throw new Error('overloaded');
          yield event === 'huge' ? { type: 'text', text: 'x'.repeat(5 << 20) } : event;
        }
        if (waits) await new Promise((_, reject) => { record('waiting'); signal.onabort = reject; });
      } finally {
        while (loops);
        kept.fill(0);
        record(signal.aborted ? 'aborted' : 'ended');
      }
    } });";

fn create_manifest_fields() -> Value {
    json!({"contributes": {"providers": ["model"]}, "permissions": {"secrets": ["key"]}})
}

async fn start_provider_engine(env: &TestEnv) -> Engine {
    start_engine(env, create_builder(env), create_manifest_fields(), MODEL).await
}

fn create_text_event(text: &str) -> CompletionEvent {
    CompletionEvent::Text { text: text.into() }
}

fn create_text_request(texts: &[&str]) -> Value {
    json!({"events": texts.iter().copied().map(create_text_event).collect::<Vec<_>>()})
}

async fn nothing_is_read_ahead_and_dropping_runs_finally(env: TestEnv) {
    let engine = start_provider_engine(&env).await;
    let mut completion = engine.complete("model", create_text_request(&["1.", "2.", "3."])).await.unwrap();
    assert_eq!(take_records(&engine, 0).await, "");
    for expected in ["1.", "2."] {
        assert_eq!(completion.next().await.unwrap().unwrap(), create_text_event(expected));
        assert_eq!(take_records(&engine, 0).await, "step");
    }
    drop(completion);
    assert_eq!(take_records(&engine, 0).await, "aborted");

    let mut completion = engine.complete("model", create_text_request(&[])).await.unwrap();
    assert!(completion.next().await.is_none() && completion.next().await.is_none());
    assert_eq!(take_records(&engine, 0).await, "ended");
}

async fn dropping_interrupts_a_wait(env: TestEnv) {
    let engine = start_provider_engine(&env).await;
    let mut completion = engine.complete("model", json!({"waits": true})).await.unwrap();
    assert!(completion.next().now_or_never().is_none());
    assert_eq!(take_records(&engine, 1).await, "waiting");
    drop(completion);
    assert_eq!(take_records(&engine, 1).await, "aborted");
    assert_eq!(engine.plugin("demo").unwrap().restarts, 0);
}

async fn cancellation_and_timeout_abort_a_completion(env: TestEnv) {
    let (engine, token) = (start_provider_engine(&env).await, CancellationToken::new());
    let turn = engine.with(CallContext::new().cancellation(token.clone()));
    let mut completion = turn.complete("model", create_text_request(&["1.", "2."])).await.unwrap();
    completion.next().await.unwrap().unwrap();
    token.cancel();
    // The provider is aborted even though the stream is not polled.
    assert_eq!(take_records(&engine, 2).await, "step, aborted");
    assert_eq!(completion.next().await.unwrap().unwrap_err().kind(), ErrorKind::Aborted);
    assert!(completion.next().await.is_none());

    let turn = engine.with(CallContext::new().timeout(Duration::from_millis(500)));
    let collect_with_timeout =
        async { turn.complete("model", json!({"waits": true})).await?.try_collect::<Vec<_>>().await };
    assert_eq!(collect_with_timeout.await.unwrap_err().kind(), ErrorKind::Timeout);
}

async fn events_are_typed_and_checked(env: TestEnv) {
    let engine = start_provider_engine(&env).await;
    let collect_events = async |events: Value| {
        engine.complete("model", json!({"events": events})).await.unwrap().collect::<Vec<_>>().await
    };
    let tool_use = json!({"type": "tool-use", "id": "1", "name": "read", "input": {}});
    let usage = json!({"type": "usage", "usage": {"inputTokens": 3, "outputTokens": 4}});
    let events = collect_events(json!([{"type": "reasoning", "text": "?"}, tool_use, usage])).await;
    let expected = [
        CompletionEvent::Reasoning { text: "?".into() },
        CompletionEvent::Other(tool_use),
        CompletionEvent::Usage { usage: Usage { input_tokens: 3, output_tokens: 4 } },
    ];
    assert_eq!(events.into_iter().map(Result::unwrap).collect::<Vec<_>>(), expected);

    for (event, kind, expected_message) in [
        (json!("throw"), ErrorKind::Threw, "overloaded"),
        (json!("huge"), ErrorKind::LimitExceeded, "4194304 bytes"),
        (json!(null), ErrorKind::InvalidOutput, "an object with a type"),
        (json!({"type": "text", "text": 1}), ErrorKind::InvalidOutput, "text: "),
        (json!({"type": "usage", "usage": {"inputTokens": -1}}), ErrorKind::InvalidOutput, "inputTokens"),
    ] {
        let events = collect_events(json!([create_text_event("1."), event, create_text_event("2.")])).await;
        let [Ok(_), Err(error)] = &events[..] else { panic!("{events:?}") };
        assert!(error.kind() == kind && error.message().contains(expected_message), "{error:?}");
        assert_eq!(error.plugin(), Some("demo"));
    }

    engine.complete("model", json!({"image": "x".repeat(8 << 20)})).await.unwrap();
    let too_large = engine.complete("model", json!({"image": "x".repeat(17 << 20)})).await.unwrap_err();
    assert_eq!((too_large.kind(), too_large.may_have_run()), (ErrorKind::LimitExceeded, false));
}

async fn completion_fails_after_a_restart_or_a_reload(env: TestEnv) {
    let engine = start_provider_engine(&env).await;
    for kind in [ErrorKind::Crashed, ErrorKind::Aborted] {
        let mut stale = engine.complete("model", create_text_request(&["1.", "2."])).await.unwrap();
        stale.next().await.unwrap().unwrap();
        match kind {
            ErrorKind::Crashed => crash_plugin(&engine).await,
            _ => drop(engine.reload("demo").await.unwrap()),
        }
        let mut fresh = engine.complete("model", create_text_request(&["3."])).await.unwrap();
        let error = stale.next().await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (kind, false));
        assert!(stale.next().await.is_none());
        assert_eq!(fresh.next().await.unwrap().unwrap(), create_text_event("3."));
    }
}

async fn a_secret_is_redacted_however_it_is_split(env: TestEnv) {
    let (engine, full_text) = (start_provider_engine(&env).await, format!("a {SECRET} b {}", &SECRET[..3]));
    let usage = json!({"type": "usage", "usage": {}});
    for kind in ["text", "reasoning"] {
        for size in 1..=full_text.len() {
            let pieces = full_text.as_bytes().chunks(size).map(|piece| str::from_utf8(piece).unwrap());
            let events: Vec<_> =
                pieces.flat_map(|piece| [json!({"type": kind, "text": piece}), usage.clone()]).collect();
            let completion = engine.complete("model", json!({"events": events})).await.unwrap();
            let events: Vec<_> = completion.map(|event| json!(event.unwrap())).collect().await;
            let output_text: String = events
                .iter()
                .filter(|event| event["type"] == kind)
                .filter_map(|event| event["text"].as_str())
                .collect();
            assert_eq!(output_text, format!("a [REDACTED] b {}", &SECRET[..3]), "{kind} in pieces of {size}");
        }
    }
}

async fn dropped_completions_are_freed(env: TestEnv) {
    let limits = Limits::default().with_memory_mib(64);
    let engine =
        start_engine(&env, create_builder(&env).limits(limits), create_manifest_fields(), MODEL).await;
    for _ in 0..40 {
        let request =
            json!({"events": [create_text_event("1."), create_text_event("2.")], "retainedBytes": 8 << 20});
        engine.complete("model", request).await.unwrap().next().await.unwrap().unwrap();
    }
    assert_eq!(engine.plugin("demo").unwrap().restarts, 0);
}

async fn loop_in_finally_restarts_only_the_plugin(env: TestEnv) {
    let mut limits = Limits::default();
    limits.background = Duration::from_secs(1);
    let engine =
        start_engine(&env, create_builder(&env).limits(limits), create_manifest_fields(), MODEL).await;
    let request = json!({"events": [create_text_event("1."), create_text_event("2.")], "loops": true});
    engine.complete("model", request).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(take_records(&engine, 0).await, "");
    assert_eq!(engine.plugin("demo").unwrap().restarts, 1);
}
