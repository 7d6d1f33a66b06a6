//! Chrome DevTools Protocol sessions with `isoplug dev --inspect`.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use url::Url;

use super::dev::DevProcess;
use crate::support::{Mode, TestEnv, in_both_modes, run_and_capture, with_timeout};

in_both_modes!(
    breakpoint_suspends_the_timeout,
    plugin_resumes_when_its_debugger_disconnects,
    setup_can_be_debugged_and_a_loop_paused,
);

/// Sets every timeout, so it must be long enough for activation on a loaded machine.
const TIMEOUT: &str = "--timeout=4";
/// Longer than `TIMEOUT`. A sleep of this duration is a test's input: a user who leaves the debugger paused.
const PAUSE_DURATION: Duration = Duration::from_secs(5);

const PLUGIN: &str = "const tool = (name, execute) => ({ name, description: name, parameters: { type: 'object' }, execute });
export default { id: 'demo', setup(ctx) {
  ctx.tools.register(tool('add', async ({ a, b }) => {
    let sum = a + b;
    console.log('the sum is', sum);
    await new Promise((resolve) => setTimeout(resolve, 1));
    return `${sum}`;
  }));
  ctx.tools.register(tool('loop', () => { debugger; for (;;); }));
  ctx.tools.register(tool('halt', () => { debugger; return 'went on'; }));
  ctx.tools.register(tool('spin', () => { console.log('spinning'); while (!globalThis.freed); return 'freed'; }));
} };";

struct Debugger {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    unread: Vec<Value>,
    last_id: u32,
}

impl Debugger {
    async fn attach(url: &Value) -> Self {
        let (socket, _) = connect_async(url.as_str().unwrap()).await.unwrap();
        let mut debugger = Self { socket, unread: Vec::new(), last_id: 0 };
        debugger.send_request("Runtime.enable", json!({})).await;
        debugger.send_request("Debugger.enable", json!({})).await;
        debugger
    }

    /// Returns the first message that matches `predicate`, or `None` once the socket is closed.
    async fn wait_for_message(&mut self, predicate: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            if let Some(index) = self.unread.iter().position(&predicate) {
                return Some(self.unread.remove(index));
            }
            let Message::Text(text) = with_timeout(self.socket.next()).await?.ok()? else {
                return None;
            };
            self.unread.push(text.parse().unwrap());
        }
    }

    async fn wait_for_event(&mut self, method: &str) -> Value {
        self.wait_for_message(|message| message["method"] == method).await.unwrap()["params"].take()
    }

    async fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.socket
            .send(Message::text(json!({"id": id, "method": method, "params": params}).to_string()))
            .await
            .unwrap();
        let mut reply = self.wait_for_message(|message| message["id"] == id).await.unwrap();
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    async fn evaluate(&mut self, paused: &Value, expression: &str) -> Value {
        let params = json!({"callFrameId": paused["callFrames"][0]["callFrameId"], "expression": expression});
        self.send_request("Debugger.evaluateOnCallFrame", params).await["result"]["value"].take()
    }
}

async fn start_dev(env: &TestEnv, flags: &[&str]) -> (DevProcess, Value, PathBuf) {
    let file = env.write_file("demo/index.mjs", PLUGIN);
    let mut dev = DevProcess::start(env, &env.path("demo"), flags);
    let url = dev.wait_for_event("inspector").await["url"].take();
    (dev, url, file)
}

async fn breakpoint_suspends_the_timeout(env: TestEnv) {
    let (mut dev, url, file) = start_dev(&env, &["--inspect=0", TIMEOUT]).await;
    dev.wait_for_event("loaded").await;
    let mut debugger = Debugger::attach(&url).await;
    let location = json!({"url": Url::from_file_path(file).unwrap().as_str(), "lineNumber": 4});
    let breakpoint =
        debugger.send_request("Debugger.setBreakpointByUrl", location).await["breakpointId"].take();

    dev.send(json!({"id": 1, "tool": "add", "input": {"a": 2, "b": 3}})).await;
    let paused = debugger.wait_for_event("Debugger.paused").await;
    assert_eq!(paused["hitBreakpoints"], json!([breakpoint]));
    dev.send(json!({"id": 2, "tool": "add", "input": {"a": 1, "b": 1}})).await;
    tokio::time::sleep(PAUSE_DURATION).await;
    assert_eq!(debugger.evaluate(&paused, "`${sum *= 10} é 天`").await, "50 é 天");
    debugger.send_request("Debugger.removeBreakpoint", json!({"breakpointId": breakpoint})).await;
    debugger.send_request("Debugger.resume", json!({})).await;
    assert_eq!(
        dev.wait_for_message(|line| line["id"] == 1).await,
        json!({"id": 1, "status": "ok", "text": "50"})
    );
    assert_eq!(dev.wait_for_message(|line| line["id"] == 2).await["text"], "2");
    assert_eq!(debugger.wait_for_event("Runtime.consoleAPICalled").await["args"][1]["value"], 50);

    let awaited = json!({"expression": "Promise.resolve(6).then((n) => n * 7)", "awaitPromise": true});
    assert_eq!(debugger.send_request("Runtime.evaluate", awaited).await["result"]["value"], 42);

    // The timeout applies again after the debugger resumes.
    dev.send(json!({"id": 3, "tool": "loop"})).await;
    debugger.wait_for_event("Debugger.paused").await;
    debugger.send_request("Debugger.resume", json!({})).await;
    assert_eq!(dev.wait_for_message(|line| line["id"] == 3).await["error"]["code"], "timeout");
    assert_eq!(debugger.wait_for_message(|_| false).await, None);
    assert_eq!(dev.wait_for_event("inspector").await["url"], url);
}

