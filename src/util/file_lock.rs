//! Advisory file locks between processes. Every wait has a timeout.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

/// The default timeout. Locks are held for a few small writes, so only a stopped process exceeds it.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum LockMode {
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store takes shared locks"))]
    Shared,
    Exclusive,
}

/// A lock that is released on drop, or when the process exits.
pub struct FileLock(File);

impl FileLock {
    /// Locks the file at `path`, and creates it if possible. The holder of an exclusive lock may delete it.
    ///
    /// It blocks. The error kind is `TimedOut` after `timeout`, and `NotFound` if the file does not
    /// exist and cannot be created.
    pub fn acquire(path: &Path, mode: LockMode, timeout: Duration) -> io::Result<Self> {
        Self::acquire_with(|| open_lock_file(path), mode, timeout)
    }

    /// As [`FileLock::acquire`], for the file that `open_file` returns. It is called for each attempt.
    pub fn acquire_with(
        open_file: impl Fn() -> io::Result<File>,
        mode: LockMode,
        timeout: Duration,
    ) -> io::Result<Self> {
        let start = Instant::now();
        let mut interval = Duration::from_millis(1);
        loop {
            let file = open_file()?;
            let result = match mode {
                LockMode::Shared => file.try_lock_shared(),
                LockMode::Exclusive => file.try_lock(),
            };
            match result {
                Ok(()) if is_linked(&file)? => return Ok(Self(file)),
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
            if start.elapsed() >= timeout {
                let message = format!(
                    "another process has held the lock for more than {timeout:?}; resume or terminate that \
                     process, and retry"
                );
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
            std::thread::sleep(interval);
            interval = MAX_RETRY_INTERVAL.min(interval * 2);
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Falls back to read access, which suffices for locking, on a read-only file system.
fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).or_else(|create_error| {
        File::open(path).map_err(|open_error| io::Error::new(open_error.kind(), create_error))
    })
}

/// False if the previous holder deleted the file after it was opened here.
#[cfg(unix)]
fn is_linked(file: &File) -> io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 0)
}

#[cfg(not(unix))]
fn is_linked(_: &File) -> io::Result<bool> {
    Ok(true)
}
