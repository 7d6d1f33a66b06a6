//! The embedding API: sessions, assets, and the server side of the bridge.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::response::Html;
use futures_util::{SinkExt, StreamExt};
use isoplug::settings::{Change, SecretChange};
use isoplug::views::{Session, Views};
use isoplug::{Engine, ErrorKind, Scope, Trust};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::{create_ui_permissions, run_browser_script, write_probe};
use crate::http_server::Server;
use crate::support::{Mode, TestEnv, in_both_modes, wait_until, with_timeout};

/// An agent with the plugins `plain` and `granted`, of which the second has every `ui` permission.
struct Agent {
    engine: Engine,
    views: Views,
    host: String,
}

impl Agent {
    async fn start(env: &TestEnv) -> Self {
        Self::start_with(env, Views::new()).await
    }

    async fn start_with(env: &TestEnv, views: Views) -> Self {
        let engine = env.build_engine();
        for (id, changes) in [("plain", json!({})), ("granted", create_ui_permissions())] {
            engine.load(write_probe(env, id, changes), Trust::Declared).await.unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let page = axum::routing::get(async || Html("<!doctype html><body>"));
        // A document with a view's CSP for frames, and none of its other headers.
        let control =
            axum::routing::get(async || ([("content-security-policy", "frame-src 'none'")], Html("<body>")));
        let router =
            Router::new().route("/", page).route("/plugin-ui/control", control).merge(views.router());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { engine, views, host }
    }

    async fn open(&self, plugin: &str) -> Session {
        self.views.open(&self.engine, plugin, "main").await.unwrap()
    }

    async fn mount(&self, plugin: &str) -> Frame {
        self.mount_in(&self.engine, plugin).await
    }

    async fn mount_in(&self, scope: &Scope, plugin: &str) -> Frame {
        let session = self.views.open(scope, plugin, "main").await.unwrap();
        let (socket, _) = connect_async(format!("ws://{}{}", self.host, session.bridge)).await.unwrap();
        let mut frame = Frame { session, socket, events: Vec::new() };
        // The session receives events only after its first reply.
        frame.call_method("window.close", Value::Null).await.unwrap();
        frame
    }

    async fn get(&self, path: &str) -> String {
        send_get(&self.host, path, &format!("Host: {}", self.host)).await
    }
}

/// Returns the raw response. A client library would normalize `path` first.
pub async fn send_get(address: &str, path: &str, headers: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes()).await.unwrap();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

pub fn parse_status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap()
}

/// A mock of `mountView`: the client side of one bridge session.
struct Frame {
    session: Session,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    events: Vec<Value>,
}

impl Frame {
    fn create_request(&self, method: &str, params: Value) -> Value {
        let Session { nonce, plugin_id, view_id, .. } = &self.session;
        json!({"nonce": nonce, "pluginId": plugin_id, "viewId": view_id, "method": method, "params": params})
    }

