//! Closed scopes, and the name `default`.

use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};
use isoplug::{ErrorKind, Trust};
use serde_json::json;

use super::load_plugin_with_intercept;
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(closed_handle_fails, reopened_scope_keeps_its_workspace, user_named_default_is_separate);

const DIRECTORIES: &str = "tool('data', () => ctx.dataDir); tool('workspace', () => process.cwd());";

async fn closed_handle_fails(env: TestEnv) {
    let engine = env.build_engine();
    let (ada, plugin) = (engine.scope("ada"), env.write_plugin("demo", DIRECTORIES));
    ada.load(&plugin, Trust::Declared).await.unwrap();
    engine.close_scope("ada").await;
    let reopened = engine.scope("ada");
    reopened.load(&plugin, Trust::Declared).await.unwrap();
    assert_eq!(ada.load(&plugin, Trust::Declared).await.unwrap_err().kind(), ErrorKind::Unavailable);

    engine.shutdown().await;
    for scope in [&ada, &reopened, &engine, &engine.scope("late")] {
        assert_eq!(scope.load(&plugin, Trust::Declared).await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(scope.call_tool("data", json!({})).await.unwrap_err().kind(), ErrorKind::Unavailable);
        let hook = scope.run_hook::<ChatHeaders>(&ChatRequest::default(), Headers::default()).await;
        assert_eq!(hook.unwrap_err().kind(), ErrorKind::Unavailable);
        assert!(scope.plugins().is_empty());
    }
}

async fn reopened_scope_keeps_its_workspace(env: TestEnv) {
    let engine = env.build_engine();
    let workspace = env.write_file("ada/notes.txt", "").parent().unwrap().to_owned();
    engine.create_scope("ada", &workspace).unwrap();
    for _ in 0..2 {
        engine.close_scope("ada").await;
        let ada = engine.scope("ada");
        load_plugin_with_intercept(&env, &ada, "demo", DIRECTORIES).await;
        assert_eq!(ada.call_tool("workspace", json!({})).await.unwrap().text, workspace.to_str().unwrap());
    }
}

async fn user_named_default_is_separate(env: TestEnv) {
    let engine = env.build_engine();
    let mut directories = std::collections::HashSet::new();
    for scope in [&engine, &engine.scope("default"), &engine.scope("default+")] {
        assert!(scope.plugins().is_empty());
        load_plugin_with_intercept(&env, scope, "demo", DIRECTORIES).await;
        assert!(directories.insert(scope.call_tool("data", json!({})).await.unwrap().text));
    }
    engine.close_scope("default").await;
    engine.call_tool("data", json!({})).await.unwrap();
}
