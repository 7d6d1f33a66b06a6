//! The engine's side of process isolation. It trusts nothing that the worker sends.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Notify;

use super::outbox::Outbox;
use crate::isolate::capacity::{Cost, Permit, classify_spawn_error};
use crate::protocol::frames::{self, FromWorker, ToWorker, VERSION_BANNER};
use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::{BootstrapOptions, CallId, FromPlugin, ToPlugin, WireError};
use crate::types::isolation::Worker;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::log::Level;
use crate::util::{executor, platform};

/// A worker answers a ping from a thread that runs no plugin code, so only a frozen one is late.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the scheduling state of a late worker is read.
const STATE_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Process(Arc<Connection>);

#[derive(Default)]
struct Connection {
    process_id: Option<u32>,
    outbox: Outbox,
    stop: Notify,
    /// Notified when a call is late or cancelled, which triggers a ping.
    ping_requested: Notify,
    pong: Notify,
}

impl Runner for Process {
    fn send(&self, message: ToPlugin) {
        if matches!(message, ToPlugin::Cancel(_) | ToPlugin::CheckTimeout(_)) {
            self.0.ping_requested.notify_one();
        }
        self.0.send_frame(ToWorker::Message(message));
    }

    fn stop(&self) {
        self.0.stop.notify_one();
    }

    fn measures_calls(&self) -> bool {
        true
    }

    fn is_descheduled(&self) -> bool {
        self.0.is_descheduled()
    }
}

pub async fn start(worker: &Worker, options: BootstrapOptions, host: Arc<dyn Host>) -> Result<Process> {
    let to_start_error = |error: io::Error| {
        let message = format!("cannot start the worker {}: {error}", worker.program().display());
        Error::new(classify_spawn_error(&error), message)
    };
    let mut permit = Permit::acquire(Cost::for_worker(options.limits.memory))?;
    let mut command = tokio::process::Command::from(worker.create_command());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(to_start_error)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all are piped") };
    // V8 and Rust print fatal errors to stderr.
    tokio::spawn(crate::protocol::stderr::forward_to_log(stderr, Level::Error, host.clone()));

    let mut stdout = BufReader::new(stdout);
    let mut banner = [0; VERSION_BANNER.len()];
    // The first start of a large program can be slow, however short the plugin's own deadlines are.
    let timeout = options.limits.activation.max(PING_TIMEOUT);
    let connection = Arc::new(Connection { process_id: child.id(), ..Connection::default() });
    connection.wait_for_worker(timeout, stdout.read_exact(&mut banner)).await;
    if banner != VERSION_BANNER.as_bytes() {
        return Err(to_start_error(io::Error::other(format!(
            "the program did not answer as an {}; name that release's `isoplug` program, or call \
             `Worker::this_program()` before anything else in `main`",
            VERSION_BANNER.trim_end()
        ))));
    }

    permit.mark_started();
    let frame_limit = options.limits.memory;
    connection.send_frame(ToWorker::BootstrapOptions(Box::new(options)));
    let task_connection = connection.clone();
    tokio::spawn(async move {
        // Whatever happens to a message, the exit must be reported: the supervisor waits for it.
        let reading =
            AssertUnwindSafe(task_connection.read_frames(stdout, frame_limit, &host)).catch_unwind();
        let error = tokio::select! {
            error = reading => error.unwrap_or_else(|_| Some(WireError::new(ErrorKind::Crashed, "the engine panicked"))),
            () = write_frames(stdin, &task_connection.outbox) => None,
            () = task_connection.stop.notified() => None,
            () = task_connection.wait_until_frozen() => Some(WireError::new(ErrorKind::Timeout, "the worker process froze")),
        };
        terminate_and_report(child, permit, error, &*host).await;
    });
    Ok(Process(connection))
}

impl Connection {
    fn send_frame(&self, frame: ToWorker) {
        self.outbox.push(frame);
    }

    fn is_descheduled(&self) -> bool {
        self.process_id.is_some_and(platform::is_process_descheduled)
    }

    /// Returns `None` if `response` is not ready once the worker has been able to run for `timeout`.
    async fn wait_for_worker<T>(&self, timeout: Duration, response: impl Future<Output = T>) -> Option<T> {
        let mut response = pin!(response);
        let mut remaining = timeout;
        while !remaining.is_zero() {
            if let Ok(output) = executor::timeout(STATE_POLL_INTERVAL, &mut response).await {
                return Some(output);
            }
            remaining =
                if self.is_descheduled() { timeout } else { remaining.saturating_sub(STATE_POLL_INTERVAL) };
        }
        None
    }

    /// Forwards messages to `host` until the pipe closes. Returns an error for a protocol violation.
    async fn read_frames(
        self: &Arc<Self>,
        mut pipe: BufReader<ChildStdout>,
        limit: usize,
        host: &Arc<dyn Host>,
    ) -> Option<WireError> {
        loop {
            match frames::read_frame(&mut pipe, limit).await {
                // Only the end of the process counts as an exit.
                Ok(FromWorker::Message(FromPlugin::Exited { .. })) => return None,
                Ok(FromWorker::Message(crash @ FromPlugin::Crashed { .. })) => {
                    host.receive(crash);
                    return None;
                }
                Ok(FromWorker::Message(message)) => host.receive(message),
                Ok(FromWorker::HostRequest(request_id, request)) => {
                    let connection = self.clone();
                    let respond =
                        move |response| connection.send_frame(ToWorker::HostResponse(request_id, response));
                    host.clone().ask(request, Box::new(respond));
                }
                Ok(FromWorker::Pong) => self.pong.notify_one(),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return None,
                Err(error) => {
                    let message = format!("the worker process broke the protocol: {error}");
                    return Some(WireError::new(ErrorKind::Crashed, message));
                }
            }
        }
    }

    /// Returns once the worker fails to answer the ping that follows a late or cancelled call.
    async fn wait_until_frozen(&self) {
        loop {
            self.ping_requested.notified().await;
            self.send_frame(ToWorker::Ping);
            if self.wait_for_worker(PING_TIMEOUT, self.pong.notified()).await.is_none() {
                return;
            }
        }
    }
}

/// Does not return when the pipe breaks, so that the reader can forward the worker's remaining messages.
async fn write_frames(mut pipe: ChildStdin, outbox: &Outbox) {
    loop {
        let encoded: io::Result<Vec<_>> =
            outbox.take_frames(64).await.iter().map(frames::encode_frame).collect();
        let Ok(encoded) = encoded else { return };
        if pipe.write_all(&encoded.concat()).await.is_err() {
            break;
        }
    }
    std::future::pending().await
}

async fn terminate_and_report(mut child: Child, permit: Permit, error: Option<WireError>, host: &dyn Host) {
    let _ = child.start_kill();
    let status = child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    drop((child, permit));
    let create_exit_error =
        || WireError::new(ErrorKind::Crashed, format!("the worker process ended ({status})"));
    // The host keeps the first reason that it receives, and ignores this after a stop.
    host.receive(FromPlugin::Crashed {
        error: error.unwrap_or_else(create_exit_error),
        last_started: CallId::MAX,
    });
    host.receive(FromPlugin::Exited { abandoned: false });
}
