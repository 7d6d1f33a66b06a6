//! Runs a program until it exits, while the isolate's thread blocks.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use deno_core::ToJsBuffer;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::ProcessTree;
use super::ops::Exit;
use crate::{OpError, OpResult, Reservation, Sandbox, io_runtime};

const MIN_GROWTH_BYTES: usize = 64 << 10;

/// The limits at which the program is stopped, and the signal that stops it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunLimits {
    /// The timeout in milliseconds. Without one, the plugin's own timeout terminates both the isolate and
    /// the program.
    timeout: Option<u64>,
    /// Bytes of stdout and stderr together.
    max_buffer: f64,
    kill_signal: i32,
}

#[derive(Serialize)]
pub struct RunResult {
    pid: Option<u32>,
    exit: Exit,
    stdout: ToJsBuffer,
    stderr: ToJsBuffer,
    /// The code of the error for which the program was stopped, such as `ETIMEDOUT`.
    failure: Option<&'static str>,
}

/// Returns as soon as the isolate is terminated, as V8 cannot interrupt an op.
pub fn run_to_exit(
    sandbox: &Sandbox,
    tree: ProcessTree,
    input: &[u8],
    limits: &RunLimits,
) -> OpResult<RunResult> {
    let _runtime_guard = io_runtime().enter();
    let work = sandbox.termination().run_until_cancelled(collect_output(sandbox, tree, input, limits));
    // Tokio would otherwise leave a busy task for the isolate's runtime to wake, which is blocked here.
    let finished = deno_core::futures::executor::block_on(tokio::task::unconstrained(work));
    finished.unwrap_or_else(|| Err(OpError::terminated()))
}

async fn collect_output(
    sandbox: &Sandbox,
    mut tree: ProcessTree,
    input: &[u8],
    limits: &RunLimits,
) -> OpResult<RunResult> {
    let pid = tree.id();
    let stdin = tree.stdin.take();
    let stdout_pipe = tree.stdout.take();
    let stderr_pipe = tree.stderr.take();
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let collector = OutputCollector {
        sandbox,
        remaining_bytes: Cell::new(limits.max_buffer as usize),
        reservations: RefCell::default(),
    };
    let write_input = async {
        if let Some(mut stdin) = stdin {
            // A program need not read its input.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let wait_for_exit = async {
        tokio::try_join!(
            write_input,
            collector.read_to_end(stdout_pipe, &mut stdout),
            collector.read_to_end(stderr_pipe, &mut stderr)
        )?;
        OpResult::Ok(tree.wait().await?)
    };
    let timeout = limits.timeout.map_or(Duration::MAX, Duration::from_millis);
    let result = tokio::time::timeout(timeout, wait_for_exit)
        .await
        .unwrap_or_else(|_| Err(OpError::from_code("ETIMEDOUT")));
    let (status, failure) = match result {
        Ok(status) => (status, None),
        Err(error) => (tree.stop(limits.kill_signal).await?, Some(error.code)),
    };
    Ok(RunResult { pid, exit: status.into(), stdout: stdout.into(), stderr: stderr.into(), failure })
}

struct OutputCollector<'a> {
    sandbox: &'a Sandbox,
    remaining_bytes: Cell<usize>,
    reservations: RefCell<Vec<Reservation>>,
}

impl OutputCollector<'_> {
    async fn read_to_end(&self, pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> OpResult<()> {
        let Some(mut pipe) = pipe else { return Ok(()) };
        loop {
            if bytes.len() == bytes.capacity() {
                let growth_bytes = MIN_GROWTH_BYTES.max(bytes.len() / 4);
                self.reservations.borrow_mut().push(self.sandbox.reserve_memory(growth_bytes)?);
                bytes.reserve_exact(growth_bytes);
            }
            let read_bytes = pipe.read_buf(bytes).await?;
            let remaining_bytes = self.remaining_bytes.get().checked_sub(read_bytes);
            self.remaining_bytes.set(
                remaining_bytes
                    .ok_or_else(|| OpError::new("ENOBUFS", "the program's output exceeds maxBuffer"))?,
            );
            if read_bytes == 0 {
                return Ok(());
            }
        }
    }
}
