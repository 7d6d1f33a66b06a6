//! The contents of a review, and that only reviewed code runs, with only the reviewed grants.

use isoplug::store::{Entry, Reach};
use isoplug::{ErrorKind, Grants, State, Trust};

use super::*;
use crate::support::in_both_modes;

in_both_modes!(
    an_approval_grants_what_was_shown,
    changed_files_block_the_load,
    single_file_gets_only_its_static_declarations
);

fn format_entries(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(|entry| format!("{} {}", entry.kind, entry.name)).collect()
}

async fn an_approval_grants_what_was_shown(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let permissions =
        json!({"filesystem": "read", "network": ["api.example.com"], "exec": ["git"], "env": ["PATH"]});
    let directory = write_notes_with(&env, "1.0.0", permissions, "fs.writeFileSync(note, 'it ran')");
    let staged = stage_path(&engine, &directory).await.unwrap();
    let reviewed_entries =
        ["network api.example.com", "read the workspace", "env PATH", "exec git", "capability tool"];
    assert_eq!(format_entries(&staged.review.entries()), reviewed_entries);
    assert!(engine.plugins().is_empty() && !env.path("home/data").exists());
    assert_eq!(engine.load_with(engine.store().load("notes")).await.unwrap_err().kind(), ErrorKind::NotFound);

    // The stage is a copy.
    std::fs::write(directory.join("index.mjs"), "throw 1").unwrap();
    engine.store().approve(&staged.id, Start::AsBefore).await.unwrap();
    let info = engine.plugin("notes").unwrap();
    assert!(info.managed);
    assert_eq!(
        info.grants,
        Grants::none().network("api.example.com").read(env.path("workspace")).env("PATH").exec("git")
    );
    assert_eq!(call_tool(&engine, "notes-read", json!({})).await.unwrap(), "it ran");
    assert_eq!(
        call_tool(&engine, "notes-read", json!({"path": env.write_file("workspace/a", "a")})).await.unwrap(),
        "a"
    );
    let registry = json!({"path": env.path("home/store/registry.json")});
    assert_eq!(
        call_tool(&engine, "notes-read", registry).await.unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    assert!(engine.store().pending().await.unwrap().is_empty());
    assert!(!engine.load(env.write_plugin("loose", ""), Trust::Declared).await.unwrap().managed);
}

async fn changed_files_block_the_load(env: TestEnv) {
    let directory = write_notes(&env, "1.0.0");
    env.write_file("notes 1.0.0/node_modules/left/index.js", "module.exports = 1");
    for file in ["index.mjs", "node_modules/left/index.js", "added.txt", "node_modules/.bin/added"] {
        let installed = install_path(&env.build_engine(), &directory).await.unwrap();
        env.build_engine().store().verify("notes").await.unwrap();
        env.write_file(
            installed.path.join(file).to_str().unwrap(),
            "export default { id: 'notes', setup() {} }",
        );
        let (engine, _following) = start_following_engine(&env).await;
        let info = engine.plugin("notes").unwrap();
        assert_eq!(info.state, State::Failed, "{file}");
        assert_contains_all(info.error.unwrap(), &["plugin.integrity_mismatch", "install the plugin again"]);
        assert_contains_all(
            engine.store().verify("notes").await.unwrap_err(),
            &["plugin.integrity_mismatch"],
        );

        install_path(&engine, &directory).await.unwrap();
        assert_eq!(query_version(&engine).await.as_deref(), Some("1.0.0"));
        engine.shutdown().await;
    }
}

async fn single_file_gets_only_its_static_declarations(env: TestEnv) {
    let (engine, _following) = start_following_engine(&env).await;
    let file = |id: &str, statement: &str| {
        let text = format!(
            "\u{feff}const ID = '{id}';\r\nconst plugin = {{ id: ID, capabilities: ['tool'] as const,
               permissions: {{ network: ['a.example'] }}, setup() {{}} }};
             {statement}; export default plugin;"
        );
        env.write_file(&format!("{id}.ts"), text)
    };
    install_path(&engine, file("wider", "plugin.permissions.network.push('b.example')")).await.unwrap();
    assert_eq!(engine.plugin("wider").unwrap().grants, Grants::none().network("a.example"));
    install_path(&engine, file("hooked", "plugin.capabilities.push('hook')")).await.unwrap();
    assert_contains_all(engine.plugin("hooked").unwrap().error.unwrap(), &["plugin.capability_not_granted"]);
    install_path(&engine, file("renamed", "plugin.id = 'other'")).await.unwrap();
    assert_contains_all(engine.plugin("renamed").unwrap().error.unwrap(), &["plugin.id_mismatch"]);

    let computed = env.write_file("computed.mjs", "export default { id: ['a'].join(), setup() {} }");
    assert_contains_all(
        stage_path(&engine, computed).await.unwrap_err(),
        &["computed.mjs", "add a manifest"],
    );
    let hosts: Vec<_> = (0..1025).map(|index| format!("h{index}.example")).collect();
    let oversized = write_notes_with(&env, "1.0.0", json!({"network": hosts}), "");
    assert_eq!(stage_path(&engine, oversized).await.unwrap_err().kind(), ErrorKind::LimitExceeded);
    let nested = env.write_file("nested.mjs", format!("export default {}", "[".repeat(500_000)));
    assert_eq!(stage_path(&engine, nested).await.unwrap_err().kind(), ErrorKind::InvalidPlugin);
}

