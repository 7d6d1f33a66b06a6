//! `isoplug ui`, driven through a browser.

use std::path::PathBuf;

use isoplug::scaffold::{Format, Kind, Scaffold};
use isoplug::store::{Source, Start};
use isoplug::views::Views;
use serde_json::json;
use tokio::process::{Child, Command};
use tokio_tungstenite::connect_async;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::router::{parse_status, send_get};
use super::{create_ui_permissions, run_browser_script, start_ui, to_repository_path, write_probe};
use crate::http_server::Server;
use crate::support::{ISOPLUG, Mode, TestEnv, run_and_capture, with_timeout};

/// Starts `isoplug ui` with `plugins`, and returns the process and the URL that it printed.
async fn start_ui_with_plugins(env: &TestEnv, plugins: &[PathBuf]) -> (Child, String) {
    let mut command = env.create_command("ui");
    command.args(plugins);
    start_ui(command).await
}

#[tokio::test]
async fn example_uses_rpc_storage_and_events() {
    let env = TestEnv::new(Mode::Thread);
    let (_ui, url) = start_ui_with_plugins(
        &env,
        &[
            to_repository_path("examples/plugins/task-board"),
            to_repository_path("examples/plugins/text-stats"),
            to_repository_path("examples/plugins/secret-guard.mjs"),
        ],
    )
    .await;
    run_browser_script("example.mjs", json!({"url": url})).await;
}

#[tokio::test]
async fn scaffolded_views_work() {
    let env = TestEnv::new(Mode::Thread);
    let plugins = [("view", Kind::View), ("hybrid", Kind::Hybrid)].map(|(id, kind)| {
        Scaffold { format: Format::Echo, kind, ..Scaffold::new(id) }.write(&env.path(id)).unwrap();
        env.path(id)
    });
    let (_ui, url) = start_ui_with_plugins(&env, &plugins).await;
    run_browser_script("scaffolds.mjs", json!({"url": url})).await;
}

#[tokio::test]
async fn page_stages_reviews_and_approves() {
    let env = TestEnv::new(Mode::Thread);
    let first = write_probe(&env, "notes", json!({"name": "Notes"}));
    let network = json!([{"name": "network", "reason": "Syncs your notes.", "hosts": ["sync.example.com"]}]);
    let update = json!({"id": "notes", "name": "Notes", "version": "1.1.0", "permissions": network});
    let second = write_probe(&env, "notes-next", update);
    let (_ui, url) = start_ui_with_plugins(&env, &[]).await;
    let engine = env.build_engine();
    let (store, mut events) = (engine.store(), engine.events());
    let _following = store.follow(|_, _| None).await.unwrap();
    let stage_externally = async {
        // The script enables `notes` in the workspace just before it expects this stage.
        while !store.plugin("notes").await.is_ok_and(|notes| !notes.enabled.workspaces.is_empty()) {
            with_timeout(events.next()).await.expect("the event stream ended");
        }
        store.stage(Source::Path(write_probe(&env, "external", json!({})))).await.unwrap();
    };
    tokio::join!(
        run_browser_script("review.mjs", json!({"url": url, "sources": [first, second]})),
        stage_externally
    );

    let installed = store.plugins().await.unwrap();
    assert_eq!((installed.len(), installed[0].review.version.as_deref()), (1, Some("1.1.0")));
    assert!(!installed[0].enabled.everywhere && installed[0].enabled.covers(&env.path("workspace")));
    assert!(store.pending().await.unwrap().is_empty());
}

#[tokio::test]
async fn plugin_markup_is_escaped_and_its_view_is_sandboxed() {
    let env = TestEnv::new(Mode::Thread);
    let markup = "<img src=x onerror=alert(1)><b>bold</b>";
    let mut changes = create_ui_permissions();
    (changes["name"], changes["description"]) = (markup.into(), format!("{markup}\u{202e}").into());
    let broken = env.write_plugin("broken", "throw new Error('<b>cannot start</b>');");
    let (_ui, url) = start_ui_with_plugins(&env, &[write_probe(&env, "probe", changes), broken]).await;
    let linked = Server::start().await;
    run_browser_script("plugin.mjs", json!({"url": url, "markup": markup, "linked": linked.url()})).await;
}

