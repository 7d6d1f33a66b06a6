//! Data that a released version stored is read without loss: a home, a bundle and a scenario in format
//! version 1.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use isoplug::Trust;
use isoplug::store::Start;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::{TestEnv, in_both_modes, locate_fixture, run_and_capture, send_requests};

in_both_modes!(
    installed_plugins_keep_data_settings_and_secrets,
    registry_keeps_grants_and_pending_stages,
    unmanaged_plugin_keeps_its_data,
    bundle_and_scenario_run,
);
#[cfg(feature = "views")]
in_both_modes!(view_storage_is_readable);

/// Copies the released home. Package digests cover file modes, which a checkout does not preserve.
fn copy_released_home(env: &TestEnv) {
    let source = locate_fixture("released/v1/home");
    for entry in WalkDir::new(&source).into_iter().map(Result::unwrap).filter(|entry| entry.path().is_file())
    {
        let name = entry.path().strip_prefix(&source).unwrap().to_str().unwrap();
        let copy = env.write_file(&format!("home/{name}"), fs::read(entry.path()).unwrap());
        fs::set_permissions(copy, fs::Permissions::from_mode(0o644)).unwrap();
    }
}

async fn installed_plugins_keep_data_settings_and_secrets(env: TestEnv) {
    copy_released_home(&env);
    let tools = ["load", "options", "token", "units", "board_config"];
    let mut run = env.create_command("run");
    run.env("NOTES_TOKEN", "seven77").env("BOARD_KEY", "nine99999");
    let (replies, log) = send_requests(&mut run, &tools.map(|tool| json!({"tool": tool})));
    let texts: Vec<_> = replies.iter().map(|reply| reply["text"].as_str().unwrap_or_default()).collect();
    let expected = ["installed,home of installed", r#"{"color":"blue"}"#, "7", "imperial", "Chores 9"];
    assert_eq!(texts, expected, "{replies:?}\n{log}");
    assert!(env.build_engine().log_file("notes").tail().unwrap().contains("saved a note"));
}

async fn registry_keeps_grants_and_pending_stages(env: TestEnv) {
    copy_released_home(&env);
    let engine = env.build_engine();
    let store = engine.store();
    let notes = store.plugin("notes").await.unwrap();
    assert_eq!(notes.grants.network, ["a.example.com", "c.example.com"]);
    assert_eq!(notes.grants.secrets, ["token"]);
    assert!(!notes.grants.intercept);
    assert_eq!(json!(store.plugin("board").await.unwrap().grants.ui), json!(["notifications"]));
    assert_eq!(json!(store.plugin("dormant").await.unwrap().enabled)["everywhere"], false);

    // The id that the released version printed.
    store.approve("stage-66ac267f60e3e2388a5db2c7a4424217", Start::AsBefore).await.unwrap();
    engine.load_with(store.load("pending")).await.unwrap();
    assert_eq!(engine.call_tool("pending-ping", json!({})).await.unwrap().text, "pending");
}

async fn unmanaged_plugin_keeps_its_data(env: TestEnv) {
    copy_released_home(&env);
    let engine = env.build_engine();
    engine.load(locate_fixture("released/v1/notes"), Trust::Declared).await.unwrap();
    assert_eq!(engine.call_tool("load", json!({})).await.unwrap().text, "unmanaged,home of unmanaged");
}

async fn bundle_and_scenario_run(env: TestEnv) {
    for flags in [&[][..], &["--trust-bytecode"]] {
        let requests = [json!({"tool": "save", "input": {"text": "tea"}}), json!({"tool": "load"})];
        let mut run = env.create_command("run");
        let (replies, log) =
            send_requests(run.args(flags).arg(locate_fixture("released/v1/notes.isoplug")), &requests);
        assert_eq!(replies[1]["text"], Value::from("tea,home of tea"), "{log}");
    }
    let (code, report, _) =
        run_and_capture(env.create_command("test").arg(locate_fixture("released/v1/notes")), "");
    assert!(code == 0 && report.contains("1 passed"), "{report}");
}

#[cfg(feature = "views")]
async fn view_storage_is_readable(env: TestEnv) {
    use futures_util::{SinkExt, StreamExt};
    use tokio_tungstenite::tungstenite::Message;

    copy_released_home(&env);
    let (engine, views) = (env.build_engine(), isoplug::views::Views::new());
    engine.load_with(engine.store().load("board")).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, views.router::<()>()).into_future());

    let session = views.open(&engine, "board", "main").await.unwrap();
    let url = format!("ws://{address}{}", session.bridge);
    let (mut socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();
    let request = json!({
        "nonce": session.nonce, "pluginId": "board", "viewId": "main",
        "method": "storage.get", "params": {"key": "draft"},
    });
    socket.send(Message::text(json!({"id": 1, "request": request}).to_string())).await.unwrap();
    let message = crate::support::with_timeout(socket.next()).await;
    let reply: Value = serde_json::from_str(message.unwrap().unwrap().to_text().unwrap()).unwrap();
    assert_eq!(reply["result"]["result"]["value"], json!({"text": "buy milk"}), "{reply}");
}
