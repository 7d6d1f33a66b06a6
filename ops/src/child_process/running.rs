//! An asynchronous child process and its pipes, as resources of the isolate.

use std::io;
use std::process::ExitStatus;
use std::rc::Rc;

use deno_core::{AsyncResult, BufView, Resource};
use deno_error::JsErrorBox;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdin;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::ProcessTree;
use crate::descriptor_quota::DescriptorPermit;
use crate::{OpResult, io_runtime, run_async_op};

/// Further signals are dropped while this many are queued.
const MAX_QUEUED_SIGNAL_COUNT: usize = 64;

const MAX_READ_BYTES: usize = 64 << 10;

/// The recipient of a signal.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalTarget {
    Program,
    Group,
    /// The program, and then its tree is killed: see [`ProcessTree::stop`].
    Tree,
}

/// A handle to a [`ProcessTree`] on the I/O thread, which kills it even if the isolate's thread is blocked.
pub struct RunningProgram {
    pub pid: Option<u32>,
    pub signals: mpsc::Sender<(i32, SignalTarget)>,
    pub exit: Mutex<oneshot::Receiver<io::Result<ExitStatus>>>,
    _permit: DescriptorPermit,
}

impl Resource for RunningProgram {}

impl RunningProgram {
    pub fn new(mut tree: ProcessTree, permit: DescriptorPermit, termination: CancellationToken) -> Self {
        let (signals, mut signal_receiver) = mpsc::channel(MAX_QUEUED_SIGNAL_COUNT);
        let (exit_sender, exit) = oneshot::channel();
        let pid = tree.id();
        io_runtime().spawn(async move {
            let mut exit_sender = Some(exit_sender);
            let handle_signals = async {
                loop {
                    tokio::select! {
                        status = tree.wait(), if exit_sender.is_some() => {
                            if let Some(sender) = exit_sender.take() {
                                let _ = sender.send(status);
                            }
                        }
                        request = signal_receiver.recv() => match request {
                            Some((signal, SignalTarget::Tree)) => drop(tree.stop(signal).await),
                            Some((signal, target)) => {
                                tree.send_signal(signal, matches!(target, SignalTarget::Group));
                            }
                            None => return,
                        },
                    }
                }
            };
            termination.run_until_cancelled(handle_signals).await;
            if exit_sender.is_some() {
                tree.kill();
                let _ = tree.wait().await;
            }
        });
        Self { pid, signals, exit: Mutex::new(exit), _permit: permit }
    }
}

/// One of a program's pipes.
pub struct Pipe<T> {
    stream: Mutex<T>,
    closed: CancellationToken,
    _permit: DescriptorPermit,
}

impl<T> Pipe<T> {
    pub fn new(stream: T, permit: DescriptorPermit) -> Self {
        Self { stream: Mutex::new(stream), closed: CancellationToken::new(), _permit: permit }
    }

    /// Runs the transfer `body`. If the pipe is closed meanwhile, returns the default, which means end of
    /// file.
    async fn run_until_closed<R: Default>(
        &self,
        body: impl Future<Output = OpResult<R>>,
    ) -> Result<R, JsErrorBox> {
        let result = self.closed.run_until_cancelled(run_async_op(body)).await;
        result.unwrap_or_else(|| Ok(R::default())).map_err(JsErrorBox::from_err)
    }
}

pub type Output = Box<dyn AsyncRead + Unpin>;

impl Resource for Pipe<Output> {
    fn read(self: Rc<Self>, limit: usize) -> AsyncResult<BufView> {
        Box::pin(async move {
            let read = async {
                let mut bytes = Vec::with_capacity(limit.min(MAX_READ_BYTES));
                self.stream.lock().await.read_buf(&mut bytes).await?;
                Ok(bytes)
            };
            self.run_until_closed(read).await.map(BufView::from)
        })
    }

    fn close(self: Rc<Self>) {
        self.closed.cancel();
    }
}

impl Resource for Pipe<ChildStdin> {
    fn write_all(self: Rc<Self>, bytes: BufView) -> AsyncResult<()> {
        Box::pin(async move {
            self.run_until_closed(async { Ok(self.stream.lock().await.write_all(&bytes).await?) }).await
        })
    }

    fn close(self: Rc<Self>) {
        self.closed.cancel();
    }
}
