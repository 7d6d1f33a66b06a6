//! Options, settings and grants.

use isoplug::settings::{Change, SecretChange};
use isoplug::{ErrorKind, EventKind, Grants, State};

use super::*;

#[tokio::test]
async fn options_apply_to_a_running_plugin_and_persist_across_updates() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    install_path(&engine, write_notes(&env, "1.0.0")).await.unwrap();
    let mut events = engine.events();
    run_cli_json(&env, &["config", "notes", "--set", "size=3", "--set", "name=a=b", "--set", "gone=[]"]);
    assert_eq!(
        run_cli_json(&env, &["config", "notes", "--unset", "gone"])["options"],
        json!({"size": 3, "name": "a=b"})
    );
    let options = async || call_tool(&engine, "notes-options", json!({})).await.unwrap();
    wait_for_engine_state(&mut events, async || options().await == r#"{"size":3,"name":"a=b"}"#).await;
    install_path(&engine, write_notes(&env, "2.0.0")).await.unwrap();
    let flagged = run_cli_json(&env, &["call", "notes", "options", "--options", r#"notes={"size": 4}"#]);
    assert_eq!(flagged["text"], r#"{"size":4,"name":"a=b"}"#);

    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    engine.store().set_options("notes", [("deep".into(), deep)].into_iter().collect()).await.unwrap_err();
    assert_eq!(engine.store().plugin("notes").await.unwrap().config.options.len(), 2);
}

#[tokio::test]
async fn grants_are_added_and_revoked() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let (store, none) = (engine.store(), Grants::none);
    let permissions = json!({"filesystem": "read", "network": ["a.example"]});
    install_path(&engine, write_notes_with(&env, "1.0.0", permissions.clone(), "")).await.unwrap();
    let (inside, outside) = (env.write_file("workspace/a", ""), env.write_file("outside/b", ""));
    let check_readable = async || {
        let can_read = async |path| call_tool(&engine, "notes-read", json!({"path": path})).await.is_ok();
        [can_read(&inside).await, can_read(&outside).await]
    };
    assert_eq!(check_readable().await, [true, false]);
    store.grant("notes", none().read(env.path("outside"))).await.unwrap();
    store.revoke("notes", none().read(env.path("workspace"))).await.unwrap();
    assert_eq!(check_readable().await, [false, true]);

    let update = stage_path(&engine, write_notes_with(&env, "2.0.0", permissions, "")).await.unwrap();
    assert_eq!(update.extra_grants, none().read(env.path("outside")));
    store.approve(&update.id, Start::AsBefore).await.unwrap();
    assert_eq!(check_readable().await, [false, true]);

    let error = store.revoke("notes", none().network("a.example").network("b.example")).await.unwrap_err();
    assert_contains_all(error, &["[network b.example]"]);
    let output_text =
        run_cli_json(&env, &["config", "notes", "--allow-read", ".", "--revoke", "read=../outside"]);
    assert_eq!(output_text["grants"], json!(none().network("a.example").read(".")));
    assert_eq!(
        store.grant("notes", none().network("no host")).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[tokio::test]
async fn revocation_applies_even_if_the_restart_fails() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let read_workspace = "fs.readdirSync(process.cwd())";
    install_path(&engine, write_notes_with(&env, "1.0.0", json!({"filesystem": "read"}), read_workspace))
        .await
        .unwrap();
    let workspace = Grants::none().read(env.path("workspace"));
    engine.store().revoke("notes", workspace.clone()).await.unwrap();
    assert_eq!(engine.plugin("notes").unwrap().state, State::Failed);
    engine.store().grant("notes", workspace).await.unwrap();
    assert_eq!(engine.plugin("notes").unwrap().state, State::Active);
}

#[tokio::test]
async fn settings_are_saved_and_secrets_are_not() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    install_path(&engine, write_forecast(&env, "1.0.0", json!({"type": "object"}))).await.unwrap();
    let mut events = engine.events();
    let set =
        ["config", "forecast", "--set", "city=1234", "--set", "days=5", "--secret", "token=FORECAST_TOKEN"];
    let (code, output_text) = decode_output(run_with_stdin(
        create_command(&env, &set).env("FORECAST_TOKEN", "hunter2-hunter2"),
        "",
    ));
    assert_eq!(code, 0, "{output_text}");
    assert_contains_all(
        output_text,
        &[r#"city = "1234""#, "days = 5", "token from the variable FORECAST_TOKEN"],
    );
    wait_for_event(&mut events, |event| matches!(event.kind, EventKind::SettingsChanged(_)).then_some(()))
        .await;
    assert_eq!(json!(engine.settings("forecast").await.unwrap().values), json!({"days": 5, "city": "1234"}));

    let show = |workspace: &str| {
        let mut call =
            create_command(&env, &["call", "forecast", "forecast_show", "--json", "--workspace", workspace]);
        let output = run_with_stdin(call.env("FORECAST_TOKEN", "hunter2-hunter2"), "");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["data"].take()
    };
    assert_eq!(show("."), json!({"days": 5, "city": "1234", "token": 15}));
    assert_eq!(show(".."), json!({"days": 5, "token": 15}));
    for (flag, expected_message) in
        [("days=10", "days"), ("token=hunter2-hunter2", "the value is a secret"), ("what=1", "no setting")]
    {
        let (code, output) = run_cli(&env, &["config", "forecast", "--set", "city=Oslo", "--set", flag]);
        assert_eq!(code, 1);
        assert_contains_all(output, &[expected_message]);
    }
    assert!(
        read_files(&env.path("home")).values().all(|file| !String::from_utf8_lossy(file).contains("hunter2"))
    );

    run_cli_json(&env, &["uninstall", "forecast"]);
    install_path(&engine, env.path("forecast")).await.unwrap();
    assert_eq!(run_cli_json(&env, &["config", "forecast"])["settings"], json!({"days": 5, "city": "1234"}));
    run_cli_json(&env, &["uninstall", "forecast", "--remove-data"]);
    install_path(&engine, env.path("forecast")).await.unwrap();
    assert_eq!(run_cli_json(&env, &["config", "forecast"])["settings"], json!({"days": 3}));
}

#[tokio::test]
async fn a_declared_secret_is_configured_and_restarts_the_plugin() {
    let env = create_env();
    let (engine, _following) = start_following_engine(&env).await;
    let setup = "const { length } = await ctx.runtime.secret('key'); tool('length', () => `${length}`)";
    install_path(&engine, write_notes_with(&env, "1.0.0", json!({"secrets": ["key"]}), setup)).await.unwrap();
    assert_contains_all(
        engine.plugin("notes").unwrap().error.unwrap(),
        &["isoplug config notes --secret key=ENV_VAR"],
    );
    assert_contains_all(run_cli(&env, &["config", "notes", "--secret", "kye=KEY"]).1, &["kye", "[key]"]);

    let secrets = [("key".into(), SecretChange::Memory("hunter2".into()))].into();
    engine.store().configure("notes", Change { secrets, ..Change::default() }).await.unwrap();
    assert_eq!(call_tool(&engine, "notes-length", json!({})).await.unwrap(), "7");
    let mut events = engine.events();
    assert_contains_all(run_cli(&env, &["config", "notes", "--unset", "key"]).1, &["key is not set"]);
    // If the restart fails, the instance that has the old value must stop serving.
    wait_for_engine_state(&mut events, async || {
        engine.plugin("notes").is_ok_and(|info| info.state == State::Failed)
    })
    .await;
}

#[test]
fn an_option_follows_its_schema_and_is_never_a_secret() {
    let env = create_env();
    let manifest = json!({
        "id": "post", "entry": "index.mjs", "permissions": {"secrets": ["key"]},
        "configSchema": {
            "properties": {"zip": {"type": "string"}, "days": {"$ref": "#/$defs/count"}, "express": {}},
            "$defs": {"count": {"type": "integer"}},
            "additionalProperties": false,
            "required": ["zip"],
            "if": {"required": ["express"]},
            "else": {"properties": {"days": {"minimum": 2}}},
        },
    });
    env.write_file("workspace/source/nexa.plugin.json", manifest.to_string());
    env.write_file("workspace/source/index.mjs", "export default { activate() {} }");
    run_cli_json(&env, &["install", "--yes", "./source"]);
    let set = run_cli_json(&env, &["config", "post", "--set", "zip=10115", "--set", "days=3"]);
    assert_eq!(set["options"], json!({"zip": "10115", "days": 3}));

    assert_contains_all(
        run_cli(&env, &["config", "post", "--set", "key=hunter2"]).1,
        &["is a secret", "--keyring key"],
    );
    assert_eq!(run_cli_json(&env, &["config", "post"])["options"], set["options"]);

    for (flag, key) in [("days=many", "days"), ("dais=3", "dais")] {
        let (code, output) = run_cli(&env, &["config", "post", "--set", "zip=1", "--set", flag]);
        assert_eq!(code, 1);
        assert_contains_all(output, &["configSchema", key]);
    }
    assert_eq!(run_cli_json(&env, &["config", "post"])["options"], set["options"]);

    // The validity of this value depends on other keys, which `config.json` may hold.
    run_cli_json(&env, &["config", "post", "--set", "days=1"]);
    assert_contains_all(
        run_cli(&env, &["inspect", "post"]).1,
        &["config.json, with the options over it,", "days"],
    );
}
