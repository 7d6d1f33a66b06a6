//! The tools with which a model writes and stages a plugin.

use isoplug::store::authoring_tools;
use isoplug::{Builder, ErrorKind};

use super::*;

fn build_authoring_engine(env: &TestEnv) -> Engine {
    let builder = env.builder().home(env.path("workspace/.home"));
    authoring_tools().into_iter().fold(builder, Builder::tool).build().unwrap()
}

#[tokio::test]
async fn a_model_can_stage_but_not_run() {
    let env = create_env();
    let engine = build_authoring_engine(&env);
    let _following = engine.store().follow(|_, load| Some(load)).await.unwrap();
    let call_for_data =
        async |tool, input| Value::from(engine.call_tool(tool, input).await.unwrap().data.unwrap());
    let formats = ["opendesk", "nexa", "echo"];
    for format in formats {
        let path = format!("new plugins/{format}");
        call_for_data(
            "plugin_scaffold",
            json!({"path": path, "id": format, "format": format, "kind": "hybrid"}),
        )
        .await;
        assert_eq!(call_for_data("plugin_validate", json!({"path": path})).await["valid"], true);
        assert_eq!(call_for_data("plugin_stage", json!({"path": path})).await["approvalRequired"], true);
    }
    let status = call_for_data("plugin_status", json!({})).await;
    assert_eq!(status["installed"], json!([]));
    assert!(engine.plugins().is_empty());
    assert_eq!(engine.tools().len(), 4);

    for pending in status["pending"].as_array().unwrap() {
        let id = pending["id"].as_str().unwrap();
        engine.store().approve(&engine.store().review(id).await.unwrap().id, Start::AsBefore).await.unwrap();
    }
    let installed = call_for_data("plugin_status", json!({})).await["installed"].take();
    let states: Vec<_> = installed.as_array().unwrap().iter().map(|plugin| &plugin["state"]).collect();
    assert_eq!(states, ["active"; 3]);

    env.write_file("workspace/new plugins/nexa/index.mjs", "export default (");
    let validation = call_for_data("plugin_validate", json!({"path": "new plugins/nexa"})).await;
    assert_contains_all(validation, &[r#""valid":false"#, "SyntaxError"]);
}

#[tokio::test]
async fn authoring_tools_are_confined_to_the_workspace() {
    let env = create_env();
    let (engine, outside) = (build_authoring_engine(&env), write_notes(&env, "1.0.0"));
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix adds links"))]
    let mut paths =
        vec!["../notes 1.0.0", outside.to_str().unwrap(), "new/../../new", ".git/hooks", ".home/plugins/new"];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, env.path("workspace/link")).unwrap();
        std::os::unix::fs::symlink(env.path("nowhere"), env.path("workspace/dangling")).unwrap();
        paths.extend(["link", "link/new", "dangling/new"]);
    }
    let before = read_files(&env.path(""));
    for path in paths {
        let by_path = json!({"path": path});
        let calls = [
            ("scaffold", json!({"path": path, "id": "new"})),
            ("validate", by_path.clone()),
            ("stage", by_path),
        ];
        for (tool, input) in calls {
            let error = engine.call_tool(&format!("plugin_{tool}"), input).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{tool} {path}");
        }
    }
    assert_eq!(read_files(&env.path("")), before);
}
