//! A reload replaces the whole plugin, or nothing.

use futures_util::FutureExt;

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    a_reload_reads_every_module_again,
    old_version_keeps_serving_after_a_failed_reload,
    a_respawn_runs_the_version_that_crashed,
    no_call_is_lost_across_reloads,
    an_unload_during_a_reload_cleans_up_once,
);

/// Writes a plugin whose tool returns `version` from an ES module and from a CommonJS module.
fn write_version(fixture: &FaultFixture, version: u32, top_level: &str, setup: &str) -> PathBuf {
    fixture.env.write_file("app/opendesk.plugin.json", r#"{"id": "app", "entry": "index.mjs"}"#);
    fixture.env.write_file("app/a.mjs", format!("export default {version}; {top_level}"));
    fixture.env.write_file("app/b.cjs", format!("module.exports = {version}"));
    let entry = std::fs::read_to_string(
        fixture.write_plugin("app", &format!("tool('version', () => a + '.' + b); {setup}")),
    );
    fixture.env.write_file(
        "app/index.mjs",
        format!("import a from './a.mjs'; import b from './b.cjs'; {}", entry.unwrap()),
    );
    fixture.env.path("app")
}

async fn load_first_version(env: TestEnv) -> FaultFixture {
    let fixture = FaultFixture::new(env).await;
    fixture.engine.load(write_version(&fixture, 1, "", ""), Trust::Declared).await.unwrap();
    assert_eq!(call_tool(&fixture.engine, "app-version").await.unwrap(), "1.1");
    fixture
}

async fn a_reload_reads_every_module_again(env: TestEnv) {
    let fixture = load_first_version(env).await;
    write_version(&fixture, 2, "", "");
    fixture.engine.reload("app").await.unwrap();
    assert_eq!(call_tool(&fixture.engine, "app-version").await.unwrap(), "2.2");
    fixture.assert_neighbour_survived().await;
}

async fn old_version_keeps_serving_after_a_failed_reload(env: TestEnv) {
    let fixture = load_first_version(env).await;
    let crash = format!("await {CRASH}");
    for (top_level, setup) in
        [("syntax error", ""), (&crash, ""), ("", "tool('new', String); throw 1"), ("", &crash)]
    {
        write_version(&fixture, 2, top_level, setup);
        fixture.engine.reload("app").await.unwrap_err();
        assert_eq!(call_tool(&fixture.engine, "app-version").await.unwrap(), "1.1", "{top_level}{setup}");
        assert!(fixture.engine.tools().iter().all(|tool| tool.name != "app-new"));
    }
    fixture.assert_neighbour_survived().await;
}

async fn a_respawn_runs_the_version_that_crashed(env: TestEnv) {
    let fixture = load_first_version(env).await;
    std::fs::remove_dir_all(fixture.env.path("app")).unwrap();
    write_version(&fixture, 2, "", "");
    fixture.eval("app", CRASH).await.unwrap_err();
    assert_eq!(call_tool(&fixture.engine, "app-version").await.unwrap(), "1.1");
    fixture.assert_neighbour_survived().await;
}

async fn no_call_is_lost_across_reloads(env: TestEnv) {
    let fixture = load_first_version(env).await;
    let mut reloads = std::pin::pin!(async {
        for (version, setup) in [(2, ""), (3, "throw 1"), (4, "")] {
            write_version(&fixture, version, "", setup);
            assert_eq!(fixture.engine.reload("app").await.is_ok(), setup.is_empty());
        }
    });
    let slow = "new Promise((resolve) => setTimeout(resolve, 5, a))";
    let mut results = vec![];
    with_timeout(async {
        while reloads.as_mut().now_or_never().is_none() {
            let (slow, quick) = tokio::join!(fixture.eval("app", slow), fixture.eval("app", "a"));
            results.extend([slow.unwrap(), quick.unwrap()]);
        }
    })
    .await;
    assert!(!results.contains(&"3".into()), "{results:?}");
    assert_eq!(call_tool(&fixture.engine, "app-version").await.unwrap(), "4.4");
    assert_eq!(call_tool(&fixture.engine, "neighbour-count").await.unwrap(), "2");
}

async fn an_unload_during_a_reload_cleans_up_once(env: TestEnv) {
    let fixture = FaultFixture::new(env).await;
    // Each run of the cleanup function emits a `Denied` event.
    let outside = json!(fixture.env.write_file("outside.mjs", ""));
    let setup = format!("return () => import({outside}).catch(() => {NEVER})");
    fixture.load_plugin("app", &setup, |limits| limits.cleanup = SHORT_TIMEOUT * 3).await;
    let mut events = fixture.engine.events();
    let is_denial = |kind| matches!(kind, EventKind::Denied(_));
    let (reloaded, ()) = tokio::join!(fixture.engine.reload("app"), async {
        wait_for_plugin_event(&mut events, "app", |kind| is_denial(kind).then_some(())).await;
        fixture.engine.unload("app").await.unwrap();
    });
    assert!(reloaded.is_err());
    while let Some(event) = events.next().now_or_never().flatten() {
        assert!(!is_denial(event.kind), "the clean-up ran again");
    }
    fixture.assert_neighbour_survived().await;
}
