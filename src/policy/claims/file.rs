//! Reads and writes the claims on one id, which several processes may do at once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use crate::util::error::{Result, bail, describe_io_error, error};
use crate::util::file_lock::{FileLock, LOCK_TIMEOUT, LockMode};
use crate::util::paths::to_directory_name;
use crate::util::{platform, text};

const FORMAT_VERSION: u64 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// By file, the claims that could not be saved. They apply while the file is unchanged.
static UNSAVED_CLAIMS: Mutex<BTreeMap<PathBuf, UnsavedClaims>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct UnsavedClaims {
    saved: Vec<Claim>,
    current: Vec<Claim>,
}

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    version: u64,
    #[serde(default)]
    claims: T,
}

pub struct ClaimFile {
    /// The usual path, and the one for a home in which only `data` is writable. The latter has precedence.
    paths: [PathBuf; 2],
}

impl ClaimFile {
    pub fn new(home: &Path, directory: &Path, id: &str) -> Self {
        let relative_path = directory.join(to_directory_name(id) + ".json");
        Self { paths: ["claims", "data/.claims"].map(|root| home.join(root).join(&relative_path)) }
    }

    pub fn read(&self) -> Result<Vec<Claim>> {
        read_claims(&self.writable_paths()[0])
    }

    /// Applies `edit`, which may run more than once. An edit that changes nothing takes no lock.
    pub fn update<T>(&self, edit: impl Fn(&mut Vec<Claim>) -> Result<T>) -> Result<T> {
        let saved = self.read()?;
        let mut claims = saved.clone();
        let output = edit(&mut claims)?;
        if claims == saved {
            return Ok(output);
        }
        for path in self.writable_paths() {
            let _lock = match lock_directory(path) {
                Ok(lock) => lock,
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Err(describe_io_error("lock", path)(error));
                }
                Err(_) => continue,
            };
            let mut claims = self.read()?;
            let output = edit(&mut claims)?;
            if write_claims(path, &claims).is_ok() {
                return Ok(output);
            }
        }
        let mut unsaved_claims = UNSAVED_CLAIMS.lock();
        let unsaved = unsaved_claims.entry(self.paths[0].clone()).or_default();
        if unsaved.saved != saved {
            *unsaved = UnsavedClaims { current: saved.clone(), saved };
        }
        edit(&mut unsaved.current)
    }

    /// The path to read, followed by any path that would take precedence if it were written.
    fn writable_paths(&self) -> &[PathBuf] {
        &self.paths[usize::from(self.paths[1].exists())..]
    }
}

fn read_claims(path: &Path) -> Result<Vec<Claim>> {
    let create_corruption_error = |message: &dyn std::fmt::Display| {
        let remedy = "restore it, or delete it to give the id's data to the next plugin that loads";
        error!(Io, "{} is damaged: {message}; {remedy}", path.display())
    };
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let text = File::open(path).and_then(|file| text::read_utf8(file, MAX_FILE_BYTES));
    let text = text.map_err(describe_io_error("read", path))?;
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let Contents::<serde::de::IgnoredAny> { version, .. } =
        serde_json::from_str(&text).map_err(|error| create_corruption_error(&error))?;
    if version > FORMAT_VERSION {
        let path = path.display();
        bail!(
            Incompatible,
            "{path} has version {version}, and this isoplug knows {FORMAT_VERSION}; upgrade it"
        );
    }
    let Contents::<Vec<Claim>> { claims, .. } =
        serde_json::from_str(&text).map_err(|error| create_corruption_error(&error))?;
    if claims.iter().all(Claim::is_valid) {
        Ok(claims)
    } else {
        Err(create_corruption_error(&"a suffix is not valid"))
    }
}

fn lock_directory(path: &Path) -> io::Result<FileLock> {
    let directory = path.parent().unwrap_or(path);
    if !directory.is_dir() {
        platform::create_private_directory(directory)?;
    }
    FileLock::acquire(&directory.join("lock"), LockMode::Exclusive, LOCK_TIMEOUT)
}

fn write_claims(path: &Path, claims: &[Claim]) -> io::Result<()> {
    let temporary_path = path.with_file_name("draft");
    let mut temporary_file = File::create(&temporary_path)?;
    temporary_file.write_all(&serde_json::to_vec_pretty(&Contents { version: FORMAT_VERSION, claims })?)?;
    // A power cut can leave an unflushed file empty. A sole claimant then claims the same storage id
    // again, so a first activation need not wait for the disk.
    if claims.len() > 1 {
        temporary_file.sync_data()?;
    }
    fs::rename(temporary_path, path)
}
