//! The key-value storage of a plugin's views, in files of the plugin's data directory.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cap_std::fs::{Dir, OpenOptions};
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::util::error::{Error, Result, bail, error};
use crate::util::file_lock::{FileLock, LockMode};
use crate::util::{executor, platform};

const FORMAT_VERSION: u32 = 1;
const MAX_KEY_LENGTH: usize = 128;
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_FILE_BYTES: usize = 1 << 20;
const FILE_NAME: &str = "storage.json";
const TEMPORARY_FILE_NAME: &str = "storage.json.new";
const LOCK_FILE_NAME: &str = "storage.lock";
/// How long a write waits for another process, which may be stopped, to release [`LOCK_FILE_NAME`].
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// For one plugin. A queued operation outlasts its view, so the limits of a socket do not bound these.
const MAX_QUEUED_OPERATION_COUNT: usize = 1024;

#[derive(Serialize, Deserialize)]
struct StorageFile {
    version: u32,
    values: Map<String, Value>,
}

/// A fair lock for each plugin's data directory. Operations take effect in the order of their
/// requests, across all of the plugin's views, and occupy at most one blocking thread.
#[derive(Default)]
pub struct StorageQueues(Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>);

impl StorageQueues {
    /// Queues `operation` at the first poll. It runs even if the future is then dropped, so that the
    /// last write of a closed view is not lost.
    pub async fn enqueue_operation<T: Send + 'static>(
        &self,
        storage: Storage,
        operation: impl FnOnce(&Storage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(&storage.data).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(storage.data.clone(), Arc::downgrade(&queue));
            queue
        };
        if Arc::strong_count(&queue) > MAX_QUEUED_OPERATION_COUNT {
            bail!(
                LimitExceeded,
                "{MAX_QUEUED_OPERATION_COUNT} storage requests are queued; wait for their replies"
            );
        }
        // The first poll determines the position in the queue, so Tokio's cooperative budget must not
        // defer it.
        let mut lock = Box::pin(tokio::task::unconstrained(queue.lock_owned()));
        let guard = lock.as_mut().now_or_never();
        executor::run_on_engine(async move {
            let _guard = match guard {
                Some(guard) => guard,
                None => lock.await,
            };
            executor::run_blocking(move || operation(&storage)).await
        })
        .await
    }
}

/// A value that has passed the size limit, as JSON text, which is far smaller than the parsed form.
pub struct EncodedValue(String);

impl EncodedValue {
    pub fn new(value: &Value) -> Result<Self> {
        let json = value.to_string();
        if json.len() > MAX_VALUE_BYTES {
            bail!(LimitExceeded, "the value is larger than 64 KiB as JSON");
        }
        Ok(Self(json))
    }
}

/// One scope of one plugin's storage. Its methods block, and take a key that passed [`check_key`].
pub struct Storage {
    /// The backend can write here too, so no link may lead out of it.
    pub data: PathBuf,
    /// The scope's directory, inside `data`.
    pub directory: PathBuf,
}

impl Storage {
    /// It needs no lock, because the file is only replaced atomically.
    pub fn get_value(&self, key: &str) -> Result<Option<Value>> {
        match self.open_data_directory().and_then(|data| data.open_dir(&self.directory)) {
            Ok(directory) => Ok(self.read_contents(&directory)?.values.remove(key)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.describe_error(error)),
        }
    }

    /// Sets `key`, or deletes it if `value` is `None`. It fails if the data directory does not exist.
    pub fn set_value(&self, key: String, value: Option<EncodedValue>) -> Result<()> {
        let (directory, _lock) = self.open_locked().map_err(|error| self.describe_error(error))?;
        let mut contents = self.read_contents(&directory)?;
        match value {
            Some(EncodedValue(json)) => contents
                .values
                .insert(key, crate::util::json::from_str(&json).map_err(|error| self.describe_error(error))?),
            None => contents.values.remove(&key),
        };
        let json = serde_json::to_vec(&contents).map_err(|error| self.describe_error(error))?;
        if json.len() > MAX_FILE_BYTES {
            bail!(LimitExceeded, "this scope's storage would be larger than 1 MiB; delete some keys");
        }
        replace_file(&directory, &json).map_err(|error| self.describe_error(error))
    }

    pub fn create_data_directory(&self) -> Result<()> {
        platform::create_private_directory(&self.data).map_err(|error| self.describe_error(error))
    }

    fn open_data_directory(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.data, cap_std::ambient_authority())
    }

    /// Opens the scope's directory, and takes the lock that excludes writers in other processes.
    fn open_locked(&self) -> io::Result<(Dir, FileLock)> {
        let data = self.open_data_directory()?;
        data.create_dir_all(&self.directory)?;
        let directory = data.open_dir(&self.directory)?;
        // Not truncated, as the backend may have made it a link to another file.
        let open_file = || {
            Ok(directory.open_with(LOCK_FILE_NAME, OpenOptions::new().write(true).create(true))?.into_std())
        };
        match FileLock::acquire_with(open_file, LockMode::Exclusive, LOCK_TIMEOUT) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                let message =
                    format!("another process has held {LOCK_FILE_NAME} for {LOCK_TIMEOUT:?}; try again");
                Err(io::Error::new(io::ErrorKind::TimedOut, message))
            }
            result => Ok((directory, result?)),
        }
    }

    fn read_contents(&self, directory: &Dir) -> Result<StorageFile> {
        let text = match directory
            .open(FILE_NAME)
            .and_then(|file| crate::util::text::read_utf8(file, MAX_FILE_BYTES as u64))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(StorageFile { version: FORMAT_VERSION, values: Map::new() });
            }
            text => text.map_err(|error| self.describe_error(error))?,
        };
        match crate::util::json::from_str(&text) {
            Ok(contents @ StorageFile { version: FORMAT_VERSION, .. }) => Ok(contents),
            Ok(StorageFile { version, .. }) => {
                Err(self.describe_error(format!("its version is {version}, not {FORMAT_VERSION}")))
            }
            Err(error) => Err(self.describe_error(format!("{error}; correct or delete it"))),
        }
    }

    /// The view receives this error, so it must not contain a path of the host.
    fn describe_error(&self, error: impl std::fmt::Display) -> Error {
        error!(
            Io,
            "cannot use {} in the plugin's data directory: {error}",
            self.directory.join(FILE_NAME).display()
        )
    }
}

/// Replaces the storage file atomically with `json`.
fn replace_file(directory: &Dir, json: &[u8]) -> io::Result<()> {
    // A stale temporary file may be a link to the storage file, which a write would truncate.
    let _ = directory.remove_file(TEMPORARY_FILE_NAME);
    let mut temporary_file =
        directory.open_with(TEMPORARY_FILE_NAME, OpenOptions::new().write(true).create_new(true))?;
    let result = temporary_file.write_all(json).and_then(|()| temporary_file.sync_data());
    let result = result.and_then(|()| directory.rename(TEMPORARY_FILE_NAME, directory, FILE_NAME));
    if result.is_err() {
        let _ = directory.remove_file(TEMPORARY_FILE_NAME);
    }
    result
}

pub fn check_key(key: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if key.len() > MAX_KEY_LENGTH
        || !key.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !key.chars().all(is_allowed)
    {
        bail!(
            InvalidInput,
            "a key is 1 to {MAX_KEY_LENGTH} ASCII letters, digits, dots, hyphens or underscores, and starts \
             with a letter or a digit"
        );
    }
    Ok(())
}