    async fn send(&mut self, request: impl std::fmt::Display) {
        self.socket.send(Message::text(format!(r#"{{"id": 1, "request": {request}}}"#))).await.unwrap();
    }

    async fn receive_reply(&mut self) -> Result<Value, String> {
        loop {
            let text = with_timeout(self.socket.next()).await.unwrap().unwrap().into_text().unwrap();
            let mut message: Value = serde_json::from_str(&text).expect(&text);
            match message["error"].as_str() {
                _ if message["id"].is_null() => self.events.push(message),
                Some(error) => return Err(error.to_owned()),
                None => return Ok(message["result"].take()),
            }
        }
    }

    async fn call_method(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.send(self.create_request(method, params)).await;
        self.receive_reply().await.map(|mut reply| reply["result"].take())
    }

    async fn invoke(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.call_method("rpc.invoke", json!({"method": method, "params": params})).await
    }

    async fn wait_for_close_reason(mut self) -> String {
        match with_timeout(self.socket.next()).await.unwrap().unwrap() {
            Message::Close(Some(frame)) => frame.reason.to_string(),
            other => panic!("expected a close frame, but received: {other}"),
        }
    }
}

#[track_caller]
fn assert_refused(outcome: Result<Value, String>, reason: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(reason)), "not {reason:?}: {outcome:?}");
}

in_both_modes!(view_calls_declared_methods_and_receives_its_own_events, sessions_follow_their_plugin);

async fn view_calls_declared_methods_and_receives_its_own_events(env: TestEnv) {
    let agent = Agent::start(&env).await;
    let secret = [("api-key".to_owned(), SecretChange::Memory("hunter2-hunter2".into()))];
    agent.engine.configure("plain", Change { secrets: secret.into(), ..Change::default() }).await.unwrap();
    let (mut own, mut sibling) = (agent.mount("plain").await, agent.mount("plain").await);
    let mut other = agent.mount("granted").await;
    assert_eq!(json!(own.session.config), json!({"colour": "red"}));

    let expected =
        json!({"params": [1], "config": {"colour": "red", "api-key": "[REDACTED]"}, "keyLength": 15});
    assert_eq!(own.invoke("mirror", json!([1])).await, Ok(expected));
    assert_refused(own.invoke("hidden", Value::Null).await, "not among the plugin's rpc methods");
    assert_eq!(own.invoke("fail", json!("broke")).await, Err("broke".into()));
    assert_refused(own.call_method("settings.set", Value::Null).await, "no method");

    let create_event = |data| json!({"session": own.session.session_id, "data": data});
    let (foreign_event, own_event) = (create_event("from another plugin"), create_event("from its own"));
    other.invoke("publish", foreign_event).await.unwrap();
    sibling.invoke("publish", own_event).await.unwrap();
    own.invoke("mirror", Value::Null).await.unwrap();
    assert_eq!(own.events, [json!({"topic": "update", "data": "from its own"})]);
    assert!(sibling.events.is_empty() && other.events.is_empty());
}

async fn sessions_follow_their_plugin(env: TestEnv) {
    let agent = Agent::start(&env).await;
    let mut frame = agent.mount("plain").await;
    assert!(frame.invoke("quit", Value::Null).await.is_err());
    assert_eq!(frame.invoke("mirror", json!("after a crash")).await.unwrap()["params"], "after a crash");

    let entry = frame.session.entry.clone();
    agent.engine.reload("plain").await.unwrap();
    assert_eq!(frame.wait_for_close_reason().await, "changed");
    assert_eq!(parse_status(&agent.get(&entry).await), "404");

    let frame = agent.mount("plain").await;
    let values = json!({"colour": "blue"}).as_object().unwrap().clone();
    agent.engine.configure("plain", Change { values, ..Change::default() }).await.unwrap();
    assert_eq!(frame.wait_for_close_reason().await, "changed");

    let frame = agent.mount("plain").await;
    assert_eq!(frame.session.config["colour"], "blue");
    agent.engine.unload("plain").await.unwrap();
    assert_eq!(frame.wait_for_close_reason().await, "stopped");
}

#[tokio::test]
async fn only_a_session_that_is_not_mounted_expires() {
    let (env, lifetime) = (TestEnv::new(Mode::Thread), Duration::from_secs(1));
    let agent = Agent::start_with(&env, Views::with_lifetime(lifetime)).await;
    let connect =
        async |session: &Session| connect_async(format!("ws://{}{}", agent.host, session.bridge)).await;
    // On a loaded machine, a session can expire before it is mounted.
    let mut frame = with_timeout(async {
        loop {
            let session = agent.open("plain").await;
            if let Ok((socket, _)) = connect(&session).await {
                break Frame { session, socket, events: Vec::new() };
            }
        }
    })
    .await;
    let unused = agent.open("plain").await;
    // The sleep is the test's input: the session must have expired as soon as its `lifetime` has passed.
    tokio::time::sleep(lifetime).await;
    assert_eq!(parse_status(&agent.get(&unused.entry).await), "404");
    assert!(connect(&unused).await.is_err());
    assert_eq!(parse_status(&agent.get(&frame.session.entry).await), "200");
    assert_eq!(frame.invoke("mirror", json!(1)).await.unwrap()["params"], 1);
}

#[tokio::test]
async fn the_server_checks_identity() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let (mut frame, other) = (agent.mount("plain").await, agent.open("granted").await);
    let invalid_fields =
        [("nonce", ""), ("nonce", &other.nonce), ("pluginId", "granted"), ("viewId", "side")];
    for (name, value) in invalid_fields {
        let mut request = frame.create_request("storage.get", json!({"key": "a"}));
        request[name] = value.into();
        frame.send(request).await;
        assert_refused(frame.receive_reply().await, "not those of this session");
    }
    // An invalid request does not close the session.
    for invalid_request in [r#"{"params": 1e999}"#, &format!("{}{}", "[".repeat(9999), "]".repeat(9999)), "7"]
    {
        frame.send(invalid_request).await;
        assert_refused(frame.receive_reply().await, "invalid request");
    }

    // Neither the view's nonce nor an already used key opens a socket.
    let (bridge_prefix, _key) = other.bridge.rsplit_once('/').unwrap();
    for path in [format!("{bridge_prefix}/{}", other.nonce), frame.session.bridge.clone()] {
        let error = connect_async(format!("ws://{}{path}", agent.host)).await.unwrap_err();
        assert!(error.to_string().contains("404"), "{error}");
    }
    for (plugin, view, kind) in [
        ("absent", "main", ErrorKind::NotFound),
        ("plain", "absent", ErrorKind::NotFound),
        ("plain", "misplaced", ErrorKind::InvalidPlugin),
    ] {
        assert_eq!(agent.views.open(&agent.engine, plugin, view).await.err().unwrap().kind(), kind);
    }
}

#[tokio::test]
async fn serves_only_the_public_directories() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let entry = agent.open("plain").await.entry;
    let base = &entry[..entry.find("/ui/").unwrap()];
    let document = agent.get(&entry).await;
    for part in [
        "200 OK",
        "content-type: text/html; charset=utf-8",
        "content-security-policy: sandbox allow-scripts; default-src 'none';",
        &format!("script-src http://{0}{base}/ https://{0}{base}/;", agent.host),
        "connect-src 'none'",
        "access-control-allow-origin: *",
        "x-content-type-options: nosniff",
        "<script type=module",
    ] {
        assert!(document.contains(part), "no {part:?} in {document}");
    }

