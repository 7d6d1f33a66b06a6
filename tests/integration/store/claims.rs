//! Unmanaged plugins that declare the same id have separate state, and a moved plugin keeps its own.

use std::fs;

use isoplug::secrets::Environment;
use isoplug::settings::{Change, SecretChange};
use isoplug::{ErrorKind, Load, Trust};

use super::*;
use crate::support::{in_both_modes, run_and_capture};

in_both_modes!(
    plugins_at_different_paths_have_separate_directories,
    moved_plugins_keep_their_data,
    vacated_claim_goes_only_to_the_same_plugin,
    unclaimed_data_goes_to_the_first_plugin_in_load_order,
    settings_and_secrets_are_separate,
    config_files_are_separate,
    first_install_takes_nothing_from_an_unmanaged_plugin,
    built_in_source_withholds_secrets_from_a_shadowing_plugin,
);
#[cfg(unix)]
in_both_modes!(symbolic_links_and_rebuilt_bundles_keep_their_data);

/// Writes a plugin whose tool appends `text` to a file in each of its directories, and returns their
/// contents.
fn write_journal(env: &TestEnv, directory: &str, has_manifest: bool) -> PathBuf {
    let entry = format!(
        "// {directory}
         import fs from 'node:fs';
         import os from 'node:os';
         export default {{ id: 'journal', setup(ctx) {{
           ctx.tools.register({{ name: 'append', description: 'Appends', parameters: {{ type: 'object' }},
             execute: ({{ text }}) => [`${{ctx.dataDir}}/data`, `${{os.homedir()}}/home`, `${{os.tmpdir()}}/temp`]
               .map((file) => (fs.appendFileSync(file, text), fs.readFileSync(file, 'utf8'))).join() }});
         }} }};"
    );
    env.write_file(&format!("{directory}/index.mjs"), entry);
    if has_manifest {
        let manifest = json!({"id": "journal", "entry": "index.mjs"});
        env.write_file(&format!("{directory}/opendesk.plugin.json"), manifest.to_string());
    }
    env.path(directory)
}

async fn append_text(env: &TestEnv, plugin: impl AsRef<Path>, text: &str) -> String {
    let engine = env.build_engine();
    engine.load(plugin, Trust::Declared).await.unwrap();
    let contents = call_tool(&engine, "append", json!({"text": text})).await.unwrap();
    engine.shutdown().await;
    contents
}

async fn plugins_at_different_paths_have_separate_directories(env: TestEnv) {
    let plugins = [("a", true), ("b", true), ("c", false), ("d", false)]
        .map(|(name, has_manifest)| (name, write_journal(&env, name, has_manifest)));
    for (name, path) in &plugins {
        assert_eq!(append_text(&env, path, name).await, [*name; 3].join(","));
    }
    for (name, path) in &plugins {
        assert_eq!(append_text(&env, path.join("index.mjs"), "").await.split(',').next(), Some(*name));
    }
}

