//! Unpacks a bundle into `<home>/bundles/<digest>`, where no plugin can change them.
//!
//! Hosts share that directory. Each user of a bundle holds a shared lock on `<digest>.lock`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;

use super::format::Archive;
use crate::packages::{PackageLimits, list_files};

/// How long the files of an unlocked bundle are kept after it was last loaded.
const RETENTION_PERIOD: Duration = Duration::from_secs(24 * 60 * 60);

/// The lock file for the whole `bundles` directory. Hosts of other versions use the same name.
const DIRECTORY_LOCK_NAME: &str = "shelf";
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The unpacked files, which stay on disk at least until this is dropped.
#[derive(Debug)]
pub struct UnpackedBundle {
    /// A real path.
    pub directory: PathBuf,
    _lock: Option<File>,
    _temporary_directory: Option<TempDir>,
}

impl UnpackedBundle {
    pub fn new(archive: &Archive, home: Option<&Path>) -> io::Result<Self> {
        let Some(home) = home else {
            let temporary_directory = tempfile::tempdir()?;
            let directory = dunce::canonicalize(temporary_directory.path())?.join("bundle");
            write_files(archive, &directory)?;
            return Ok(Self { directory, _lock: None, _temporary_directory: Some(temporary_directory) });
        };
        let bundles_directory = home.join("bundles");
        fs::create_dir_all(&bundles_directory)?;
        let bundles_directory = dunce::canonicalize(bundles_directory)?;
        let directory = bundles_directory.join(archive.digest());
        let (lock, is_intact) = {
            // Prevents `remove_stale_bundles` from deleting the bundle's lock file before it is locked.
            let _shared_lock =
                lock_file(&bundles_directory.join(DIRECTORY_LOCK_NAME), File::try_lock_shared)?;
            (
                lock_file(&directory.with_extension("lock"), File::try_lock_shared)?,
                is_intact(archive, &directory),
            )
        };
        lock.set_modified(SystemTime::now())?;
        if !is_intact {
            let _exclusive_lock = lock_file(&bundles_directory.join(DIRECTORY_LOCK_NAME), File::try_lock)?;
            // Another host may have unpacked the bundle in the meantime.
            if !self::is_intact(archive, &directory) {
                remove_directory(&directory)?;
                write_files(archive, &directory)?;
                remove_stale_bundles(&bundles_directory)?;
            }
        }
        Ok(Self { directory, _lock: Some(lock), _temporary_directory: None })
    }
}

/// Polls, since a process that is stopped while it holds the lock would block a blocking `lock` call indefinitely.
fn lock_file(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let file = File::options().create(true).truncate(false).write(true).open(path)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match try_lock(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_POLL_INTERVAL)
            }
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "another process has held {} for {LOCK_TIMEOUT:?}; resume or end that process",
                    path.display()
                );
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
        }
    }
}

/// Whether `directory` holds the files of `archive` and nothing else.
fn is_intact(archive: &Archive, directory: &Path) -> bool {
    let Ok(files) = list_files(directory, &PackageLimits::NONE) else { return false };
    files.len() == archive.header.files.len()
        && files.iter().zip(archive.files()).all(|(file, (member, contents))| {
            file.name == member.name
                && (cfg!(windows) || (file.mode & 0o111 != 0) == member.executable)
                && file.size == contents.len() as u64
                && fs::read(&file.path).is_ok_and(|read| read == contents)
        })
}

fn write_files(archive: &Archive, directory: &Path) -> io::Result<()> {
    fs::create_dir(directory)?;
    for (member, contents) in archive.files() {
        let path = directory.join(&member.name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // `create_new` fails if two names collide on a case-insensitive file system.
        let mut file = File::create_new(path)?;
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(if member.executable {
            0o755
        } else {
            0o644
        }))?;
        file.write_all(contents)?;
    }
    Ok(())
}

fn remove_directory(directory: &Path) -> io::Result<()> {
    fs::remove_dir_all(directory).or_else(|error| if directory.exists() { Err(error) } else { Ok(()) })
}

fn remove_stale_bundles(bundles_directory: &Path) -> io::Result<()> {
    for path in fs::read_dir(bundles_directory)?.flatten().map(|entry| entry.path()) {
        let is_stale = |lock: &File| {
            let age = lock
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age > RETENTION_PERIOD) && lock.try_lock().is_ok()
        };
        if path.extension().is_some_and(|extension| extension == "lock")
            && File::open(&path).is_ok_and(|lock| is_stale(&lock))
        {
            // A failure is harmless, and the next call retries the removal.
            let _ = remove_directory(&path.with_extension("")).and_then(|()| fs::remove_file(&path));
        }
    }
    Ok(())
}
