//! The Tokio runtime that all engines in a process share, and timers that work on any executor.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;

use super::error::{Error, Result, error};
use super::time::Timestamp;
use super::watchdog;

/// The engine thread's runtime, on which the supervisors run.
///
/// That thread also initialises V8 and spawns every isolate's thread: on CPUs with protection
/// keys, only its descendants may run V8's code.
pub fn get_handle() -> &'static Handle {
    static ENGINE: LazyLock<Handle> =
        LazyLock::new(|| isoplug_ops::start_background_runtime("isoplug-engine"));
    &ENGINE
}

/// Runs `work` on the engine thread, to completion even if the caller stops waiting.
pub async fn run_on_engine<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    get_handle().spawn(work).await.unwrap_or_else(|_| Err(create_panic_error("the engine")))
}

/// Runs `work` on a thread where it may block, to completion even if the caller stops waiting.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    run_blocking_as("the engine", work).await
}

/// As [`run_blocking`], for work that calls the agent's code. The error for a panic names `component_name`.
pub async fn run_blocking_as<T: Send + 'static>(
    component_name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    get_handle().spawn_blocking(work).await.unwrap_or_else(|_| Err(create_panic_error(component_name)))
}

/// The panic's message is left out, as it could hold a secret.
fn create_panic_error(component_name: &str) -> Error {
    error!(Io, "{component_name} panicked")
}

/// Polls `work` once on this thread, so that a call in it is queued at once and in order, and spawns
/// the remainder on the engine thread.
pub fn spawn_detached(work: impl Future<Output = ()> + Send + 'static) {
    let mut work = Box::pin(work);
    if work.as_mut().now_or_never().is_none() {
        get_handle().spawn(work);
    }
}

/// A timer that works on any executor, as the engine thread drives it. It uses no CPU meanwhile, and
/// so may count time in which the process is suspended: use [`wait_for_deadline`] for a timeout.
pub async fn sleep_until(deadline: Timestamp) {
    while deadline > Timestamp::now() {
        let sleep = {
            let _runtime_guard = get_handle().enter();
            tokio::time::sleep(deadline.remaining())
        };
        sleep.await;
    }
}

/// As [`sleep_until`], but time in which the process is suspended never counts.
pub async fn wait_for_deadline(deadline: Timestamp) {
    let _timer = (deadline != Timestamp::NEVER).then(watchdog::ActiveTimer::new);
    sleep_until(deadline).await;
}

/// The error of [`timeout`].
#[derive(Debug)]
pub struct Elapsed;

/// As `tokio::time::timeout`, but time in which the process is suspended does not count.
pub fn timeout<T>(
    duration: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Elapsed>> {
    let deadline = Timestamp::after(duration);
    async move {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = wait_for_deadline(deadline) => Err(Elapsed),
        }
    }
}
