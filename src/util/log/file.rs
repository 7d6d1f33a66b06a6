//! Each plugin's log file below `<home>/logs`. Records are already redacted and escaped.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, SecondsFormat, Utc};

use super::Level;
use crate::util::error::{Result, describe_io_error};
use crate::util::paths::{DEFAULT_SCOPE, to_directory_name};
use crate::util::{log, platform};

/// A file that would exceed this is rotated, and replaces the previous backup.
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_TAIL_BYTES: u64 = 1 << 20;

/// The log file of a plugin. Each record starts with its time and level, and its further lines are
/// indented.
///
/// The file remains after the plugin is unloaded. At 2 MiB it is rotated to a name that ends in `.1`.
#[derive(Clone, Debug)]
pub struct LogFile(PathBuf);

impl LogFile {
    pub(crate) fn new(home: &Path, scope: &str, plugin: &str) -> Self {
        let mut directory = home.join("logs");
        if scope != DEFAULT_SCOPE {
            directory.extend(["scopes", &to_directory_name(scope)]);
        }
        Self(directory.join(format!("{}.log", to_directory_name(plugin))))
    }

    /// The plugin's log in each scope that has written any. It blocks.
    #[cfg(feature = "store")]
    pub(crate) fn list_in_all_scopes(home: &Path, plugin: &str) -> impl Iterator<Item = Self> {
        // A record that is still queued would recreate a file that the caller deletes.
        log::queue::flush_files();
        let default = Self::new(home, DEFAULT_SCOPE, plugin);
        let name = default.0.file_name().unwrap_or_default().to_owned();
        let scopes = fs::read_dir(home.join("logs/scopes")).into_iter().flatten().flatten();
        scopes.map(move |scope| Self(scope.path().join(&name))).chain([default])
    }

    /// Returns the path of the current file, which does not exist until the first record is written.
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn backup_path(&self) -> PathBuf {
        self.0.with_added_extension("1")
    }

    /// Reads the newest whole lines that fit in 1 MiB, or an empty string if nothing was logged.
    ///
    /// This blocks, and fails with [`ErrorKind::Io`](crate::ErrorKind::Io) if a file is unreadable.
    pub fn tail(&self) -> Result<String> {
        log::queue::flush_files();
        let read = |path: &Path, max_bytes| match read_tail(path, max_bytes) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((Vec::new(), true)),
            read => read.map_err(describe_io_error("read", path)),
        };
        let (newer, is_whole) = read(&self.0, MAX_TAIL_BYTES)?;
        let older = if is_whole {
            read(&self.backup_path(), MAX_TAIL_BYTES - newer.len() as u64)?.0
        } else {
            Vec::new()
        };
        Ok(String::from_utf8_lossy(&[older, newer].concat()).into_owned())
    }

    /// The file is opened for each record, so several processes can share it and none holds it.
    /// Only the thread of the file queue calls this.
    pub(crate) fn append(&self, time: DateTime<Utc>, level: Level, text: &str) -> io::Result<()> {
        let time = time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let record = format!("{time} {} {text}\n", level.name());
        match fs::metadata(&self.0).map(|metadata| metadata.len() + record.len() as u64) {
            Err(_) => platform::create_private_directory(self.0.parent().unwrap_or(&self.0))?,
            Ok(..=MAX_FILE_BYTES) => {}
            Ok(_) => match fs::rename(&self.0, self.backup_path()) {
                // Another process has just rotated it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            },
        }
        File::options().append(true).create(true).open(&self.0)?.write_all(record.as_bytes())
    }
}

/// The whole lines within the last `max_bytes` bytes, and whether that is all of the file.
fn read_tail(path: &Path, max_bytes: u64) -> io::Result<(Vec<u8>, bool)> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    let start = file.metadata()?.len().saturating_sub(max_bytes);
    file.seek(SeekFrom::Start(start))?;
    file.take(max_bytes).read_to_end(&mut bytes)?;
    if start > 0 {
        let partial_line_length =
            bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
        bytes.drain(..partial_line_length);
    }
    Ok((bytes, start == 0))
}
