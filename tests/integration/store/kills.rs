//! Kills the CLI before each of its disk writes, and checks that the store stays consistent.

use std::os::unix::process::ExitStatusExt;

use isoplug::store::Data;

use super::*;
use crate::support::locate_fixture;

/// Reads the observable state: the running version, its options, its note, and another plugin's settings.
async fn read_state(env: &TestEnv) -> Value {
    let (engine, _following) = start_following_engine(env).await;
    let store = engine.store();
    for plugin in store.plugins().await.unwrap() {
        store.verify(&plugin.review.id).await.unwrap();
    }
    let (version, options) =
        (query_version(&engine).await, call_tool(&engine, "notes-options", json!({})).await.ok());
    assert_eq!(store.plugin("notes").await.ok().and_then(|plugin| plugin.review.version), version);
    let days = store.settings("forecast").await.unwrap().values["days"].take();

    // The next change to the store removes what the killed process left behind.
    for pending in store.pending().await.unwrap() {
        store.reject(&pending.id).await.unwrap();
    }
    store.uninstall("forecast", Data::Keep).await.unwrap();
    assert_eq!(count_stored_versions(env), usize::from(version.is_some()));
    engine.shutdown().await;
    let note = std::fs::read_to_string(env.path("home/data/default/notes+installed/note")).ok();
    json!({"version": version, "options": options, "note": note, "days": days})
}

/// Runs `arguments` in copies of `before`, each killed one step later, until one completes.
async fn kill_at_every_step(before: &TestEnv, arguments: &[&str], old: Value, new: Value) {
    let library = before.path("kill.so");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(locate_fixture("store/kill.c")).arg("-ldl");
    assert!(compile.status().unwrap().success());
    let mut states = Vec::new();
    for step in 1.. {
        let env = create_env();
        for kind in ["home/store", "home/data"] {
            copy_directory(&before.path(kind), &env.path(kind));
        }
        let mut command = create_command(&env, arguments);
        // The dynamic loader splits `LD_PRELOAD` at spaces, and the path contains one.
        command.env("LD_LIBRARY_PATH", before.path("")).env("LD_PRELOAD", "kill.so");
        let status = run_with_stdin(command.env("KILL_AT_STEP", step.to_string()), "").status;
        states.push(read_state(&env).await);
        assert!([&old, &new].contains(&&states[step - 1]), "killed at step {step}: {}", states[step - 1]);
        if status.signal() != Some(libc::SIGKILL) {
            break;
        }
    }
    println!("{arguments:?} was killed at {} steps", states.len() - 1);
    assert!(states.len() > 3, "the library saw only {} steps", states.len());
    states.dedup();
    assert_eq!(states, if old == new { vec![old] } else { vec![old, new] });
}

fn create_env_without_notes() -> (TestEnv, Value) {
    let env = create_env();
    run_cli_json(
        &env,
        &[
            "install",
            "--yes",
            "--disabled",
            write_forecast(&env, "1.0.0", json!({"type": "object"})).to_str().unwrap(),
        ],
    );
    run_cli_json(&env, &["config", "forecast", "--set", "days=5"]);
    (env, json!({"version": null, "options": null, "note": null, "days": 5}))
}

fn create_env_with_notes() -> (TestEnv, Value) {
    let (env, _) = create_env_without_notes();
    run_cli_json(&env, &["install", "--yes", write_notes(&env, "1.0.0").to_str().unwrap()]);
    run_cli_json(&env, &["config", "notes", "--set", "size=3"]);
    run_cli_json(&env, &["call", "notes", "save", r#"{"text": "kept"}"#]);
    (env, json!({"version": "1.0.0", "options": r#"{"size":3}"#, "note": "kept", "days": 5}))
}

fn merge_state(state: &Value, changes: Value) -> Value {
    let mut state = state.as_object().unwrap().clone();
    state.extend(changes.as_object().unwrap().clone());
    state.into()
}

#[tokio::test]
async fn kill_during_an_install_is_atomic() {
    let (env, old) = create_env_without_notes();
    let new = merge_state(&old, json!({"version": "1.0.0", "options": "{}"}));
    kill_at_every_step(&env, &["install", "--yes", write_notes(&env, "1.0.0").to_str().unwrap()], old, new)
        .await;
}

#[tokio::test]
async fn kill_during_an_update_is_atomic() {
    let (env, old) = create_env_with_notes();
    let new = merge_state(&old, json!({"version": "2.0.0"}));
    kill_at_every_step(&env, &["install", "--yes", write_notes(&env, "2.0.0").to_str().unwrap()], old, new)
        .await;
}

#[tokio::test]
async fn kill_during_a_failed_update_is_atomic() {
    let (env, old) = create_env_with_notes();
    run_cli_json(&env, &["stage", write_notes_with(&env, "2.0.0", json!({}), "throw 1").to_str().unwrap()]);
    kill_at_every_step(&env, &["approve", "notes", "--yes"], old.clone(), old).await;
}

#[tokio::test]
async fn kill_during_an_uninstall_is_atomic() {
    let (env, old) = create_env_with_notes();
    let new = merge_state(&old, json!({"version": null, "options": null}));
    kill_at_every_step(&env, &["uninstall", "notes"], old.clone(), new.clone()).await;
    let new = merge_state(&new, json!({"note": null}));
    kill_at_every_step(&env, &["uninstall", "notes", "--remove-data"], old, new).await;
}

#[tokio::test]
async fn kill_during_a_settings_change_is_atomic() {
    let (env, old) = create_env_with_notes();
    let new = merge_state(&old, json!({"days": 7}));
    kill_at_every_step(&env, &["config", "forecast", "--set", "days=7"], old, new).await;
}
