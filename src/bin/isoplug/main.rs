//! The headless CLI: argument parsing and printing over the public API.

mod cli;
mod commands;
mod errors;
mod flags;
mod logs;
mod output;
mod paths;
mod protocol;
mod secrets;
mod session;
mod signals;
mod stderr;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use cli::Cli;
use errors::UsageError;

/// How long the exit waits for a stalled reader of stderr, normally and after a signal.
const LOG_STALL_TIMEOUT: Duration = Duration::from_secs(5);
const LOG_STALL_TIMEOUT_AFTER_SIGNAL: Duration = Duration::from_millis(500);

fn main() -> ExitCode {
    let worker = isoplug::Worker::this_program();
    let cli = Cli::parse();
    #[cfg(unix)]
    raise_descriptor_limit();
    logs::install_subscriber(cli.log_level());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(cli.run_command(worker));
        // Dropping `runtime` would wait for a blocked read of stdin.
        runtime.shutdown_background();
        outcome
    });
    let exit_code = match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // The reader of stdout, such as `head`, has closed the pipe.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::FAILURE,
        Err(error) => {
            output::log_error(&format!("{error:#}"));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    };
    stderr::flush(if signals::has_received_signal() {
        LOG_STALL_TIMEOUT_AFTER_SIGNAL
    } else {
        LOG_STALL_TIMEOUT
    });
    exit_code
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}

/// The usual soft limit of 1,024 or 256 descriptors is too few for many plugins. As under Node,
/// child processes inherit the raised limit.
#[cfg(unix)]
fn raise_descriptor_limit() {
    /// The highest limit that every macOS version accepts.
    const TARGET_DESCRIPTOR_LIMIT: libc::rlim_t = 10_240;
    let mut limits = libc::rlimit { rlim_cur: TARGET_DESCRIPTOR_LIMIT, rlim_max: TARGET_DESCRIPTOR_LIMIT };
    // SAFETY: `limits` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limits) };
    if limits.rlim_cur < TARGET_DESCRIPTOR_LIMIT {
        limits.rlim_cur = TARGET_DESCRIPTOR_LIMIT.min(limits.rlim_max);
        // SAFETY: `limits` is valid for reading. A failure leaves the old limit.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limits) };
    }
}
