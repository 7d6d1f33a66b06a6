//! MCP in both directions, against the reference implementations and against faulty servers.

mod faults;
mod floods;
mod reference;
mod remote;
mod reserved_keys;
mod serve;
// It reads /proc to see which processes run.
#[cfg(target_os = "linux")]
mod stdio;
#[cfg(target_os = "linux")]
mod stopping;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use isoplug::{Engine, Error, EventKind, Events, Grants, Scope, Trust};
use serde_json::{Value, json};

use crate::support::{Mode, TestEnv, install_npm_packages, locate_fixture, wait_for_event};

fn create_env() -> TestEnv {
    TestEnv::new(Mode::Thread)
}

/// Returns the path of the script of the reference server `name`.
fn locate_reference_server(name: &str) -> PathBuf {
    install_npm_packages();
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("node_modules/@modelcontextprotocol/{name}/dist/index.js"))
}

/// The definition of `fixtures/mcp/faulty.mjs`, as a stdio server named `u`.
fn define_faulty_server(fault: &str) -> Value {
    json!({"name": "u", "transport": "stdio", "command": "node", "args": [locate_fixture("mcp/faulty.mjs"), fault]})
}

fn create_node_trust() -> Trust {
    Trust::DeclaredAnd(Grants::none().exec("node"))
}

/// Writes a plugin `p` whose manifest defines `server`.
fn write_server_plugin(env: &TestEnv, server: &Value) -> PathBuf {
    env.write_file("p/index.mjs", "export default { id: 'p', setup() {} };");
    let manifest = json!({"id": "p", "entry": "./index.mjs", "contributions": {"mcpServers": [server]}});
    env.write_file("p/opendesk.plugin.json", manifest.to_string());
    env.path("p")
}

async fn start_engine(env: &TestEnv, server: &Value) -> Engine {
    let engine = env.build_engine();
    engine.load(write_server_plugin(env, server), create_node_trust()).await.unwrap();
    engine
}

async fn list_tool_names(scope: &Scope) -> Vec<String> {
    scope.tools_for_model().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

async fn call_for_text(scope: &Scope, tool: &str) -> String {
    scope.call_tool(tool, json!({})).await.unwrap().text
}

/// Waits for a `Failure` event whose message contains `text`.
async fn wait_for_diagnostic(events: &mut Events, text: &str) -> Error {
    wait_for_event(events, |event| match event.kind {
        EventKind::Failure(failure) if failure.message().contains(text) => Some(failure),
        other => {
            // The test harness shows this output if the test fails.
            println!("skipped while waiting for {text:?}: {other:?}");
            None
        }
    })
    .await
}

/// A server process on a loopback port. Dropping this kills the process.
struct ServerProcess {
    process: Child,
    /// The first line of its stdout.
    line: String,
}

impl ServerProcess {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { process, line }
    }

    /// Returns the URL of `path`, if the server's first line is its port.
    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.line)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
