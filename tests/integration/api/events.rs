//! A flood of log or progress events does not displace events of another kind or plugin.

use futures_util::FutureExt;
use isoplug::{EventKind, Events, Limits, Load, Trust};
use serde_json::json;

use super::load_plugin_with_intercept;
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(event_floods_do_not_drop_denials, repeated_denials_are_counted);

const DENY_HELPER: &str = "const fs = await import('node:fs');
    const deny = (name) => { try { fs.readFileSync(`/outside/${name}`); } catch {} };";

fn drain_events(events: &mut Events) -> Vec<EventKind> {
    std::iter::from_fn(|| Some(events.next().now_or_never()??.kind)).collect()
}

async fn event_floods_do_not_drop_denials(env: TestEnv) {
    let engine = env.build_engine();
    let mut limits = Limits::default();
    limits.log_lines = 5;
    let setup = format!(
        "{DENY_HELPER} tool('go', () => {{ for (let i = 0; i < 20; i++) {{ console.log(i); deny(i); }} }});"
    );
    engine
        .load_with(Load::new(env.write_plugin("noisy", &setup), Trust::Declared).limits(limits))
        .await
        .unwrap();
    let other = engine.scope("other");
    let flood =
        "tool('flood', (_, __, result) => { for (let i = 0; i < 600; i++) result.attachResult('.'); });";
    load_plugin_with_intercept(&env, &other, "flooder", flood).await;

    let mut events = engine.events();
    engine.call_tool("go", json!({})).await.unwrap();
    for _ in 0..3 {
        other.call_tool("flood", json!({})).await.unwrap();
    }
    let events = drain_events(&mut events);
    assert_eq!(events.iter().filter(|kind| matches!(kind, EventKind::Denied(_))).count(), 20);
    assert!(matches!(events[0], EventKind::Missed(776)), "{:?}", events[0]);
}

async fn repeated_denials_are_counted(env: TestEnv) {
    let engine = env.build_engine();
    let setup = format!(
        "{DENY_HELPER} tool('go', () => {{ deny('first'); for (let i = 0; i < 1500; i++) deny('again'); }});"
    );
    load_plugin_with_intercept(&env, &engine, "demo", &setup).await;
    let mut events = engine.events();
    engine.call_tool("go", json!({})).await.unwrap();
    let events = drain_events(&mut events);
    let count_denials = |name: &str| -> u64 {
        let get_denial_count = |kind: &EventKind| match kind {
            EventKind::Denied(denial) if denial.resource.ends_with(name) => denial.count,
            _ => 0,
        };
        events.iter().map(get_denial_count).sum()
    };
    assert_eq!((count_denials("first"), count_denials("again"), events.len()), (1, 1500, 1024));
}