    let large = std::fs::File::create(env.write_file("plugins/plain/assets/large.bin", "")).unwrap();
    large.set_len((16 << 20) + 1).unwrap();
    assert!(agent.get(&format!("{base}/assets/large.bin")).await.ends_with("the limit of 16 MiB"));
    #[cfg(unix)]
    std::os::unix::fs::symlink("../backend.mjs", env.path("plugins/plain/ui/link.mjs")).unwrap();
    for path in
        ["backend.mjs", "ui/../backend.mjs", "ui/%2e%2e%2fbackend.mjs", "ui/link.mjs", "ui/", "ui/%00"]
    {
        assert_eq!(parse_status(&agent.get(&format!("{base}/{path}")).await), "404", "{path}");
    }
    assert_eq!(parse_status(&agent.get("/plugin-ui/guess/ui/app.js").await), "404");
    assert_eq!(parse_status(&send_get(&agent.host, &entry, "Host: a;script-src").await), "400");
}

#[tokio::test]
async fn storage_is_private_persistent_and_bounded() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let mut frame = agent.mount("plain").await;
    let absent = Ok(json!({"value": null, "found": false}));
    // Pipelined writes are applied in order.
    for value in 0..50 {
        frame.send(frame.create_request("storage.set", json!({"key": "n", "value": value}))).await;
    }
    for _ in 0..50 {
        assert_eq!(frame.receive_reply().await, Ok(json!({"result": {"stored": true}})));
    }
    let mut frame = agent.mount("plain").await;
    assert_eq!(
        frame.call_method("storage.get", json!({"key": "n"})).await,
        Ok(json!({"value": 49, "found": true}))
    );
    assert_eq!(frame.call_method("storage.get", json!({"key": "n", "scope": "workspace"})).await, absent);
    assert_eq!(agent.mount("granted").await.call_method("storage.get", json!({"key": "n"})).await, absent);
    let guest = agent.engine.scope("guest");
    guest.load(env.path("plugins/plain"), Trust::Declared).await.unwrap();
    assert_eq!(
        agent.mount_in(&guest, "plain").await.call_method("storage.get", json!({"key": "n"})).await,
        absent
    );
    let value = json!({"$serde_json::private::RawValue": "1"});
    frame.call_method("storage.set", json!({"key": "reserved", "value": value})).await.unwrap();
    frame.send(frame.create_request("storage.get", json!({"key": "reserved"}))).await;
    // As text, since parsing it here would replace the object.
    let reply = with_timeout(frame.socket.next()).await.unwrap().unwrap().into_text().unwrap();
    assert!(reply.contains(&value.to_string()), "{reply}");
    assert_eq!(frame.call_method("storage.delete", json!({"key": "n"})).await, Ok(json!({"deleted": true})));
    assert_eq!(frame.call_method("storage.get", json!({"key": "n"})).await, absent);

    for key in ["", "../a", ".a", &"k".repeat(129)] {
        assert_refused(frame.call_method("storage.get", json!({"key": key})).await, "a key is 1 to 128");
    }
    assert_refused(frame.call_method("storage.get", json!({"key": "n", "scope": "all"})).await, "scope");
    let item = |key: usize, size: usize| json!({"key": key.to_string(), "value": "x".repeat(size - 2)});
    assert_refused(frame.call_method("storage.set", item(0, (64 << 10) + 1)).await, "64 KiB");
    for key in 0..15 {
        frame.call_method("storage.set", item(key, 64 << 10)).await.unwrap();
    }
    assert_refused(frame.call_method("storage.set", item(15, 64 << 10)).await, "1 MiB");
    assert_eq!(frame.call_method("storage.get", json!({"key": "14"})).await.unwrap()["found"], true);

    let file = env.write_file("home/data/default/plain/global/storage.json", "{broken");
    assert_refused(frame.call_method("storage.set", item(0, 2)).await, "storage.json");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "{broken");
}