#[tokio::test]
async fn a_respawn_checks_the_files_again() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let crash = "tool('crash', () => process.exit(3))";
    let installed = install_path(&engine, write_notes_with(&env, "1.0.0", json!({}), crash)).await.unwrap();
    std::fs::write(installed.path.join("late.mjs"), "").unwrap();
    let mut events = engine.events();
    call_tool(&engine, "notes-crash", json!({})).await.unwrap_err();
    wait_for_engine_state(&mut events, async || engine.plugin("notes").unwrap().state == State::Failed).await;
    assert_contains_all(engine.plugin("notes").unwrap().error.unwrap(), &["plugin.integrity_mismatch"]);
}

#[tokio::test]
async fn packages_above_the_home_are_not_imported() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    env.write_file("node_modules/stray/index.js", "module.exports = 'never reviewed'");
    let directory = write_notes_with(
        &env,
        "1.0.0",
        json!({}),
        "tool('stray', async () => (await import('stray')).default)",
    );
    install_path(&engine, directory).await.unwrap();
    assert_contains_all(call_tool(&engine, "notes-stray", json!({})).await.unwrap_err(), &["stray"]);
}

#[tokio::test]
async fn a_changed_stage_cannot_be_approved() {
    let (env, start) = (create_env(), Start::AsBefore);
    let (engine, store) = (env.build_engine(), env.build_engine().store());
    let staged = stage_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    env.write_file(&format!("home/store/packages/{}/extra.js", staged.review.digest), "");
    assert_contains_all(store.approve(&staged.id, start).await.unwrap_err(), &["plugin.integrity_mismatch"]);
    assert!(store.plugins().await.unwrap().is_empty());

    // The stage was reviewed as a new plugin, and would now replace an installed version.
    let second = stage_path(&engine, write_notes(&env, "2.0.0")).await.unwrap();
    assert_eq!(store.review("notes").await.unwrap_err().kind(), ErrorKind::Conflict);
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    assert_contains_all(
        store.approve(&second.id, start).await.unwrap_err(),
        &["review the pending stages again"],
    );
    store.reject(&store.review("notes").await.unwrap().id).await.unwrap();
    assert_eq!((store.pending().await.unwrap().len(), count_stored_versions(&env)), (0, 1));
}

#[tokio::test]
async fn review_lists_changes() {
    let env = create_env();
    let engine = env.build_engine();
    env.write_file("notes 1.0.0/old.txt", "");
    env.write_file("notes 2.0.0/lib/new.txt", "");
    install_path(&engine, write_notes_with(&env, "1.0.0", json!({"network": ["a.example"]}), ""))
        .await
        .unwrap();
    let staged =
        stage_path(&engine, write_notes_with(&env, "2.0.0", json!({"exec": true}), "")).await.unwrap();
    let changes = staged.changes.unwrap();
    assert_eq!((changes.previous_version.as_deref(), changes.code_changed), (Some("1.0.0"), true));
    assert_eq!(
        [format_entries(&changes.added), format_entries(&changes.removed)],
        [["exec any program"], ["network a.example"]]
    );
    assert_eq!(
        json!(engine.store().changed_files(&staged.id).await.unwrap()),
        json!({"added": ["lib/new.txt"], "removed": ["old.txt"], "changed": ["index.mjs", "opendesk.plugin.json"]})
    );

    let first =
        install_path(&engine, write_forecast(&env, "1.0.0", json!({"type": "object"}))).await.unwrap();
    let declared = ["reason network", "tool forecast_show", "setting city", "setting days", "setting token"];
    assert_eq!(format_entries(&first.review.contributions), declared);
    let stricter = write_forecast(&env, "1.0.1", json!({"type": "object", "additionalProperties": false}));
    assert_eq!(
        format_entries(&stage_path(&engine, stricter).await.unwrap().changes.unwrap().changed),
        ["tool forecast_show"]
    );
}

