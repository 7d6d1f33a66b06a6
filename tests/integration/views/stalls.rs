//! A stalled client does not prevent a server from shutting down.

use std::time::Duration;

use futures_util::StreamExt;
use isoplug::views::Page;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connect_to_page;
use crate::support::{Mode, TestEnv};

/// Below the server's own timeout for a client, so that only the shutdown can end the connections.
const TIMEOUT: Duration = Duration::from_secs(45);

fn get_host(url: &str) -> &str {
    url.strip_prefix("http://").unwrap().split_once('/').unwrap().0
}

async fn send_bytes(host: &str, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(host).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn dropping_the_page_closes_its_connections() {
    let env = TestEnv::new(Mode::Thread);
    let engine = env.build_engine();
    let page = Page::listen(&engine, 0).await.unwrap();
    let url = page.url();
    let host = get_host(&url);
    let server = tokio::spawn(page.run());
    let mut stalled = send_bytes(host, "GET / HTTP/1.1\r\nHo").await;
    let mut socket = connect_to_page(&url).await;

    // A client without the token cannot keep its connection.
    let mut anonymous = send_bytes(host, &format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
    timeout(TIMEOUT, anonymous.read_to_end(&mut Vec::new())).await.unwrap().unwrap();

    server.abort();
    let read = timeout(TIMEOUT, stalled.read(&mut [0])).await.unwrap();
    assert!(matches!(read, Ok(0) | Err(_)));
    timeout(TIMEOUT, async { while let Some(Ok(_)) = socket.next().await {} }).await.unwrap();
}

#[cfg(unix)]
mod signals {
    use std::process::Stdio;

    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::process::{Child, Command};

    use super::*;
    use crate::support::in_both_modes;
    use crate::views::{send_request, start_ui, write_probe};

    in_both_modes!(ui_ends_on_sigterm, serve_ends_on_sigterm);

    async fn terminate(mut child: Child) {
        Command::new("sh")
            .args(["-c", &format!("kill -TERM {}", child.id().unwrap())])
            .status()
            .await
            .unwrap();
        assert!(timeout(TIMEOUT, child.wait()).await.unwrap().unwrap().success());
    }

    async fn ui_ends_on_sigterm(env: TestEnv) {
        let plugin = write_probe(&env, "notes", json!({}));
        std::fs::File::create(env.write_file("plugins/notes/ui/large.bin", ""))
            .unwrap()
            .set_len(16 << 20)
            .unwrap();
        let mut command = env.create_command("ui");
        command.arg(plugin);
        let (child, url) = start_ui(command).await;
        let host = get_host(&url);
        let _partial_headers = send_bytes(host, "GET / HTTP/1.1\r\nHo").await;
        let mut socket = connect_to_page(&url).await;
        let reply =
            send_request(&mut socket, &json!({"method": "openView", "plugin": "notes", "view": "main"}))
                .await;
        let entry = reply["result"]["entry"].as_str().unwrap();
        let base = entry.split_once("/ui/").unwrap().0;
        let mut unread =
            send_bytes(host, &format!("GET {base}/ui/large.bin HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
        unread.read_u8().await.unwrap();
        terminate(child).await;
    }

    async fn serve_ends_on_sigterm(env: TestEnv) {
        let mut command = Command::from(env.create_command("serve"));
        command.arg(env.write_plugin("large", "tool('get', () => 'x'.repeat(3e6));"));
        command
            .args(["--http=127.0.0.1:0", "--stateless", "--json"])
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let endpoint: Value = serde_json::from_str(&line).unwrap();
        let (host, path) =
            endpoint["url"].as_str().unwrap().strip_prefix("http://").unwrap().split_once('/').unwrap();
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "large-get"}})
                .to_string();
        let headers = format!(
            "POST /{path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n",
            endpoint["token"].as_str().unwrap(),
            body.len()
        );
        let _partial_headers = send_bytes(host, "GET /health HTTP/1.1\r\nHo").await;
        let _partial_body = send_bytes(host, &format!("{headers}{{")).await;
        let mut unread = send_bytes(host, &format!("{headers}{body}").repeat(4)).await;
        let mut start = [0; 4096];
        unread.read_exact(&mut start).await.unwrap();
        assert!(start.ends_with(b"xxxx"), "{}", String::from_utf8_lossy(&start));
        terminate(child).await;
    }
}
