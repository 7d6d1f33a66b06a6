//! The thread on which all plugins' sockets and child processes are driven.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

/// Returns the shared I/O runtime, as an isolate's own runtime has no I/O driver. It starts at first use
/// and never stops, so pooled connections outlive a plugin, and its thread outlives every child process.
pub fn io_runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Handle> = LazyLock::new(|| start_background_runtime("isoplug-io"));
    &RUNTIME
}

/// Starts a Tokio runtime on a new thread called `name`, which sleeps while it has no work.
pub fn start_background_runtime(name: &str) -> Handle {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name(format!("{name}-pool"))
        .build()
        .expect("the process has file descriptors for a runtime");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the process can start a thread");
    handle
}
