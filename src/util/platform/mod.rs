//! The functionality that differs between operating systems.

#[cfg_attr(
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "portable.rs"
)]
mod system;

pub use isoplug_ops::platform as name;

#[cfg(feature = "store")]
pub use system::FLUSH_FILE_SYSTEM;
pub use system::{
    ThreadId, ThreadProbe, cap_memory, contain_signals, detach_from_terminal, exit_now,
    is_process_descheduled, read_resource_usage, read_run_queue_time, this_program, trim_allocator,
};

/// The name of every thread that runs an isolate.
pub const ISOLATE_THREAD_NAME: &str = "isoplug-plugin";

/// What the signal handlers call on the signalled thread. Each function must be async-signal-safe.
/// It either parks the thread permanently, or returns to decline the signal.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only some platforms handle signals")]
pub struct SignalCallbacks {
    /// Called for `SIGTRAP`, `SIGILL` and `SIGABRT`.
    pub on_fatal_signal: fn(),
    pub on_stack_overflow: fn(),
    /// Called after [`ThreadId::freeze`].
    pub on_freeze_request: fn(),
}

/// The state of a thread, and its totals since it started.
#[derive(Clone, Copy)]
pub struct ThreadUsage {
    /// Whether it has work to do, as opposed to waiting for an event.
    pub is_runnable: bool,
    pub cpu_time: std::time::Duration,
    /// The total size of its minor page faults, including pages that were freed since.
    pub faulted_bytes: usize,
}

/// A resource that the operating system limits for each process.
#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    /// In bytes.
    AddressSpace,
    /// Private writable memory, in bytes.
    DataSegment,
    Mappings,
    Threads,
    Descriptors,
}

#[derive(Clone, Copy)]
pub struct ResourceUsage {
    pub limit: u64,
    pub used: u64,
}

/// This platform's name among a native backend's targets, which is Go's `GOOS-GOARCH`.
pub fn get_native_target() -> String {
    let system = if cfg!(windows) { "windows" } else { name() };
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{system}-{architecture}")
}

/// Creates the directory at `path` if it is missing, and restricts it to its owner (mode 0700 on Unix).
pub fn create_private_directory(path: &std::path::Path) -> std::io::Result<()> {
    std::fs::create_dir_all(path)?;
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}