#[tokio::test]
async fn the_last_writes_of_a_closed_view_are_kept() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let mut closing = agent.mount("plain").await;
    for value in 1..=20 {
        closing.send(closing.create_request("storage.set", json!({"key": "n", "value": value}))).await;
    }
    closing.socket.close(None).await.unwrap();
    while let Some(Ok(_)) = with_timeout(closing.socket.next()).await {}

    let mut frame = agent.mount("plain").await;
    wait_until(async || frame.call_method("storage.get", json!({"key": "n"})).await.unwrap()["value"] == 20)
        .await;
}

#[tokio::test]
async fn storage_is_ordered_across_views_and_a_held_lock_times_out() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let (mut writer, mut reader) = (agent.mount("plain").await, agent.mount("plain").await);
    writer.call_method("storage.set", json!({"key": "n", "value": 1})).await.unwrap();
    let lock = std::fs::File::create(find_storage_directory(&env).join("storage.lock")).unwrap();
    lock.lock().unwrap();
    assert_refused(
        writer.call_method("storage.set", json!({"key": "n", "value": 2})).await,
        "has held storage.lock",
    );
    assert_eq!(reader.call_method("storage.get", json!({"key": "n"})).await.unwrap()["value"], 1);

    for value in 3..=20 {
        writer.send(writer.create_request("storage.set", json!({"key": "n", "value": value}))).await;
    }
    // This reply overtakes the writes, and shows that they are all queued.
    writer.send(writer.create_request("window.close", Value::Null)).await;
    while writer.receive_reply().await.is_err() {}
    reader.send(reader.create_request("storage.get", json!({"key": "n"}))).await;
    drop((writer, lock));
    assert_eq!(reader.receive_reply().await.unwrap()["result"]["value"], 20);
}

#[cfg(unix)]
#[tokio::test]
async fn links_in_the_data_directory_do_not_truncate_the_storage() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let mut frame = agent.mount("plain").await;
    frame.call_method("storage.set", json!({"key": "kept", "value": 1})).await.unwrap();
    for name in ["storage.lock", "storage.json.new"] {
        let link = find_storage_directory(&env).join(name);
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink("storage.json", link).unwrap();
    }
    frame.call_method("storage.set", json!({"key": "added", "value": 2})).await.unwrap();
    assert_eq!(frame.call_method("storage.get", json!({"key": "kept"})).await.unwrap()["value"], 1);
}

/// The directory of the only `storage.json` in the home.
fn find_storage_directory(env: &TestEnv) -> std::path::PathBuf {
    let mut entries = walkdir::WalkDir::new(env.path("home/data")).into_iter().map(Result::unwrap);
    entries.find(|entry| entry.file_name() == "storage.json").unwrap().path().parent().unwrap().to_owned()
}

#[tokio::test]
async fn a_file_of_several_chunks_arrives_whole() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let entry = agent.open("plain").await.entry;
    let path = format!("{}/ui/long.txt", entry.split_once("/ui/").unwrap().0);
    for content in [String::new(), (0..150_000).map(|number| number.to_string()).collect()] {
        env.write_file("plugins/plain/ui/long.txt", &content);
        assert!(agent.get(&path).await.split_once("\r\n\r\n").unwrap().1 == content);
    }
}

in_both_modes!(large_requests_run_within_the_memory_limit, unread_replies_are_bounded);

