//! Views: the router on its own, and the bridge and the page in Chromium.

mod editing;
mod page;
mod router;
mod stalls;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::support::{TestEnv, install_npm_packages, with_timeout};

fn to_repository_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Writes a plugin whose view `main` only exposes the bridge, as the global `host`. The fields of `changes`
/// override those of its manifest.
fn write_probe(env: &TestEnv, directory: &str, changes: Value) -> PathBuf {
    let mut manifest = json!({
        "manifestVersion": 1, "id": directory, "name": directory, "version": "1.0.0", "echo": {"api": "^1"},
        "runtime": {"module": "backend.mjs"},
        "contributes": {
            "views": [
                {"id": "main", "kind": "page", "title": "Main", "entry": "ui/моя страница#1.html"},
                {"id": "side", "kind": "floating", "title": "Side", "entry": "ui/моя страница#1.html"},
                {"id": "misplaced", "kind": "page", "title": "Misplaced", "entry": "top.html"},
            ],
            "rpc": [{"method": "mirror"}, {"method": "publish"}, {"method": "fail"}, {"method": "quit"}],
            "settings": [
                {"key": "colour", "type": "string", "scope": "global", "label": "Colour", "default": "red"},
                {"key": "loud", "type": "boolean", "scope": "workspace", "label": "Loud"},
                {"key": "api-key", "type": "secret", "scope": "global", "label": "API key"},
            ],
        },
    });
    manifest.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let write = |name: &str, text: &str| env.write_file(&format!("plugins/{directory}/{name}"), text);
    let client = std::fs::read_to_string(to_repository_path("examples/plugins/task-board/ui/host.js"));
    write("ui/host.js", &client.unwrap());
    write("ui/app.js", "import * as host from './host.js'; globalThis.host = host;");
    write("ui/моя страница#1.html", "<script type=module src=app.js></script><input>");
    write("top.html", "");
    write(
        "backend.mjs",
        "export default {
           mirror: ({ params, config }) => ({ params, config, keyLength: config['api-key']?.length }),
           publish: ({ params }, { emit }) => emit(params.session, 'update', params.data),
           fail({ params }) { console.warn(params); throw new Error(params); },
           quit: () => process.exit(3),
           hidden: () => 'not declared',
         };",
    );
    write("echo-plugin.json", &manifest.to_string()).parent().unwrap().to_owned()
}

fn create_ui_permissions() -> Value {
    let names = ["ui.notifications", "ui.clipboard-write", "ui.external-links"];
    json!({"permissions": names.map(|name| json!({"name": name, "reason": "To test it."}))})
}

/// Starts `command`, which is an `isoplug ui`, and returns the process and the address that it printed.
async fn start_ui(mut command: std::process::Command) -> (Child, String) {
    command.args(["--json", "--log=off"]).stdout(Stdio::piped());
    let mut child = Command::from(command).kill_on_drop(true).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (child, serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().to_owned())
}

type PageSocket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// Opens the socket of the local page at `url`.
async fn connect_to_page(url: &str) -> PageSocket {
    connect_async(url.replacen("http", "ws", 1).replace("#token=", "live/")).await.unwrap().0
}

/// Returns the reply to `request`, with its `result` or its `error`.
async fn send_request(socket: &mut PageSocket, request: &Value) -> Value {
    socket.send(Message::text(json!({"id": 1, "request": request}).to_string())).await.unwrap();
    loop {
        let message: Value =
            serde_json::from_slice(&with_timeout(socket.next()).await.unwrap().unwrap().into_data()).unwrap();
        if message["id"] == 1 {
            return message;
        }
    }
}

/// Runs `script`, a Chromium test in this directory, and passes it `parameters` as JSON.
async fn run_browser_script(script: &str, parameters: Value) {
    install_npm_packages();
    let mut node = Command::new("node");
    node.arg(to_repository_path("tests/integration/views").join(script)).arg(parameters.to_string());
    let output = node.kill_on_drop(true).output().await.expect("the tests need node");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}
