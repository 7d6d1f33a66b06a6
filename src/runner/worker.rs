//! The child's side of process isolation: one isolate, with its messages on stdio.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};

use crate::isolate::{IsolateSettings, WarmIsolate, execution_monitor};
use crate::protocol::frames::{self, FromWorker, ToWorker, VERSION_BANNER};
use crate::protocol::host::{Host, ResponseCallback};
use crate::protocol::host_requests::HostRequest;
use crate::protocol::messages::FromPlugin;
use crate::types::isolation::Worker;
use crate::util::platform;

/// Set in the environment of a process that is to be a worker.
const WORKER_VARIABLE: &str = "ISOPLUG_WORKER";

/// The only parts of the host's environment that a worker gets: what it needs to start, to trust
/// the system's certificates, and to show dates as the host does.
const INHERITED_VARIABLES: [&str; 9] = [
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "SystemRoot",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
];

impl Worker {
    /// Uses the current executable as the worker.
    ///
    /// In a worker process this call never returns, and the code before it runs again. Call it
    /// first in `main`.
    pub fn this_program() -> Self {
        if std::env::var_os(WORKER_VARIABLE).is_some() {
            // A thread of its own isolates the worker from any async runtime that `main` has entered.
            let result = std::thread::spawn(serve_stdio).join();
            platform::exit_now(if matches!(result, Ok(Ok(()))) { 0 } else { 1 });
        }
        Self::at(platform::this_program())
    }

    pub(super) fn create_command(&self) -> Command {
        let mut command = Command::new(self.program());
        let inherited = INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(inherited).env(WORKER_VARIABLE, "1");
        // `PATH` finds a worker that was given by name.
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        platform::detach_from_terminal(&mut command);
        command
    }
}

/// Serves until stdin ends, which it does when the host dies in any way.
fn serve_stdio() -> io::Result<()> {
    let host = Arc::new(ParentProcess::default());
    ParentProcess::write_bytes(VERSION_BANNER.as_bytes());
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(tokio::task::unconstrained(async {
        let mut stdin = BlockingStdin(io::stdin().lock());
        let mut isolate = None;
        while let Ok(frame) = frames::read_frame(&mut stdin, usize::MAX).await {
            match (frame, &isolate) {
                (ToWorker::BootstrapOptions(options), _) => {
                    let memory = options.limits.memory;
                    let warm_isolate =
                        WarmIsolate::spawn(IsolateSettings { memory, contain_signals: true }, None);
                    let started =
                        warm_isolate.map_err(io::Error::other)?.assign(*options, host.clone()).await;
                    isolate = Some(started.map_err(io::Error::other)?);
                    platform::cap_memory(memory)?;
                }
                (ToWorker::Message(message), Some(isolate)) => isolate.deliver(message),
                (ToWorker::Message(_), None) => break,
                (ToWorker::HostResponse(request_id, response), _) => {
                    let respond = host.pending_requests.lock().callbacks.remove(&request_id);
                    if let Some(respond) = respond {
                        respond(response);
                    }
                }
                (ToWorker::Ping, _) => ParentProcess::send_frame(&FromWorker::Pong),
            }
        }
        Ok(())
    }))
}

/// The engine, at the other end of stdout.
#[derive(Default)]
struct ParentProcess {
    pending_requests: Mutex<PendingRequests>,
}

#[derive(Default)]
struct PendingRequests {
    last_id: u64,
    callbacks: HashMap<u64, ResponseCallback>,
}

impl ParentProcess {
    fn send_frame(frame: &FromWorker) {
        let bytes = frames::encode_frame(frame).unwrap_or_else(|_| platform::exit_now(1));
        execution_monitor::wait_for_host(|| Self::write_bytes(&bytes));
    }

    fn write_bytes(bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        if stdout.write_all(bytes).and_then(|()| stdout.flush()).is_err() {
            platform::exit_now(1);
        }
    }
}

impl Host for ParentProcess {
    fn receive(&self, message: FromPlugin) {
        Self::send_frame(&FromWorker::Message(message));
    }

    fn ask(self: Arc<Self>, request: HostRequest, respond: ResponseCallback) {
        let request_id = {
            let PendingRequests { last_id, callbacks } = &mut *self.pending_requests.lock();
            *last_id += 1;
            callbacks.insert(*last_id, respond);
            *last_id
        };
        Self::send_frame(&FromWorker::HostRequest(request_id, request));
    }
}

/// Lets the frame reader block on stdin: this thread has nothing else to do meanwhile.
struct BlockingStdin(io::StdinLock<'static>);

impl AsyncRead for BlockingStdin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let byte_count = self.0.read(buffer.initialize_unfilled())?;
        buffer.advance(byte_count);
        Poll::Ready(Ok(()))
    }
}
