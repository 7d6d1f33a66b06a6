//! Runs one activation of a plugin, on a thread or in a worker process, behind the same messages.

mod outbox;
mod process;
mod thread;
mod worker;

use std::sync::Arc;

use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::BootstrapOptions;
use crate::types::isolation::Isolation;
use crate::util::error::Result;
pub use thread::Threads;

/// Starts an isolate with no plugin code in it yet. Call this on the engine thread.
pub async fn start_runner(
    isolation: &Isolation,
    threads: &Threads,
    options: BootstrapOptions,
    host: Arc<dyn Host>,
) -> Result<Box<dyn Runner>> {
    // More concurrent starts than CPU cores only slow each one down.
    static START_SEMAPHORE: std::sync::LazyLock<tokio::sync::Semaphore> = std::sync::LazyLock::new(|| {
        tokio::sync::Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from) + 1)
    });
    let _permit = START_SEMAPHORE.acquire().await;
    Ok(match isolation {
        Isolation::Thread => Box::new(threads.start(options, host).await?),
        Isolation::Process(worker) => Box::new(process::start(worker, options, host).await?),
    })
}
