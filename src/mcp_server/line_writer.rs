//! Writes messages to a stdio client in order, and counts what the client has not read yet.

use std::io;

use rmcp::model::ServerJsonRpcMessage;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

/// Bytes that a queued message counts for in addition to its text.
const MESSAGE_OVERHEAD_BYTES: usize = 1024;

pub struct LineWriter {
    lines: mpsc::UnboundedSender<(Vec<u8>, oneshot::Sender<()>)>,
    backlog_bytes: watch::Sender<usize>,
    /// A task writes, so that a caller that is cancelled cannot leave half of a line.
    _task: JoinSet<io::Result<()>>,
}

impl LineWriter {
    pub fn new(mut output: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        let (lines, mut queue) = mpsc::unbounded_channel::<(Vec<u8>, oneshot::Sender<()>)>();
        let backlog_bytes = watch::Sender::new(0);
        let mut task = JoinSet::new();
        let task_backlog_bytes = backlog_bytes.clone();
        task.spawn(async move {
            while let Some((line, written)) = queue.recv().await {
                output.write_all(&line).await?;
                output.flush().await?;
                task_backlog_bytes.send_modify(|bytes| *bytes -= line.len() + MESSAGE_OVERHEAD_BYTES);
                let _ = written.send(());
            }
            Ok(())
        });
        Self { lines, backlog_bytes, _task: task }
    }

    /// Queues `message` at once. The future resolves when it is written, and may be dropped.
    pub fn send(&self, message: &ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + use<> {
        let (written, result) = oneshot::channel();
        if let Ok(mut line) = serde_json::to_vec(message) {
            line.push(b'\n');
            self.backlog_bytes.send_modify(|bytes| *bytes += line.len() + MESSAGE_OVERHEAD_BYTES);
            let _ = self.lines.send((line, written));
        }
        async { result.await.map_err(|_| io::ErrorKind::BrokenPipe.into()) }
    }

    /// Waits until at most `max_bytes` are unwritten. Returns `false` if the output has failed.
    pub async fn wait_for_backlog(&self, max_bytes: usize) -> bool {
        let mut backlog_bytes = self.backlog_bytes.subscribe();
        tokio::select! {
            biased;
            () = self.lines.closed() => false,
            _ = backlog_bytes.wait_for(|bytes| *bytes <= max_bytes) => true,
        }
    }
}
