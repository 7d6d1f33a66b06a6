//! The sources of settings and secrets, and that secrets are never stored or logged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use isoplug::settings::{Change, InMemory, Place, Saved, SecretChange, SecretSource, Storage};
use isoplug::{Engine, Error, ErrorKind, Grants, Result, Scope, Trust};
use serde_json::{Value, json};

use super::schemas::set_json_pointer;
use super::{
    TOKEN, assert_contains, create_manifest, define_setting, define_tool, set_token, start_engine,
    write_plugin,
};
use crate::support::{Mode, TestEnv, send_requests};

/// An in-memory storage that engines can share, and that can simulate a full disk.
#[derive(Clone, Default)]
pub struct SharedStorage(Arc<(InMemory, AtomicBool)>);

impl SharedStorage {
    pub fn set_full(&self, is_full: bool) {
        self.0.1.store(is_full, SeqCst);
    }
}

impl Storage for SharedStorage {
    fn load(&self, location: &Place) -> Result<Saved> {
        self.0.0.load(location)
    }

    fn edit(&self, location: &Place, edit: &dyn Fn(&mut Saved)) -> Result<()> {
        if self.0.1.load(SeqCst) {
            Err(Error::new(ErrorKind::Io, "full"))
        } else {
            self.0.0.edit(location, edit)
        }
    }
}

fn create_global_location() -> Place {
    Place { scope: "default".into(), plugin: "demo".into(), installed: false, workspace: None }
}

/// Writes a plugin whose tool returns its settings, with the secret split into characters to bypass
/// redaction.
fn write_settings_plugin(env: &TestEnv) -> std::path::PathBuf {
    let settings = [
        set_json_pointer(define_setting("token", "secret", "global"), "/environment", json!("PATH")),
        set_json_pointer(define_setting("limit", "number", "global"), "/default", json!(5)),
        define_setting("project", "string", "workspace"),
    ];
    let show = "'tools.show': ({ config }) => (console.log(config), { ...config, characters: [...config.token ?? ''] })";
    write_plugin(env, &create_manifest(json!({"tools": [define_tool("show")], "settings": settings})), show)
}

pub async fn start_with_storage(env: &TestEnv, storage: &SharedStorage) -> Engine {
    start_engine(env.builder().settings(storage.clone()), write_settings_plugin(env)).await
}

async fn read_config(scope: &Scope) -> Value {
    scope.call_tool("demo_show", json!({})).await.unwrap().data.unwrap().into()
}

fn join_secret_characters(config: &Value) -> String {
    config["characters"].as_array().unwrap().iter().filter_map(Value::as_str).collect()
}

/// Returns the secret's value as the plugin receives it.
pub async fn read_token(scope: &Scope) -> String {
    join_secret_characters(&read_config(scope).await)
}

