//! Runs `git` and `npm`, within limits on time, output and disk space.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use walkdir::WalkDir;

use super::FetchJob;
use crate::util::error::{Error, Result, bail, error};

const TIMEOUT: Duration = Duration::from_secs(180);
const MAX_STDOUT_BYTES: u64 = 32 << 20;

/// How much of the end of a failed program's stderr is shown.
const STDERR_TAIL_BYTES: usize = 4096;
const STDERR_TAIL_LINE_COUNT: usize = 8;

const DISK_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The scratch directory may take this multiple of the package's size limit: it holds a repository or
/// a download, an archive, and the files.
const SCRATCH_SIZE_FACTOR: u64 = 4;
const MIN_SCRATCH_LIMIT_BYTES: u64 = 16 << 20;

/// Runs `command` until it exits, and returns its trimmed stdout.
pub fn run_subprocess(mut command: Command, job: &FetchJob) -> Result<String> {
    let name = command.get_program().display().to_string();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (status, stdout, stderr) = job.block_on_cancellable(async {
        let child = tokio::process::Command::from(command).kill_on_drop(true).spawn();
        let mut child =
            child.map_err(|error| error!(Io, "cannot start {name}: {error}; this source needs it on the PATH"))?;
        let stdout = read_stdout(child.stdout.take().expect("stdout is piped"));
        let stderr = read_tail(child.stderr.take().expect("stderr is piped"));
        let output = async { tokio::try_join!(child.wait(), stdout, stderr) };
        tokio::select! {
            output = output => output.map_err(|error| error!(Io, "{name} failed: {error}")),
            () = tokio::time::sleep(TIMEOUT) => Err(error!(Timeout, "{name} took more than {} s", TIMEOUT.as_secs())),
            error = wait_for_disk_limit(&name, job) => Err(error),
        }
    })?;
    if !status.success() {
        let stderr = String::from_utf8_lossy(&stderr);
        let lines: Vec<_> = stderr.trim().lines().collect();
        bail!(
            Io,
            "{name} failed:\n{}",
            lines[lines.len().saturating_sub(STDERR_TAIL_LINE_COUNT)..].join("\n")
        );
    }
    Ok(String::from_utf8_lossy(&stdout).trim().to_owned())
}

async fn read_stdout(stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stream.take(MAX_STDOUT_BYTES + 1).read_to_end(&mut bytes).await? as u64 > MAX_STDOUT_BYTES {
        return Err(io::Error::other(format!("its output exceeds the limit of {MAX_STDOUT_BYTES} bytes")));
    }
    Ok(bytes)
}

/// Reads `stream` to its end, and keeps only its last bytes. A remote server can write to git's stderr.
async fn read_tail(mut stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut tail = Vec::with_capacity(2 * STDERR_TAIL_BYTES);
    while stream.read_buf(&mut tail).await? > 0 {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    Ok(tail)
}

/// Resolves when the scratch directory is too large. It blocks only the thread that runs `job`.
async fn wait_for_disk_limit(program: &str, job: &FetchJob) -> Error {
    let limit = job.fetch.limits.total.saturating_mul(SCRATCH_SIZE_FACTOR).max(MIN_SCRATCH_LIMIT_BYTES);
    loop {
        tokio::time::sleep(DISK_POLL_INTERVAL).await;
        let entries = WalkDir::new(&job.scratch_directory).into_iter().flatten();
        let sizes = entries.filter_map(|entry| Some(entry.metadata().ok()?.len()));
        if sizes.fold(0, u64::saturating_add) > limit {
            return error!(LimitExceeded, "{program} wrote more than the limit of {limit} bytes to the disk");
        }
    }
}