async fn unread_replies_are_bounded(env: TestEnv) {
    const REQUEST_COUNT: u64 = 32;
    let agent = Agent::start(&env).await;
    let path = write_probe(&env, "large", json!({}));
    let backend = "export default { publish() {}, fail() {}, quit() {}, mirror: () => 'x'.repeat(4e6) };";
    env.write_file("plugins/large/backend.mjs", backend);
    agent.engine.load(path, Trust::Declared).await.unwrap();
    let mut frame = agent.mount("large").await;
    // One write, so that the server reads every request before it is blocked by the first reply.
    let request =
        json!({"id": 1, "request": frame.create_request("rpc.invoke", json!({"method": "mirror"}))});
    for _ in 0..REQUEST_COUNT {
        frame.socket.feed(Message::text(request.to_string())).await.unwrap();
    }
    frame.socket.flush().await.unwrap();
    wait_until(async || agent.engine.plugin("large").unwrap().stats.calls >= REQUEST_COUNT).await;

    let mut errors = Vec::new();
    for _ in 0..REQUEST_COUNT {
        errors.extend(frame.receive_reply().await.err());
    }
    assert!((1..=16).contains(&errors.len()), "{errors:?}");
    assert!(errors.iter().all(|error| error.contains("replies are unread")), "{errors:?}");
}

async fn large_requests_run_within_the_memory_limit(env: TestEnv) {
    let agent = Agent::start(&env).await;
    let path = write_probe(&env, "counting", json!({}));
    env.write_file(
        "plugins/counting/backend.mjs",
        "let runningCount = 0;
         export default { publish() {}, fail() {}, quit() {}, async mirror() {
           runningCount++;
           await new Promise((resolve) => setTimeout(resolve, 200));
           return runningCount--;
         } };",
    );
    agent.engine.load(path, Trust::Declared).await.unwrap();
    let mut frame = agent.mount("counting").await;
    // Once parsed, each request exceeds the memory limit for one socket.
    let request = frame
        .create_request("rpc.invoke", json!({"method": "mirror", "params": vec![[0]; 50_000]}))
        .to_string();
    for _ in 0..3 {
        frame.send(&request).await;
    }
    for _ in 0..3 {
        assert_eq!(frame.receive_reply().await, Ok(json!({"result": 1})));
    }
}

#[tokio::test]
async fn operations_outside_the_frame_need_their_permission() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let (mut plain, mut granted) = (agent.mount("plain").await, agent.mount("granted").await);
    for (method, params, permission, result) in [
        ("notification.show", json!({"message": "hi"}), "ui.notifications", "shown"),
        ("clipboard.write", json!({"text": "hi"}), "ui.clipboard-write", "written"),
        ("external.open", json!({"url": format!("http://{}", agent.host)}), "ui.external-links", "opened"),
    ] {
        assert_refused(plain.call_method(method, params.clone()).await, permission);
        assert_eq!(granted.call_method(method, params).await, Ok(json!({result: true})));
        assert_refused(granted.call_method(method, Value::Null).await, "must be a string");
    }
    for url in ["javascript:void 0", "data:,a", "/relative", &format!("http://name@{}", agent.host)] {
        assert_refused(granted.call_method("external.open", json!({"url": url})).await, "http or https");
    }
    let title = plain.call_method("window.setTitle", json!({"title": format!(" {}", "я".repeat(101))})).await;
    assert_eq!(title, Ok(json!({"title": "я".repeat(100)})));
    assert_refused(plain.call_method("window.setTitle", json!({"title": " "})).await, "blank");
}

#[tokio::test]
async fn bridge_module_confines_a_view_in_any_page() {
    let env = TestEnv::new(Mode::Thread);
    let (agent, outside) = (Agent::start(&env).await, Server::start().await);
    let sessions = [agent.open("plain").await, agent.open("granted").await];
    let url = format!("http://{}/", agent.host);
    run_browser_script("embedded.mjs", json!({"url": url, "sessions": sessions, "outside": outside.url()}))
        .await;
    assert_eq!(outside.connections.load(SeqCst), 0);
}

#[tokio::test]
async fn a_view_opens_no_connection_of_its_own() {
    let env = TestEnv::new(Mode::Thread);
    let agent = Agent::start(&env).await;
    let sessions = futures_util::future::join_all((0..8).map(|_| agent.open("plain"))).await;
    run_browser_script(
        "connections.mjs",
        json!({"url": format!("http://{}/", agent.host), "sessions": sessions}),
    )
    .await;
}