#[tokio::test]
async fn a_global_value_reaches_every_workspace_and_no_other_scope() {
    let (env, storage) = (TestEnv::new(Mode::Thread), SharedStorage::default());
    let first_engine = start_with_storage(&env, &storage).await;
    let values = json!({"limit": 7, "project": "here"}).as_object().unwrap().clone();
    first_engine.configure("demo", Change { values, ..Change::default() }).await.unwrap();
    assert_eq!(read_config(&first_engine).await, json!({"limit": 7, "project": "here", "characters": []}));

    let other_workspace = env.write_file("elsewhere/file", "").parent().unwrap().to_owned();
    let second_engine = start_engine(
        env.builder().workspace(other_workspace).settings(storage.clone()),
        write_settings_plugin(&env),
    )
    .await;
    assert_eq!(read_config(&second_engine).await, json!({"limit": 7, "characters": []}));

    set_token(&first_engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    let guest = first_engine.scope("guest");
    guest.load(write_settings_plugin(&env), Trust::Declared).await.unwrap();
    assert_eq!(read_config(&guest).await, json!({"limit": 5, "characters": []}));
}

#[tokio::test]
async fn invalid_saved_values_are_ignored() {
    let (env, storage) = (TestEnv::new(Mode::Thread), SharedStorage::default());
    let stale = json!({"values": {"limit": "many", "gone": 1, "project": "not global", "token": TOKEN}});
    storage
        .edit(&create_global_location(), &|saved| *saved = serde_json::from_value(stale.clone()).unwrap())
        .unwrap();
    let engine = start_with_storage(&env, &storage).await;
    assert_eq!(read_config(&engine).await, json!({"limit": 5, "characters": []}));
}

#[tokio::test]
async fn a_secret_in_memory_is_never_saved_or_logged() {
    let (env, storage) = (TestEnv::new(Mode::Thread), SharedStorage::default());
    let engine = start_with_storage(&env, &storage).await;
    set_token(&engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    assert_eq!(read_token(&engine).await, TOKEN);
    assert_eq!(read_config(&engine).await["token"], "[REDACTED]");
    assert_eq!(
        json!(storage.load(&create_global_location()).unwrap()),
        json!({"values": {}, "secrets": {"token": {"source": "memory"}}})
    );

    storage.set_full(true);
    set_token(&engine, SecretChange::Clear).await.unwrap_err();
    assert_eq!(read_token(&engine).await, TOKEN, "a change that failed lost the secret");
    engine.shutdown().await;

    assert_contains(engine.log_file("demo").tail().unwrap(), "[REDACTED]");
    for file in walkdir::WalkDir::new(env.path("home")).into_iter().flatten() {
        let contents = std::fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&contents).contains(TOKEN), "{file:?}");
    }
    let restarted = start_with_storage(&env, &storage).await;
    assert_eq!(read_token(&restarted).await, "");
}

#[tokio::test]
async fn environment_variable_is_read_only_after_the_user_selects_it() {
    let env = TestEnv::new(Mode::Thread);
    let engine = start_with_storage(&env, &SharedStorage::default()).await;
    assert_eq!(read_token(&engine).await, "");
    set_token(&engine, SecretChange::Environment(None)).await.unwrap();
    assert_eq!(read_token(&engine).await, std::env::var("PATH").unwrap());
    let source = SecretSource::Environment("PATH".into());
    assert_eq!(engine.settings("demo").await.unwrap().secrets["token"], source);

    let invalid_changes =
        [SecretChange::Environment(Some("a value".into())), SecretChange::Memory("x".repeat(16385).into())];
    for change in invalid_changes {
        assert_eq!(set_token(&engine, change).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    set_token(&engine, SecretChange::Clear).await.unwrap();
    assert_eq!(read_token(&engine).await, "");
}

#[tokio::test]
async fn agent_secret_source_is_the_fallback_for_an_empty_saved_source() {
    let (env, storage) = (TestEnv::new(Mode::Thread), SharedStorage::default());
    storage
        .edit(&create_global_location(), &|saved| {
            drop(saved.secrets.insert("token".into(), SecretSource::Memory))
        })
        .unwrap();
    let source = isoplug::secrets::Environment::new().for_plugin("demo", "token", "PATH");
    let engine =
        start_engine(env.builder().settings(storage).secrets(source), write_settings_plugin(&env)).await;
    assert_eq!(read_token(&engine).await, std::env::var("PATH").unwrap());
}

#[tokio::test]
async fn a_secret_that_is_not_granted_is_withheld() {
    let env = TestEnv::new(Mode::Thread);
    let engine = env.build_engine();
    engine.load(write_settings_plugin(&env), Trust::Only(Grants::none())).await.unwrap();
    set_token(&engine, SecretChange::Memory(TOKEN.into())).await.unwrap();
    assert_eq!(read_token(&engine).await, "");
}

#[test]
fn the_command_line_names_a_variable_for_a_secret() {
    let env = TestEnv::new(Mode::Process);
    let mut run = env.create_command("run");
    run.arg(write_settings_plugin(&env)).arg("--secret=token=DEMO_TOKEN").env("DEMO_TOKEN", TOKEN);
    let (replies, log) = send_requests(&mut run, &[json!({"tool": "demo_show"})]);
    assert_eq!(join_secret_characters(&replies[0]["data"]), TOKEN);
    assert!(log.contains("[REDACTED]") && !log.contains(TOKEN), "{log}");
}