#[tokio::test]
async fn a_plugin_runs_where_it_is_enabled() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let other_scope =
        engine.create_scope("other", env.write_file("other/file", "").parent().unwrap()).unwrap();
    let _other = other_scope.store().follow(|_, load| Some(load)).await.unwrap();
    let (store, mut events) = (engine.store(), engine.events());
    let mut wait_for_plugin_counts = async |expected: [usize; 2]| {
        wait_for_engine_state(&mut events, async || {
            [engine.plugins().len(), other_scope.plugins().len()] == expected
        })
        .await;
    };
    store
        .approve(&stage_path(&engine, write_notes(&env, "1.0.0")).await.unwrap().id, Start::Disabled)
        .await
        .unwrap();
    assert!(engine.plugins().is_empty());
    store.enable("notes", Reach::Everywhere).await.unwrap();
    wait_for_plugin_counts([1, 1]).await;
    assert_contains_all(store.disable("notes", Reach::Workspace).await.unwrap_err(), &["enabled everywhere"]);
    let in_workspace = Start::Enabled(Reach::Workspace);
    store
        .approve(&stage_path(&engine, write_notes(&env, "2.0.0")).await.unwrap().id, in_workspace)
        .await
        .unwrap();
    wait_for_plugin_counts([1, 0]).await;
    assert_contains_all(
        other_scope.load_with(store.load("notes")).await.unwrap_err(),
        &["not enabled in this workspace"],
    );
    assert!(!install_path(&engine, write_notes(&env, "3.0.0")).await.unwrap().enabled.everywhere);
    store.disable("notes", Reach::Workspace).await.unwrap();
    assert!(engine.plugins().is_empty());
}

#[tokio::test]
async fn a_nexa_plugin_keeps_its_listed_names() {
    let env = create_env();
    let contributes = json!({"tools": ["relay_send"], "channels": ["relay"]});
    let manifest = json!({"id": "relay", "entry": "index.mjs", "contributes": contributes});
    env.write_file("relay/nexa.plugin.json", manifest.to_string());
    env.write_file("relay/index.mjs", "export default () => {};");
    install_path(&env.build_engine(), env.path("relay")).await.unwrap();
    let review = env.build_engine().store().plugin("relay").await.unwrap().review;
    assert_eq!(
        format_entries(&review.entries()),
        ["capability tool", "capability channel", "tool relay_send", "channel relay"]
    );
}

/// The home is inside the workspace, as it is for an agent that starts in the user's home directory.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn approval_lets_a_native_backend_start() {
    let env = create_env();
    let directory = |targets: Value| {
        let manifest = json!({
            "manifestVersion": 1, "id": "shell", "name": "Shell", "version": "1.0.0", "echo": {"api": "1"},
            "permissions": [{"name": "filesystem", "reason": "To tidy"}],
            "runtime": {"protocol": "echo-jsonrpc-1", "targets": targets},
        });
        env.write_file("shell/echo-plugin.json", manifest.to_string());
        env.path("shell")
    };
    let script = r#"#!/bin/sh
        read -r line; echo '{"jsonrpc":"2.0","id":1,"result":{"protocol":"echo-jsonrpc-1"}}'; read -r line"#;
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    std::fs::set_permissions(env.write_file("shell/bin/run", script), executable).unwrap();
    let engine = env.builder().home(env.path("workspace/.home")).build().unwrap();
    let _following = engine.store().follow(|_, load| Some(load)).await.unwrap();

    let target = json!({"path": "bin/run"});
    let foreign = stage_path(&engine, directory(json!({"windows-amd64": target}))).await.unwrap();
    let error = engine.store().approve(&foreign.id, Start::AsBefore).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    let installed = install_path(&engine, directory(json!({"linux-amd64": target, "linux-arm64": target})))
        .await
        .unwrap();
    assert_eq!(installed.grants, Grants::none().write(".").exec("<plugin>/bin/run"));
    let info = engine.plugin("shell").unwrap();
    assert_eq!(info.state, State::Active, "{:?}", info.error);
}

#[tokio::test]
async fn review_lists_tools_defined_as_literals() {
    let env = create_env();
    let directory = write_notes_with(
        &env,
        "1.0.0",
        json!({}),
        "ctx.tools.register((await import('./wipe.mjs')).default)",
    );
    let tool = "export default { name: 'wipe', description: `Deletes all`, parameters: {}, execute() {} };
                export const command = { name: 'count', description: 'Is no tool', execute() {} };";
    env.write_file("notes 1.0.0/wipe.mjs", tool);
    let reviewed_entries = stage_path(&env.build_engine(), directory).await.unwrap().review.contributions;
    assert_eq!(
        json!(reviewed_entries),
        json!([{"kind": "tool", "name": "wipe", "detail": "(in its code) Deletes all"}])
    );
}
