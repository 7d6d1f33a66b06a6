//! The JSON-RPC session with one backend process, from the handshake to its exit. Its output is untrusted.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use isoplug_ops::ProcessTree;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinHandle;
use tokio::task::coop::consume_budget;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use super::exchange::{Exchange, PendingRequest, Purpose};
use super::wire::{self, Incoming, MAX_LINE_BYTES, PROTOCOL};
use super::{MessageReceiver, create_reply};
use crate::protocol::host::Host;
use crate::protocol::messages::{
    BuiltinCallback, CallId, CallTarget, FromPlugin, Reply, Request, ToPlugin, WireError,
};
use crate::protocol::stderr;
use crate::util::error::ErrorKind;
use crate::util::executor::{timeout, wait_for_deadline};
use crate::util::graceful_stop::{MAX_FAULT_EXIT_TIMEOUT, stop_gracefully};
use crate::util::limits::Limits;
use crate::util::log::Level;
use crate::util::text::replace_lone_surrogates;
use crate::util::time::Timestamp;

/// How long to wait for stdout to close after the process exits, or for the exit after stdout closes.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Session {
    tree: ProcessTree,
    /// `None` after a write fails, or after the backend responds to `echo.shutdown`.
    stdin: Option<ChildStdin>,
    stdin_closed_at: Option<Timestamp>,
    stdout: FramedRead<ChildStdout, LinesCodec>,
    stderr: JoinHandle<()>,
    host: Arc<dyn Host>,
    limits: Limits,
    exchange: Exchange,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Handshaking(Timestamp),
    Serving,
    /// The call gets its reply when the process exits.
    ShuttingDown(CallId),
}