async fn moved_plugins_keep_their_data(env: TestEnv) {
    for (name, has_manifest) in [("a", true), ("b", false)] {
        append_text(&env, write_journal(&env, name, has_manifest), name).await;
    }
    fs::rename(env.path("a"), env.path("x")).unwrap();
    fs::rename(env.path("b"), env.path("y")).unwrap();
    // The old path now holds a plugin with another id.
    env.write_file("a/opendesk.plugin.json", r#"{"id": "other", "entry": "index.mjs"}"#);
    env.write_file("a/index.mjs", "");
    assert_contains_all(append_text(&env, env.path("x"), "1").await, &["a1,a1,"]);
    assert_contains_all(append_text(&env, env.path("y"), "2").await, &["b2,b2,"]);

    // A manifest that is being edited does not release the claim.
    env.write_file("x/opendesk.plugin.json", "{");
    assert_eq!(append_text(&env, write_journal(&env, "b", true), "new").await, "new,new,new");
}

async fn vacated_claim_goes_only_to_the_same_plugin(env: TestEnv) {
    append_text(&env, write_journal(&env, "a", true), "a").await;
    fs::rename(env.path("a"), env.path("moved")).unwrap();
    assert_eq!(append_text(&env, write_journal(&env, "b", true), "b").await, "b,b,b");
    // Without a creation time, only an unchanged entry identifies a moved plugin.
    if env.path("moved").metadata().unwrap().created().is_ok() {
        write_journal(&env, "moved", true);
    }
    assert_contains_all(append_text(&env, env.path("moved"), "1").await, &["a1,a1,"]);

    fs::remove_dir_all(env.path("b")).unwrap();
    assert_eq!(append_text(&env, write_journal(&env, "c-1.9", true), "c").await, "c,c,c");
    fs::remove_dir_all(env.path("c-1.9")).unwrap();
    assert_eq!(append_text(&env, write_journal(&env, "d-1.9", true), "d").await, "d,d,d");
    assert_contains_all(append_text(&env, write_journal(&env, "c-1.10.0", true), "2").await, &["c2,c2,"]);
}

#[tokio::test]
async fn vacated_claims_are_evicted_at_the_limit() {
    let env = create_env();
    let claims: Vec<_> = (0..1024)
        .map(|index| {
            let suffix = (index > 0).then(|| format!("{index:012x}"));
            json!({"path": env.path(&format!("deleted{index}")), "entryHash": "", "suffix": suffix})
        })
        .collect();
    env.write_file(
        "home/claims/scopes/default/journal.json",
        json!({"version": 1, "claims": claims}).to_string(),
    );
    env.write_file("home/data/default/journal/data", "first claimant");
    assert_eq!(append_text(&env, write_journal(&env, "a", true), "a").await, "a,a,a");
}

async fn unclaimed_data_goes_to_the_first_plugin_in_load_order(env: TestEnv) {
    env.write_file("home/data/default/journal/data", "released");
    env.write_file("home/data/guest/journal/data", "guest");
    let (first, second) = (write_journal(&env, "a", false), write_journal(&env, "b", true));
    let engine = env.build_engine();
    let results = engine.load_all([&first, &second].map(|path| Load::new(path, Trust::Declared))).await;
    assert_eq!(results[1].as_ref().unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(call_tool(&engine, "append", json!({"text": ""})).await.unwrap(), "released,,");

    // Each scope has its own first claim.
    let guest = engine.scope("guest");
    guest.load(&second, Trust::Declared).await.unwrap();
    assert_eq!(guest.call_tool("append", json!({"text": ""})).await.unwrap().text, "guest,,");
    assert_eq!(append_text(&env, second, "").await, ",,");
}

#[cfg(unix)]
async fn symbolic_links_and_rebuilt_bundles_keep_their_data(env: TestEnv) {
    let (first, second) = (write_journal(&env, "v1", true), write_journal(&env, "v2", true));
    let link = env.path("current");
    append_text(&env, &first, "a").await;
    std::os::unix::fs::symlink(&first, &link).unwrap();
    assert_contains_all(append_text(&env, &link, "b").await, &["ab,ab,"]);
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(&second, &link).unwrap();
    assert_contains_all(append_text(&env, &link, "c").await, &["abc,abc,"]);

    let directory = env.write_file("plugins/README", "").with_file_name("");
    let third = write_journal(&env, "v3", true);
    for (target, expected) in [(&second, "abcd,"), (&third, "abcdd,")] {
        std::os::unix::fs::symlink(target, directory.join("journal")).unwrap();
        let engine = env.build_engine();
        engine.load_folder(&directory, Trust::Declared).await.unwrap();
        assert!(call_tool(&engine, "append", json!({"text": "d"})).await.unwrap().starts_with(expected));
        fs::remove_file(directory.join("journal")).unwrap();
    }

    let bundle = env.path("journal.isoplug");
    for (source, expected) in [("../v1", "x,x,"), ("../v2", "xx,xx,")] {
        run_cli_json(&env, &["build", source, "--out", bundle.to_str().unwrap()]);
        assert!(append_text(&env, &bundle, "x").await.starts_with(expected));
    }
}

#[test]
fn concurrent_processes_get_separate_data() {
    let env = create_env();
    let names = ["a", "b", "c", "d"];
    let append = |name: &str, text: &str| {
        let input = json!({"text": text}).to_string();
        run_cli_json(&env, &["call", env.path(name).to_str().unwrap(), "append", &input])["text"].take()
    };
    std::thread::scope(|threads| {
        for name in names {
            write_journal(&env, name, true);
            threads.spawn(move || append(name, name));
        }
    });
    for name in names {
        assert_contains_all(append(name, ""), &[&format!("\"{name},{name},")]);
    }
}

#[tokio::test]
async fn claims_apply_if_their_directory_is_unwritable() {
    for blocked_paths in [&["home/claims"][..], &["home/claims", "home/data/.claims"]] {
        let env = create_env();
        for path in blocked_paths {
            env.write_file(path, "not a directory");
        }
        let (first, second) = (write_journal(&env, "a", true), write_journal(&env, "b", true));
        append_text(&env, &first, "a").await;
        assert_eq!(append_text(&env, &second, "b").await, "b,b,b");
        assert_contains_all(append_text(&env, &first, "1").await, &["a1,a1,"]);
    }
}

#[tokio::test]
async fn damaged_or_newer_claims_fail_the_load() {
    let env = create_env();
    let plugin = write_journal(&env, "a", true);
    let traversal = json!({"version": 1, "claims": [{"path": "", "entryHash": "", "suffix": "../../other"}]});
    let cases = [
        ("{".into(), "is damaged"),
        (json!({"version": 2}).to_string(), "has version 2"),
        (traversal.to_string(), "not valid"),
    ];
    for (text, expected) in cases {
        let file = env.write_file("home/claims/scopes/default/journal.json", &text);
        assert_contains_all(
            env.build_engine().load(&plugin, Trust::Declared).await.unwrap_err(),
            &["journal.json", expected],
        );
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

async fn settings_and_secrets_are_separate(env: TestEnv) {
    let first = write_forecast(&env, "1.0.0", json!({"type": "object"}));
    copy_directory(&first, &env.path("copy"));
    let engine = env.build_engine();
    let cases = [(first, 5, "first"), (env.path("copy"), 7, "the second")];
    for is_configured in [false, true] {
        for (path, days, token) in &cases {
            engine.load(path, Trust::Declared).await.unwrap();
            let config = json!(engine.call_tool("forecast_show", json!({})).await.unwrap().data);
            let expected =
                if is_configured { json!({"days": days, "token": token.len()}) } else { json!({"days": 3}) };
            assert_eq!(config, expected);
            let mut change = Change::default();
            change.values.insert("days".into(), json!(days));
            change.secrets.insert("token".into(), SecretChange::Memory((*token).into()));
            engine.configure("forecast", change).await.unwrap();
            engine.unload("forecast").await.unwrap();
        }
    }
}

/// Writes a Nexa plugin whose tool returns its option `key`.
fn write_keyed(env: &TestEnv, directory: &str) -> String {
    let manifest = json!({
        "id": "keyed", "version": "1.0.0", "entry": "index.mjs", "contributes": {"tools": ["show"]},
        "configSchema": {"type": "object", "properties": {"key": {"type": "string", "default": "none"}}},
    });
    env.write_file(&format!("{directory}/nexa.plugin.json"), manifest.to_string());
    let entry = "export default { activate(api) {
      api.registerTool({ name: 'show', description: 'Shows', risk: 'read', execute: () => api.config.key }) } }";
    env.write_file(&format!("{directory}/index.mjs"), entry);
    env.path(directory).to_str().unwrap().to_owned()
}

fn read_key(env: &TestEnv, plugin: &str) -> String {
    let (code, output, log) = run_and_capture(env.create_command("call").args([plugin, "show"]), "");
    assert_eq!(code, 0, "{log}");
    output.trim().to_owned()
}

async fn config_files_are_separate(env: TestEnv) {
    env.write_file("home/plugins/keyed/config.json", r#"{"key": "private"}"#);
    let (first, second) = (write_keyed(&env, "a"), write_keyed(&env, "b"));
    assert_eq!(read_key(&env, &first), "private");
    assert_eq!(read_key(&env, &second), "none");
    fs::rename(first, env.path("moved")).unwrap();
    assert_eq!(read_key(&env, &second), "none");
    assert_eq!(read_key(&env, "../moved"), "private");
}

async fn first_install_takes_nothing_from_an_unmanaged_plugin(env: TestEnv) {
    let notes = write_notes(&env, "1.0.0");
    run_cli_json(&env, &["call", notes.to_str().unwrap(), "save", r#"{"text": "logged"}"#]);
    assert!(!stage_path(&env.build_engine(), notes).await.unwrap().inherits);

    for (unmanaged, source, expected) in
        [("a", "a", "private"), ("a", "b", "none"), ("home/plugins/keyed", "b", "none")]
    {
        let env = TestEnv::new(env.mode);
        let (unmanaged, source) = (write_keyed(&env, unmanaged), write_keyed(&env, source));
        env.write_file("home/plugins/keyed/config.json", r#"{"key": "private"}"#);
        assert_eq!(read_key(&env, &unmanaged), "private");
        let (code, review) = run_cli(&env, &["install", "--yes", &source]);
        assert!(code == 0 && !review.contains("takes over"), "{review}");
        assert_eq!(read_key(&env, "keyed"), expected);
        run_cli_json(&env, &["uninstall", "keyed", "--remove-data"]);
        assert_eq!(read_key(&env, &unmanaged), "private");
    }
}

async fn built_in_source_withholds_secrets_from_a_shadowing_plugin(env: TestEnv) {
    let tool =
        "tool('key', () => ctx.runtime.secret('key').then(() => 'supplied', (error) => error.message))";
    let directory = write_notes_with(&env, "1.0.0", json!({"secrets": ["key"]}), tool);
    let source = Environment::new().for_plugin("notes", "key", "PATH");
    let engine = env.builder().secrets(source).build().unwrap();
    engine.load(&directory, Trust::Declared).await.unwrap();
    assert_eq!(call_tool(&engine, "notes-key", json!({})).await.unwrap(), "supplied");
    install_path(&engine, &directory).await.unwrap();
    assert_contains_all(
        call_tool(&engine, "notes-key", json!({})).await.unwrap(),
        &["reserved for the installed plugin"],
    );

    // On a command line that names only the path, the flag can only mean that plugin.
    let request = json!({"tool": "notes-key"}).to_string();
    let run = |plugins: &[&str]| {
        run_and_capture(
            env.create_command("run").args(plugins).args(["--secret", "notes:key=PATH"]),
            &request,
        )
        .1
    };
    let path = directory.to_str().unwrap();
    assert_contains_all(run(&[path]), &["supplied"]);
    assert_contains_all(run(&["notes"]), &["supplied"]);
    assert_contains_all(run(&[path, "notes"]), &["reserved for the installed plugin"]);
}
