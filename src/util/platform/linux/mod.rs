//! The Linux implementation.

mod resources;
mod scheduler;
mod signals;
mod stack_reserve;

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

pub use resources::read_resource_usage;
pub use scheduler::{ThreadProbe, is_process_descheduled, read_run_queue_time};
pub use signals::{ThreadId, contain_signals};

/// Sets this worker's `RLIMIT_DATA` to its current usage, plus twice the plugin's memory `limit`, plus 128
/// MiB.
///
/// The margin is for V8's copying collector, and for the buffers of messages.
pub fn cap_memory(limit: usize) -> io::Result<()> {
    let used_bytes = resources::read_status_bytes("VmData:")
        .ok_or_else(|| io::Error::other("the kernel reports no VmData"))?;
    let soft_limit = used_bytes.saturating_add((limit as u64).saturating_mul(2)).saturating_add(128 << 20);
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limits` is valid for both calls.
    let has_failed = unsafe {
        libc::getrlimit(libc::RLIMIT_DATA, &mut limits) != 0 || {
            // The hard limit is unchanged, so that the soft limit can be raised again for child processes.
            limits.rlim_cur = soft_limit.min(limits.rlim_cur);
            libc::setrlimit(libc::RLIMIT_DATA, &limits) != 0
        }
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns freed heap pages to the system.
pub fn trim_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Flushes all pending writes of the file system that contains a path. It is `None` on systems without
/// `syncfs`.
#[cfg(feature = "store")]
pub const FLUSH_FILE_SYSTEM: Option<fn(&std::path::Path) -> io::Result<()>> = Some(|path| {
    let file = std::fs::File::open(path)?;
    // SAFETY: the descriptor stays open for the call.
    let has_failed = unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(&file)) } != 0;
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
});

/// The path of the running executable, which stays valid after an upgrade has replaced its file.
pub fn this_program() -> PathBuf {
    "/proc/self/exe".into()
}

/// Runs `command` in its own process group, so that Ctrl-C does not kill a worker before its clean-up.
pub fn detach_from_terminal(command: &mut Command) {
    command.process_group(0);
}

/// Exits with `code` without running exit handlers, as another thread may still be in V8.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: has no preconditions.
    unsafe { libc::_exit(code) }
}