impl Session {
    /// Sends `echo.initialize`. The response completes `call`.
    pub fn open(
        mut tree: ProcessTree,
        host: Arc<dyn Host>,
        limits: Limits,
        call: CallId,
        deadline: Timestamp,
        plugin: &Value,
    ) -> Self {
        let (Some(stdout), Some(stderr_pipe)) = (tree.stdout.take(), tree.stderr.take()) else {
            unreachable!("both are piped")
        };
        let mut session = Self {
            stdin: tree.stdin.take(),
            stdin_closed_at: None,
            stdout: FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_LINE_BYTES)),
            stderr: tokio::spawn(stderr::forward_to_log(stderr_pipe, Level::Info, host.clone())),
            tree,
            host,
            limits,
            exchange: Exchange::new(),
            phase: Phase::Handshaking(deadline),
        };
        let params = json!({
            "protocol": PROTOCOL,
            "echo": {"api": 1, "version": "0.1.0"},
            "plugin": plugin,
            "capabilities": ["tool.invoke", "ui.invoke", "ui.events", "cancellation"],
        });
        session.send_request(call, Purpose::Handshake, "echo.initialize", &params.to_string(), deadline);
        session
    }

    /// Handles messages until the process exits or must be terminated, and reports the outcome to the host.
    pub async fn run(&mut self, receiver: &mut MessageReceiver) {
        let error = match (self.serve(receiver).await, self.phase) {
            (Err(error), _) => error,
            (Ok(()), Phase::ShuttingDown(call)) => {
                let _ = self.tree.wait().await;
                return self.host.receive(create_reply(call, Value::Null));
            }
            (Ok(()), _) => match timeout(EXIT_TIMEOUT, self.tree.wait()).await {
                Ok(Ok(status)) => {
                    WireError::new(ErrorKind::Crashed, format!("the plugin's backend ended ({status})"))
                }
                _ => WireError::new(ErrorKind::Crashed, "the plugin's backend closed stdout"),
            },
        };
        // The handshake is never retried on the next instance, even if the backend did not read it.
        let last_started =
            if matches!(self.phase, Phase::Serving) { self.exchange.last_started } else { CallId::MAX };
        self.host.receive(FromPlugin::Crashed { error, last_started });
    }

    /// Lets the backend save its state, terminates its process tree, and forwards the rest of its stderr.
    pub async fn close(mut self) {
        // In an orderly stop, `echo.shutdown` has had the whole clean-up time by now.
        let exit_deadline = self.close_stdin() + self.limits.cleanup.min(MAX_FAULT_EXIT_TIMEOUT);
        let drain_output = async {
            let _ = tokio::io::copy(self.stdout.get_mut(), &mut tokio::io::sink()).await;
            let _ = (&mut self.stderr).await;
        };
        stop_gracefully(&mut self.tree, exit_deadline.remaining(), self.limits.cleanup, drain_output).await;
        self.stderr.abort();
    }

    /// Returns the time at which stdin was first closed.
    fn close_stdin(&mut self) -> Timestamp {
        self.stdin = None;
        *self.stdin_closed_at.get_or_insert_with(Timestamp::now)
    }

    /// Returns `Ok` when stdout closes, or `EXIT_TIMEOUT` after the process exits.
    async fn serve(&mut self, receiver: &mut MessageReceiver) -> Result<(), WireError> {
        // Set when the process exits. Its output is read until this deadline.
        let mut drain_deadline = None;
        loop {
            // One read can hold thousands of lines, and other plugins share this thread.
            consume_budget().await;
            let (deadline, timeout_message) = match self.phase {
                Phase::Handshaking(deadline) => {
                    (Some(deadline), "the plugin's backend did not answer echo.initialize in time")
                }
                _ => (
                    self.exchange.get_stall_deadline(self.limits.background),
                    "the plugin's backend has stopped reading stdin",
                ),
            };
            tokio::select! {
                line = self.stdout.next() => match line {
                    Some(line) => self.handle_line(&line.map_err(convert_read_error)?)?,
                    None => return Ok(()),
                },
                Some(message) = receiver.recv() => self.handle_message(message),
                written = write_to_stdin(&mut self.stdin, self.exchange.unwritten_bytes()) => match written {
                    Ok(bytes) => self.exchange.record_written_bytes(bytes),
                    Err(_) => _ = self.close_stdin(),
                },
                _ = self.tree.wait(), if drain_deadline.is_none() => {
                    // Its descendants could hold stdout open.
                    self.tree.terminate();
                    drain_deadline = Some(Timestamp::after(EXIT_TIMEOUT));
                }
                () = wait_for_optional_deadline(drain_deadline) => return Ok(()),
                () = wait_for_optional_deadline(deadline) => return Err(WireError::new(ErrorKind::Timeout, timeout_message)),
            }
        }
    }

    fn handle_message(&mut self, message: ToPlugin) {
        let (call, deadline, request) = match message {
            ToPlugin::Call { id, deadline, request, .. } => (id, deadline, request),
            ToPlugin::Cancel(call) => return self.exchange.cancel_call(call),
            _ => return,
        };
        let Request { target, input, argument, reply_limit } = &request;
        match *target {
            CallTarget::Builtin(BuiltinCallback::SettingsChanged) => {
                self.exchange.enqueue_notification("echo.configChanged", &input.json);
                self.host.receive(create_reply(call, Value::Null));
            }
            CallTarget::Builtin(BuiltinCallback::CleanUp) => {
                self.phase = Phase::ShuttingDown(call);
                self.send_request(call, Purpose::Shutdown, "echo.shutdown", "{}", deadline);
            }
            _ => self.send_request(
                call,
                Purpose::Method { reply_limit: *reply_limit },
                argument.as_str(),
                &input.json,
                deadline,
            ),
        }
    }

    fn send_request(
        &mut self,
        call: CallId,
        purpose: Purpose,
        method: &str,
        params: &str,
        deadline: Timestamp,
    ) {
        if let Err(error) =
            self.exchange.enqueue_request(PendingRequest { call, purpose }, method, params, deadline)
        {
            self.host.receive(FromPlugin::Reply(call, Err(error)));
        }
    }

    fn handle_line(&mut self, line: &str) -> Result<(), WireError> {
        let line = replace_lone_surrogates(line);
        let (id, outcome) = match wire::parse_line(&line).map_err(create_protocol_error)? {
            Incoming::Response(id, outcome) => (id, outcome),
            Incoming::UiEvent(json) => {
                self.host.receive(FromPlugin::UiEvent(json.to_owned()));
                return Ok(());
            }
            Incoming::Ignored => return Ok(()),
        };
        let Some(PendingRequest { call, purpose }) = self.exchange.take_request(id) else { return Ok(()) };
        match purpose {
            Purpose::Handshake => {
                let result = outcome
                    .map_err(|reason| create_protocol_error(format!("echo.initialize failed: {reason}")))?;
                #[derive(Deserialize)]
                struct HandshakeResult {
                    protocol: String,
                }
                // Serde would also deserialize the struct from an array.
                let handshake =
                    serde_json::from_str::<HandshakeResult>(result).ok().filter(|_| result.starts_with('{'));
                if handshake.is_none_or(|handshake| handshake.protocol != PROTOCOL) {
                    return Err(create_protocol_error(format!(
                        "echo.initialize must return \"protocol\": \"{PROTOCOL}\""
                    )));
                }
                self.phase = Phase::Serving;
                self.host.receive(create_reply(call, Value::Null));
            }
            Purpose::Method { reply_limit } => {
                self.host.receive(FromPlugin::Reply(call, convert_response(outcome, reply_limit)))
            }
            Purpose::Shutdown => _ = self.close_stdin(),
        }
        Ok(())
    }
}

fn convert_response(outcome: Result<&str, String>, limit: usize) -> Result<Reply, WireError> {
    match outcome {
        Ok(json) if json.len() <= limit => Ok(Reply { json: Some(json.to_owned()), ..Reply::default() }),
        Ok(_) => Err(WireError::result_too_large(limit)),
        Err(message) => Err(WireError::new(ErrorKind::Threw, message)),
    }
}

async fn write_to_stdin(stdin: &mut Option<ChildStdin>, bytes: &[u8]) -> io::Result<usize> {
    match stdin {
        Some(pipe) if !bytes.is_empty() => pipe.write(bytes).await,
        _ => std::future::pending().await,
    }
}

async fn wait_for_optional_deadline(deadline: Option<Timestamp>) {
    match deadline {
        Some(deadline) => wait_for_deadline(deadline).await,
        None => std::future::pending().await,
    }
}

fn convert_read_error(error: LinesCodecError) -> WireError {
    create_protocol_error(match error {
        LinesCodecError::MaxLineLengthExceeded => {
            format!("a line is longer than the limit of {MAX_LINE_BYTES} bytes")
        }
        LinesCodecError::Io(error) => format!("stdout cannot be read as UTF-8: {error}"),
    })
}

fn create_protocol_error(reason: String) -> WireError {
    WireError::new(ErrorKind::Crashed, format!("the plugin's backend broke the protocol: {reason}"))
}