async fn plugin_resumes_when_its_debugger_disconnects(env: TestEnv) {
    let (mut dev, url, _) = start_dev(&env, &["--inspect=0"]).await;
    dev.wait_for_event("loaded").await;
    let pause = async |dev: &mut DevProcess| {
        let mut debugger = Debugger::attach(&url).await;
        dev.send(json!({"id": 1, "tool": "halt"})).await;
        debugger.wait_for_event("Debugger.paused").await;
        debugger
    };
    drop(pause(&mut dev).await);
    assert_eq!(dev.wait_for_message(|line| line["id"] == 1).await["text"], "went on");

    let mut debugger = pause(&mut dev).await;
    std::fs::rename(env.write_file("demo/.saved", PLUGIN), env.path("demo/index.mjs")).unwrap();
    assert_eq!(dev.wait_for_message(|line| line["id"] == 1).await["text"], "went on");
    assert_eq!(dev.wait_for_event("reloaded").await["error"], Value::Null);
    assert_eq!(debugger.wait_for_message(|_| false).await, None);

    let _paused = pause(&mut dev).await;
    #[cfg(unix)]
    assert_eq!(dev.interrupt().await, Some(0));
}

async fn setup_can_be_debugged_and_a_loop_paused(env: TestEnv) {
    let (mut dev, url, _) = start_dev(&env, &["--inspect-wait=0", TIMEOUT]).await;
    tokio::time::sleep(PAUSE_DURATION).await;
    let mut debugger = Debugger::attach(&url).await;
    debugger
        .send_request("Debugger.setBreakpointByUrl", json!({"urlRegex": "demo/index", "lineNumber": 2}))
        .await;
    debugger.send_request("Runtime.runIfWaitingForDebugger", json!({})).await;
    let paused = debugger.wait_for_event("Debugger.paused").await;
    assert_eq!(debugger.evaluate(&paused, "ctx.pluginId").await, "demo");
    debugger.send_request("Debugger.resume", json!({})).await;
    assert_eq!(dev.wait_for_event("loaded").await["state"], "active");

    dev.send(json!({"id": 1, "tool": "spin"})).await;
    debugger.wait_for_event("Runtime.consoleAPICalled").await;
    debugger.send_request("Debugger.pause", json!({})).await;
    let paused = debugger.wait_for_event("Debugger.paused").await;
    debugger.evaluate(&paused, "globalThis.freed = true").await;
    debugger.send_request("Debugger.resume", json!({})).await;
    assert_eq!(dev.wait_for_message(|line| line["id"] == 1).await["text"], "freed");
}

#[cfg(feature = "typescript")]
#[tokio::test]
async fn typescript_has_its_source_map_and_commonjs_its_url() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let env = TestEnv::new(Mode::Thread);
    let source = "import './old.cjs'; const id: string = 'demo'; export default { id, setup() {} };";
    env.write_file("demo/index.ts", source);
    let commonjs_url = Url::from_file_path(env.write_file("demo/old.cjs", "exports.a = 1;")).unwrap();
    let mut dev = DevProcess::start(&env, &env.path("demo"), &["--inspect=0"]);
    dev.wait_for_event("loaded").await;
    let mut debugger = Debugger::attach(&dev.wait_for_event("inspector").await["url"]).await;

    debugger.wait_for_message(|message| message["params"]["url"] == commonjs_url.as_str()).await.unwrap();
    let script = debugger
        .wait_for_message(|message| message["params"]["url"].to_string().contains("index.ts"))
        .await
        .unwrap();
    let (_, map) = script["params"]["sourceMapURL"].as_str().unwrap().split_once("base64,").unwrap();
    let map: Value = serde_json::from_slice(&BASE64_STANDARD.decode(map).unwrap()).unwrap();
    assert_eq!(map["sourcesContent"], json!([source]));
}

#[tokio::test]
async fn only_a_local_debugger_can_connect() {
    let env = TestEnv::new(Mode::Thread);
    let (_dev, url, _) = start_dev(&env, &["--inspect=0"]).await;
    let socket = Url::parse(url.as_str().unwrap()).unwrap();
    assert_eq!(socket.host_str(), Some("127.0.0.1"));
    let get = async |path: &str, headers: &str| {
        let mut connection = TcpStream::connect(socket.authority()).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n");
        connection.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).await.unwrap();
        response
    };
    let targets = get("/json/list", "Host: localhost:1").await;
    let targets: Value = targets.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
    assert_eq!((&targets[0]["webSocketDebuggerUrl"], &targets[0]["title"]), (&url, &json!("demo")));
    for headers in
        ["Host: page.test", "Host: localhost.page.test", "Host: localhost\r\nOrigin: http://localhost:8000"]
    {
        for path in ["/json/list", socket.path()] {
            assert!(get(path, headers).await.starts_with("HTTP/1.1 403"), "{path} {headers}");
        }
    }
    assert!(connect_async(socket.join("guessed").unwrap().as_str()).await.is_err());

    let (code, _, errors) = run_and_capture(env.create_command("dev").arg("--inspect=0.0.0.0:0"), "");
    assert!(code == 2 && errors.contains("127.0.0.1 alone"), "{errors}");
    let (code, _, errors) =
        run_and_capture(env.create_command("dev").arg(format!("--inspect={}", socket.port().unwrap())), "");
    assert!(code == 1 && errors.contains("name another"), "{errors}");
}
