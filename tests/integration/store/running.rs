//! A running engine applies changes, its own and those of other processes.

use isoplug::store::Data;
use isoplug::{EventKind, State};

use super::*;
use crate::support::in_both_modes;

in_both_modes!(other_processes_changes_are_applied, a_failed_update_restores_the_old_version);

fn write_broken_update(env: &TestEnv) -> PathBuf {
    write_notes_with(env, "2.0.0", json!({"exec": true}), "throw new Error('no start')")
}

async fn other_processes_changes_are_applied(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let mut events = engine.events();
    let (first, second) = (write_notes(&env, "1.0.0"), write_notes(&env, "2.0.0"));
    let steps = [
        (vec!["install", "--yes", first.to_str().unwrap()], Some("1.0.0")),
        (vec!["install", "--yes", second.to_str().unwrap()], Some("2.0.0")),
        (vec!["disable", "notes"], None),
        (vec!["enable", "notes", "--here"], Some("2.0.0")),
        (vec!["uninstall", "notes"], None),
    ];
    for (arguments, expected) in steps {
        run_cli_json(&env, &arguments);
        wait_for_engine_state(&mut events, async || query_version(&engine).await.as_deref() == expected)
            .await;
    }
    wait_for_engine_state(&mut events, async || engine.plugins().is_empty()).await;

    let mut events = engine.events();
    run_cli_json(&env, &["stage", first.to_str().unwrap()]);
    wait_for_event(&mut events, |event| matches!(event.kind, EventKind::StoreChanged).then_some(())).await;
}

async fn a_failed_update_restores_the_old_version(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let old = install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    call_tool(&engine, "notes-save", json!({"text": "kept"})).await.unwrap();
    let at_import = write_notes(&env, "3.0.0");
    env.write_file("notes 3.0.0/index.mjs", "throw new Error('no start')");
    for update in [write_broken_update(&env), at_import] {
        assert_contains_all(
            install_path(&engine, update).await.unwrap_err(),
            &["earlier version is restored", "no start"],
        );
        let current = engine.store().plugin("notes").await.unwrap();
        assert_eq!((&current.review, &current.grants), (&old.review, &old.grants));
        assert_contains_all(current.failed_update.unwrap(), &["no start"]);
        assert_eq!(query_version(&engine).await.as_deref(), Some("1.0.0"));
        assert_eq!(call_tool(&engine, "notes-read", json!({})).await.unwrap(), "kept");
    }
    assert_eq!(engine.store().pending().await.unwrap().len(), 2);
    assert_eq!(install_path(&engine, write_notes(&env, "4.0.0")).await.unwrap().failed_update, None);
    assert_eq!(query_version(&engine).await.as_deref(), Some("4.0.0"));
}

#[tokio::test]
async fn update_is_verified_without_a_running_engine() {
    let env = create_env();
    let engine = env.build_engine();
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    assert_contains_all(
        install_path(&engine, write_broken_update(&env)).await.unwrap_err(),
        &["earlier version is restored"],
    );
    assert!(engine.plugins().is_empty());

    // An update that is approved as disabled is verified when it is first enabled.
    let store = engine.store();
    store.approve(&store.review("notes").await.unwrap().id, Start::Disabled).await.unwrap();
    run_cli_json(&env, &["enable", "notes"]);
    assert_eq!(store.plugin("notes").await.unwrap().review.version.unwrap(), "2.0.0");
    assert_eq!(query_version(&start_following_engine(&env).await.0).await.as_deref(), Some("1.0.0"));
    assert_eq!(store.plugin("notes").await.unwrap().review.version.unwrap(), "1.0.0");
}

#[tokio::test]
async fn calls_wait_for_an_update() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    // The calls have no pause between them, so that some overlap the update.
    let calling = with_timeout(async { while query_version(&engine).await.unwrap() == "1.0.0" {} });
    tokio::join!(calling, install_path(&engine, write_notes(&env, "2.0.0"))).1.unwrap();
}

#[tokio::test]
async fn follow_callback_filters_and_caps_plugins() {
    let env = create_env();
    let engine = env.build_engine();
    let cap = isoplug::Grants::none().network("a.example");
    let maximum_grants = cap.clone();
    let choose =
        move |id: &str, load: isoplug::Load| (id == "notes").then(|| load.cap(maximum_grants.clone()));
    let _following = engine.store().follow(choose).await.unwrap();
    install_path(&engine, env.write_plugin("filtered", "")).await.unwrap();
    install_path(
        &engine,
        write_notes_with(&env, "1.0.0", json!({"network": ["a.example", "b.example"]}), ""),
    )
    .await
    .unwrap();
    let running: Vec<_> =
        engine.plugins().into_iter().map(|info| (info.id, info.state, info.grants)).collect();
    assert_eq!(running, [("notes".to_owned(), State::Active, cap)]);

    engine.shutdown().await;
    install_path(&engine, env.write_plugin("notes", "")).await.unwrap();
    assert!(engine.plugins().is_empty());
}

#[tokio::test]
async fn uninstall_keeps_data_unless_removal_is_requested() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let (store, directory) = (engine.store(), write_notes(&env, "1.0.0"));
    install_path(&engine, &directory).await.unwrap();
    install_path(&engine, env.write_plugin("other", "console.log('here')")).await.unwrap();
    call_tool(&engine, "notes-save", json!({"text": "kept"})).await.unwrap();
    store.grant("notes", isoplug::Grants::none().exec_any()).await.unwrap();
    store.uninstall("notes", Data::Keep).await.unwrap();

    assert!(stage_path(&engine, &directory).await.unwrap().inherits);
    assert_eq!(install_path(&engine, &directory).await.unwrap().grants, isoplug::Grants::none());
    assert_eq!(call_tool(&engine, "notes-read", json!({})).await.unwrap(), "kept");
    assert!(engine.log_file("notes").path().exists());
    store.uninstall("notes", Data::Keep).await.unwrap();
    store.uninstall("notes", Data::Remove).await.unwrap();
    assert!(
        !env.path("home/data/default/notes+installed").exists() && !engine.log_file("notes").path().exists()
    );
    assert!(engine.log_file("other").path().exists());
    assert_eq!(count_stored_versions(&env), 1);
    assert!(!stage_path(&engine, &directory).await.unwrap().inherits);
    assert_contains_all(store.uninstall("notes", Data::Remove).await.unwrap_err(), &["no installed plugin"]);
}

#[tokio::test]
async fn a_store_that_is_swapped_for_another_is_followed() {
    let (env, other) = (create_env(), create_env());
    let (engine, _following) = start_following_engine(&env).await;
    let mut events = engine.events();
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    install_path(&other.build_engine(), write_notes(&env, "2.0.0")).await.unwrap();
    std::fs::rename(env.path("home/store"), env.path("old store")).unwrap();
    wait_for_engine_state(&mut events, async || engine.plugins().is_empty()).await;
    std::fs::rename(other.path("home/store"), env.path("home/store")).unwrap();
    wait_for_engine_state(&mut events, async || query_version(&engine).await.as_deref() == Some("2.0.0"))
        .await;
    run_cli_json(&env, &["disable", "notes"]);
    wait_for_engine_state(&mut events, async || engine.plugins().is_empty()).await;
}
