//! Stops an MCP server or a native backend without losing what it is saving.

use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::FutureExt;
use isoplug_ops::ProcessTree;

use super::executor::timeout;

/// Caps the wait before `SIGTERM`, as many servers ignore the end of their input.
#[cfg(feature = "mcp")]
pub const MAX_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The same for a program that has failed, as calls wait for its replacement.
pub const MAX_FAULT_EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a killed tree may take to exit and close its pipes.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// Waits up to `exit_timeout` for a program whose stdin is closed, sends `SIGTERM`, waits up to
/// `signal_timeout`, and kills what is left. Returns its status if it exited before any signal.
///
/// `drain_output` must read stdout and stderr to their end. A write to a full or closed pipe would
/// interrupt the program, and a launcher such as `npx` can exit before the server that shares its pipes.
pub async fn stop_gracefully(
    tree: &mut ProcessTree,
    exit_timeout: Duration,
    signal_timeout: Duration,
    drain_output: impl Future<Output = ()>,
) -> Option<ExitStatus> {
    let mut drain_output = pin!(futures_util::future::maybe_done(drain_output));
    let _ = timeout(exit_timeout, wait_for_exit(tree, &mut drain_output)).await;
    let status = tree.wait().now_or_never().and_then(Result::ok);
    tree.terminate();
    let _ = timeout(signal_timeout, wait_for_exit(tree, &mut drain_output)).await;
    tree.kill();
    let _ = timeout(KILL_TIMEOUT, wait_for_exit(tree, &mut drain_output)).await;
    status
}

async fn wait_for_exit(tree: &mut ProcessTree, drain_output: impl Future<Output = ()>) {
    drain_output.await;
    let _ = tree.wait().await;
}
