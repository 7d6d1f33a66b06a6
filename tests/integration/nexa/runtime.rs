//! `api.runtime` follows the manifest's `permissions`.

use std::sync::atomic::Ordering::SeqCst;

use isoplug::ErrorKind;
use serde_json::json;

use super::{create_builder, start_engine};
use crate::http_server::Server;
use crate::support::{TestEnv, in_both_modes};

in_both_modes!(only_declared_hosts_and_secrets_are_accessible);
#[cfg(unix)]
in_both_modes!(exec_needs_the_manifest_and_the_operator);

async fn only_declared_hosts_and_secrets_are_accessible(env: TestEnv) {
    let (declared, other) = (Server::start().await, Server::start().await);
    let permissions = json!({"network": [declared.host()], "secrets": ["key"]});
    let activate = "tool('get', async ({ url, id }) => {
        const headers = { 'x-key': await api.runtime.secret(id) };
        return (await (await api.runtime.fetch(url, { headers })).json()).headers['x-key'];
    });";
    let fields = json!({"contributes": {"tools": ["get"]}, "permissions": permissions});
    let engine = start_engine(&env, create_builder(&env), fields, activate).await;
    let get = async |url, id| engine.call_tool("get", json!({"url": url, "id": id})).await;

    assert_eq!(get(declared.url(), "key").await.unwrap().text, "[REDACTED]");
    for (url, id, expected_text) in
        [(other.url(), "key", other.host()), (declared.url(), "other", "\"other\"".into())]
    {
        let denied = get(url, id).await.unwrap_err();
        assert!(
            denied.kind() == ErrorKind::PermissionDenied && denied.message().contains(&expected_text),
            "{denied}"
        );
    }
    assert_eq!(other.connections.load(SeqCst), 0);
}

#[cfg(unix)]
async fn exec_needs_the_manifest_and_the_operator(env: TestEnv) {
    use isoplug::{Grants, Trust};

    use super::write_plugin;

    let activate = "tool('run', async () => 'exec' in api.runtime
        ? JSON.stringify(await api.runtime.exec('cat', [], { input: '$HOME' })) : 'absent');";
    let exec_output = r#"{"code":0,"stdout":"$HOME","stderr":""}"#;
    for (exec, is_granted, expected) in [
        (json!(false), true, Ok("absent")),
        (json!(true), false, Err(ErrorKind::PermissionDenied)),
        (json!(["git"]), true, Err(ErrorKind::PermissionDenied)),
        (json!(true), true, Ok(exec_output)),
    ] {
        let fields = json!({"contributes": {"tools": ["run"]}, "permissions": {"exec": exec}});
        let grants = if is_granted { Grants::none().exec("cat") } else { Grants::none() };
        let engine = env.build_engine();
        engine.load(write_plugin(&env, fields, activate), Trust::DeclaredAnd(grants)).await.unwrap();
        let outcome = engine.call_tool("run", json!({})).await;
        assert_eq!(
            outcome.as_ref().map(|output| &*output.text).map_err(|error| error.kind()),
            expected,
            "{exec}"
        );
    }
}