#[tokio::test]
async fn installed_plugins_have_forms_whether_or_not_they_run() {
    let env = TestEnv::new(Mode::Thread);
    let properties = json!({
        "city": {"type": "string", "title": "City"}, "days": {"type": "integer", "maximum": 9},
        "units": {"enum": ["metric", "imperial"], "default": "metric"}, "loud": {"type": "boolean"},
        "tags": {"type": "array"},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["city"]});
    let manifest = json!({
        "id": "weather", "name": "Weather", "version": "1.0.0", "entry": "index.mjs", "configSchema": schema,
        "permissions": {"secrets": ["api_key"]},
    });
    env.write_file("weather/nexa.plugin.json", manifest.to_string());
    env.write_file(
        "weather/index.mjs",
        "export default { id: 'weather', async activate(api) {
           console.log('got', api.config.city, 'and', (await api.runtime.secret('api_key').catch(() => '')).length);
         } };",
    );
    let store = env.build_engine().store();
    let notes = write_probe(&env, "notes", json!({}));
    for (path, start) in [(env.path("weather"), Start::AsBefore), (notes, Start::Disabled)] {
        store.approve(&store.stage(Source::Path(path)).await.unwrap().id, start).await.unwrap();
    }
    let (_ui, url) = start_ui_with_plugins(&env, &[]).await;
    run_browser_script("forms.mjs", json!({"url": url})).await;

    let options = store.plugin("weather").await.unwrap().config.options;
    assert_eq!(json!(options), json!({"city": "Oslo", "units": "imperial", "loud": false}));
    assert_eq!(store.settings("notes").await.unwrap().values["colour"], "blue");
}

#[test]
fn validate_warns_of_a_view_that_is_not_served() {
    let env = TestEnv::new(Mode::Thread);
    let directory = write_probe(&env, "notes", json!({}));
    let (code, output_text, _) =
        run_and_capture(std::process::Command::new(ISOPLUG).arg("validate").current_dir(directory), "");
    assert_eq!((code, output_text.matches("cannot be shown").count()), (0, 1), "{output_text}");
    assert!(output_text.contains("move top.html into ui/"), "{output_text}");
}

#[tokio::test]
async fn server_checks_host_origin_and_token() {
    let env = TestEnv::new(Mode::Thread);
    let (mut ui, url) = start_ui_with_plugins(&env, &[]).await;
    let (host, token) = url.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
    assert!(host.starts_with("127.0.0.1:"));
    let document = send_get(host, "/", &format!("Host: {host}")).await;
    assert!(parse_status(&document) == "200" && document.contains("frame-ancestors 'none'"), "{document}");
    for path in ["/", "/plugin-ui/bridge.js"] {
        assert_eq!(parse_status(&send_get(host, path, "Host: rebound.example").await), "403");
    }

    let own_origin = format!("http://{host}");
    for (token, origin, expected) in [
        (token, own_origin.as_str(), "connected"),
        ("guess", &own_origin, "401"),
        (token, "null", "403"),
        (token, "http://127.0.0.1", "403"),
    ] {
        let mut request = format!("ws://{host}/live/{token}").into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        let actual =
            connect_async(request).await.map_or_else(|error| error.to_string(), |_| "connected".into());
        assert!(actual.contains(expected), "{origin}: {actual}");
    }
    if cfg!(unix) {
        Command::new("sh").args(["-c", &format!("kill -INT {}", ui.id().unwrap())]).status().await.unwrap();
        assert!(ui.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn an_installed_view_opens_only_as_approved() {
    let env = TestEnv::new(Mode::Thread);
    let (engine, views) = (env.build_engine(), Views::new());
    let store = engine.store();
    let _following = store.follow(|_, load| Some(load)).await.unwrap();
    let stage = store.stage(Source::Path(write_probe(&env, "notes", json!({})))).await.unwrap();
    let installed = store.approve(&stage.id, Start::AsBefore).await.unwrap();
    assert!(views.open(&engine, "notes", "main").await.unwrap().entry.ends_with(&installed.review.digest));

    std::fs::write(installed.path.join("ui/added.js"), "").unwrap();
    let error = views.open(&engine, "notes", "main").await.err().unwrap();
    assert!(error.message().contains("integrity_mismatch"), "{error}");
}
