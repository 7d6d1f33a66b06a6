//! The stdio transport: a server's process tree, and the messages on its standard streams.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use isoplug_ops::ProcessTree;
use isoplug_ops::grants::Invocation;
use rmcp::model::ServerJsonRpcMessage;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::state::{self, ConnectionState, Duplex};
use super::{get_close_timeout, run_session};
use crate::types::secrets::Tail;
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::graceful_stop::{MAX_EXIT_TIMEOUT, MAX_FAULT_EXIT_TIMEOUT, stop_gracefully};
use crate::util::lines::read_lines;

/// A longer line of a server's log is split into several.
const MAX_LOG_LINE_BYTES: usize = 16 << 10;

/// Spawns `command` if the plugin's policy allows it. Its environment is the plugin's, overridden by `env`.
pub fn spawn_server(
    state: &ConnectionState,
    command: &str,
    args: &[String],
    cwd: Option<&Path>,
    env: &BTreeMap<String, String>,
) -> Result<ProcessTree> {
    let policy = state.host.resolve_policy()?;
    let invocation = Invocation {
        program: command.into(),
        args: args.into(),
        cwd: cwd.map(Into::into).unwrap_or_default(),
        env: policy.environment.variables().clone().into_iter().chain(env.clone()).collect(),
        ..Invocation::default()
    };
    let program = policy.check_program(invocation).map_err(|denial| state.host.report_denial(denial))?;
    ProcessTree::spawn(program, [(); 3].map(|()| Stdio::piped())).map_err(|error| {
        error!(Unavailable, "cannot start {command}: {error}; install it, or correct the command or its cwd")
    })
}

/// Runs a session with the process, terminates its `tree`, and returns why the session ended.
pub async fn run_server(state: &Arc<ConnectionState>, mut tree: ProcessTree) -> Error {
    let pipes = tree.stdin.take().zip(tree.stdout.take()).zip(tree.stderr.take());
    let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
    // Tasks own the pipes, as stdin must close and stdout must stay open whatever rmcp still holds.
    let (outgoing, unwritten_lines) = mpsc::channel(1);
    let (message_sender, incoming) = mpsc::channel(1);
    let session_closed = CancellationToken::new();
    let mut pipe_tasks = JoinSet::new();
    pipe_tasks.spawn(write_messages(state.clone(), stdin, unwritten_lines, session_closed.clone()));
    pipe_tasks.spawn(read_messages(state.clone(), stdout, message_sender, session_closed.clone()));
    pipe_tasks.spawn(log_stderr(state.clone(), stderr));

    // Wait for the exit too, as stdout stays open if a child of the server has inherited it.
    let exited = async {
        let _ = tree.wait().await;
        sleep(get_close_timeout(state)).await;
        state.close_with_error(state::create_closed_error());
        std::future::pending().await
    };
    let error = tokio::select! {
        error = run_session(state, ready(Ok(create_transport(incoming, outgoing)))) => error,
        never = exited => never,
    };
    session_closed.cancel();
    let cleanup = state.limits().cleanup;
    let exit_timeout = cleanup.min(if error.kind() == ErrorKind::Aborted {
        MAX_EXIT_TIMEOUT
    } else {
        MAX_FAULT_EXIT_TIMEOUT
    });
    let drain_output = async { while pipe_tasks.join_next().await.is_some() {} };
    match stop_gracefully(&mut tree, exit_timeout, cleanup, drain_output).await {
        Some(status) if error.kind() == ErrorKind::Unavailable => {
            error!(Unavailable, "{error}, and ended with {status}")
        }
        _ => error,
    }
}

/// Logs `stderr` through the streaming redactor, as a secret may span lines or the chunks of a long line.
async fn log_stderr(state: Arc<ConnectionState>, stderr: ChildStderr) {
    let mut lines = pin!(read_lines(stderr, MAX_LOG_LINE_BYTES));
    let mut tail = Tail::default();
    let log_lines = |text: &str| text.lines().for_each(|line| state.log_output(line));
    while let Some(line) = lines.next().await {
        let chunk = String::from_utf8_lossy(&line).into_owned();
        log_lines(&state.host.secrets().redact_chunk(&mut tail, chunk));
    }
    log_lines(&state.host.secrets().flush_tail(&mut tail));
}

/// Closes `stdin` once the session is closed and its last lines are written, which asks the server to exit.
async fn write_messages(
    state: Arc<ConnectionState>,
    mut stdin: ChildStdin,
    mut lines: mpsc::Receiver<Vec<u8>>,
    session_closed: CancellationToken,
) {
    loop {
        let line = tokio::select! {
            biased;
            Some(line) = lines.recv() => line,
            () = session_closed.cancelled() => return,
        };
        if stdin.write_all(&line).await.is_err() {
            return state.close_with_error(state::create_closed_error());
        }
    }
}

/// Reads `stdout` to its end. Output after `session_closed` is discarded.
async fn read_messages(
    state: Arc<ConnectionState>,
    mut stdout: ChildStdout,
    messages: mpsc::Sender<ServerJsonRpcMessage>,
    session_closed: CancellationToken,
) {
    let forward_messages = async {
        let mut lines = pin!(read_lines(&mut stdout, state.max_message_bytes() + 1));
        while let Some(line) = lines.next().await {
            if line.len() > state.max_message_bytes() {
                state.close_for_oversized_message();
                return;
            }
            if let Some(message) = state.parse_message(&line) {
                let _ = messages.send(message).await;
            }
        }
    };
    session_closed.run_until_cancelled(forward_messages).await;
    drop(messages);
    let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
}

fn create_transport(
    mut incoming: mpsc::Receiver<ServerJsonRpcMessage>,
    outgoing: mpsc::Sender<Vec<u8>>,
) -> Duplex {
    let send_line = move |mut line: Vec<u8>| {
        line.push(b'\n');
        let outgoing = outgoing.clone();
        async move { outgoing.send(line).await.map_err(|_| state::create_closed_error()) }.boxed()
    };
    let incoming = stream::poll_fn(move |context| incoming.poll_recv(context));
    Duplex { incoming: incoming.boxed(), outgoing: Box::new(send_line) }
}
