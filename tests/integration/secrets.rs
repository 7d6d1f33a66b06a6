//! The secrets that each plugin receives, from the agent's source and from `--secret`.

use std::path::PathBuf;
use std::sync::mpsc;

use isoplug::secrets::{Found, Request};
use isoplug::{ErrorKind, Trust};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{TestEnv, in_both_modes, send_requests};

in_both_modes!(
    only_declared_ids_reach_the_source,
    blocked_secret_source_delays_no_other_request,
    the_flag_must_name_the_plugin_where_several_declare_an_id,
);

/// Writes a plugin that declares `secrets`. Its tool `get` returns a secret reversed, which bypasses
/// redaction. Its tool `early` returns what `setup` received for the first id.
fn write_plugin(env: &TestEnv, id: &str, secrets: &[&str]) -> PathBuf {
    let source = format!(
        "export default {{ id: '{id}', permissions: {{ secrets: {secrets:?} }}, async setup(ctx) {{
           const get = async ({{ id }}) => [...(await ctx.runtime.secret(id))].reverse().join('');
           const early = await get({{ id: {secrets:?}[0] }}).catch((error) => error.message);
           for (const [name, execute] of Object.entries({{ get, early: () => early }})) {{
             ctx.tools.register({{ name, description: name, parameters: {{ type: 'object' }}, execute }});
           }}
         }} }};"
    );
    env.write_file(&format!("{id}/{id}.mjs"), source)
}

async fn only_declared_ids_reach_the_source(env: TestEnv) {
    let source = |request: &Request<'_>| -> Found {
        match request.id {
            "unset" => Ok(None),
            "locked" => Err("the vault is locked".into()),
            "panic" => panic!("the source is broken"),
            id => Ok(Some(format!("{}/{}/{id}", request.scope, request.plugin).into())),
        }
    };
    let engine = env.builder().secrets(source).build().unwrap();
    let scope = engine.scope("team");
    scope.load(write_plugin(&env, "p", &["key", "unset", "locked", "panic"]), Trust::Declared).await.unwrap();
    let get = async |id| scope.call_tool("get", json!({"id": id})).await;

    let undeclared = get("other").await.unwrap_err();
    assert_eq!(undeclared.kind(), ErrorKind::PermissionDenied);
    assert!(undeclared.message().contains(r#"{"secrets": ["other"]}"#), "{undeclared}");
    for (id, reason) in [("unset", "is not set"), ("locked", "the vault is locked"), ("panic", "panicked")] {
        assert!(get(id).await.unwrap_err().message().contains(reason), "{id}");
    }
    assert_eq!(get("key").await.unwrap().text, "yek/p/maet");
}

async fn blocked_secret_source_delays_no_other_request(env: TestEnv) {
    let (release, released) = mpsc::channel::<()>();
    let (enter, mut entered) = tokio::sync::mpsc::unbounded_channel();
    let released = Mutex::new(released);
    let source = move |request: &Request<'_>| -> Found {
        if request.id == "slow" {
            enter.send(())?;
            released.lock().recv()?;
        }
        Ok(Some("value".into()))
    };
    let engine = env.builder().secrets(source).build().unwrap();
    engine.load(write_plugin(&env, "p", &["quick", "slow"]), Trust::Declared).await.unwrap();
    let concurrent_requests = async {
        entered.recv().await;
        engine.load(write_plugin(&env, "q", &["quick"]), Trust::Declared).await.unwrap();
        assert_eq!(engine.call_tool("p-get", json!({"id": "quick"})).await.unwrap().text, "eulav");
        release.send(()).unwrap();
    };
    let (slow, ()) = tokio::join!(engine.call_tool("p-get", json!({"id": "slow"})), concurrent_requests);
    assert_eq!(slow.unwrap().text, "eulav");
}

async fn the_flag_must_name_the_plugin_where_several_declare_an_id(env: TestEnv) {
    let (p, q, r) = (
        write_plugin(&env, "p", &["key"]),
        write_plugin(&env, "q", &["key"]),
        write_plugin(&env, "r", &["x"]),
    );
    let read_setup_secret = |plugins: [&PathBuf; 2], flag: &str| {
        let mut run = env.create_command("run");
        run.args(plugins).args(["--secret", flag]).env("THE_KEY", "abcd");
        let (replies, _) = send_requests(&mut run, &[json!({"tool": "p-early", "input": {}})]);
        replies[0]["text"].as_str().unwrap().to_owned()
    };
    assert_eq!(read_setup_secret([&p, &r], "key=THE_KEY"), "dcba");
    assert_eq!(read_setup_secret([&p, &q], "p:key=THE_KEY"), "dcba");
    assert!(read_setup_secret([&p, &q], "q:key=THE_KEY").contains("is not set"));
    assert!(read_setup_secret([&p, &q], "key=THE_KEY").contains("--secret p:key=THE_KEY"));
    assert!(read_setup_secret([&p, &env.path("q")], "key=THE_KEY").contains("name the plugin"));
    assert!(read_setup_secret([&p, &r], "key=NO_SUCH_VARIABLE").contains("NO_SUCH_VARIABLE is not set"));
    assert_eq!(env.create_command("run").args(["--secret", "key"]).output().unwrap().status.code(), Some(2));
}
