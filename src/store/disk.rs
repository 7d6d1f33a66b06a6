//! The store's directory. Several processes may use it concurrently, and any of them may be killed at any
//! point.
//!
//! Each change is committed by one rename, that of `registry.json`. Files are added before it and deleted
//! after it, so a killed process leaves only unreferenced files, which are garbage collected.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::registry::{FORMAT_VERSION, Registry, Version};
use crate::packages::{self, PackageLimits};
use crate::policy::Lease;
use crate::types::extensions::{Extension, Extensions};
use crate::util::error::{Error, Result, bail, describe_io_error, error};
use crate::util::file_lock::{FileLock, LOCK_TIMEOUT, LockMode};
use crate::util::json::from_json;
use crate::util::paths::find_installed_config_file;
use crate::util::{platform, text};

pub const REGISTRY_FILE_NAME: &str = "registry.json";
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The temporary file for the next write of the registry. Its blocks are allocated in advance, so a full
/// disk does not prevent disabling or uninstalling a plugin.
const RESERVE_FILE_NAME: &str = "registry.reserve";
const RESERVE_EXTRA_BYTES: usize = 4 << 10;

/// How often [`Disk::lease_version`] retries if the version changes while it takes the lease.
const MAX_LEASE_ATTEMPT_COUNT: usize = 16;

/// Above this many files, the whole file system is flushed. That also waits for other programs' writes.
const MAX_INDIVIDUAL_FLUSH_COUNT: usize = 128;

/// Access to the store's files. Its methods block.
#[derive(Clone)]
pub struct Disk {
    pub(super) home: PathBuf,
    pub(super) root: PathBuf,
    /// The id with which this engine tags the settings that it saves, so that it does not report them
    /// twice.
    pub(super) writer: Arc<str>,
    /// The registry's last text and its parsed form, cached because each plugin's activation reads it.
    registry_cache: Arc<Mutex<(String, Arc<Registry>)>>,
}

impl Extension for Disk {}

impl Disk {
    /// Returns the store that [`attach_store`](super::attach_store) has inserted into `engine_extensions`.
    pub(super) fn from_extensions(engine_extensions: &Extensions) -> &Self {
        engine_extensions.get().expect("`Builder::build` attaches the store")
    }

    pub fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            root: home.join("store"),
            writer: uuid::Uuid::new_v4().to_string().into(),
            registry_cache: Arc::default(),
        }
    }

    pub fn get_package_directory(&self, version: &Version) -> PathBuf {
        self.get_packages_directory().join(&version.review.digest)
    }

    pub(super) fn find_config_file(&self, id: &str) -> PathBuf {
        find_installed_config_file(&self.home, id)
    }

    pub(super) fn get_packages_directory(&self) -> PathBuf {
        self.root.join("packages")
    }

    /// Reads the registry. It takes no lock, and creates no file.
    pub fn read_registry(&self) -> Result<Arc<Registry>> {
        let file = self.root.join(REGISTRY_FILE_NAME);
        // The registry is created before `packages`, so a lost registry is not mistaken for an empty
        // store.
        let has_packages = self.get_packages_directory().exists();
        let Some(text) = read_text(&file)? else {
            return if has_packages {
                Err(create_corruption_error(&file, "the file is missing"))
            } else {
                Ok(Arc::default())
            };
        };
        let mut registry_cache = self.registry_cache.lock();
        if text.is_empty() || registry_cache.0 != text {
            let registry: Registry = parse_file(&file, &text)?;
            registry.check_path_components().map_err(|message| create_corruption_error(&file, message))?;
            *registry_cache = (text, registry.into());
        }
        Ok(registry_cache.1.clone())
    }

    /// Whether the plugin `id` is installed or has left data. It is true if the registry cannot be read.
    ///
    /// Ids that name one directory on macOS or Windows count as the same.
    pub fn has_record(&self, id: &str) -> bool {
        let is_same =
            |known: &String| known.trim_end_matches('.').eq_ignore_ascii_case(id.trim_end_matches('.'));
        self.read_registry()
            .map_or(true, |registry| registry.configs.keys().chain(&registry.discarded).any(is_same))
    }

    /// Applies `edit` to the registry under the store's exclusive lock, and then collects garbage. If
    /// `edit` fails, nothing is saved.
    pub fn update_registry<T>(&self, edit: impl FnOnce(&mut Registry) -> Result<T>) -> Result<T> {
        let result = self.commit_update(LOCK_TIMEOUT, edit);
        self.delete_garbage();
        result
    }

    /// The part of a [registry update](Self::update_registry) that holds the lock, for which it waits up to `timeout`.
    pub(super) fn commit_update<T>(
        &self,
        timeout: Duration,
        edit: impl FnOnce(&mut Registry) -> Result<T>,
    ) -> Result<T> {
        self.create_root()?;
        let path = self.root.join("lock");
        let _lock = FileLock::acquire(&path, LockMode::Exclusive, timeout)
            .map_err(describe_io_error("lock", &path))?;
        let mut registry = Registry::clone(&*self.read_registry()?);
        if registry.version != FORMAT_VERSION {
            registry.version = FORMAT_VERSION;
            self.write_registry(&registry)?;
        }
        let before = registry.clone();
        let result = edit(&mut registry);
        if result.is_ok() && registry != before {
            self.write_registry(&registry)?;
            for record in before.plugins.iter().filter(|record| record.fallback.is_some()) {
                if registry.find_record(record.id()).is_none_or(|record| record.fallback.is_none()) {
                    self.delete_snapshot(record.id());
                }
            }
        }
        self.mark_garbage(if result.is_ok() { &registry } else { &before });
        result
    }

    /// Leases the files of the version that `select` returns. It does not take the store's lock.
    pub fn lease_version(
        &self,
        select: impl Fn(&Registry) -> Result<&Version>,
    ) -> Result<(Arc<Registry>, Version, Lease)> {
        self.acquire_lease(select, false)
    }

    /// As [`Disk::lease_version`], for a version that is to run. It also locks the plugin's data.
    pub fn lease_version_and_data(
        &self,
        select: impl Fn(&Registry) -> Result<&Version>,
    ) -> Result<(Arc<Registry>, Version, Lease)> {
        self.acquire_lease(select, true)
    }

    fn acquire_lease(
        &self,
        select: impl Fn(&Registry) -> Result<&Version>,
        locks_data: bool,
    ) -> Result<(Arc<Registry>, Version, Lease)> {
        let mut before = self.read_registry()?;
        for _ in 0..MAX_LEASE_ATTEMPT_COUNT {
            let version = select(&before)?.clone();
            let id = &version.review.id;
            let generation = before.get_data_generation(id);
            let mut lease = lease_directory(self.get_package_directory(&version))?;
            if locks_data {
                lease.locks.extend(lock_shared(&self.data_lock_path(id, generation))?);
            }
            // A version that is still referenced after the lock was taken cannot have been garbage
            // collected.
            let after = self.read_registry()?;
            if *select(&after)? == version && after.get_data_generation(id) == generation {
                return Ok((after, version, lease));
            }
            before = after;
        }
        bail!(Conflict, "the plugin was replaced {MAX_LEASE_ATTEMPT_COUNT} times while it was opened; retry")
    }

    /// Creates an empty directory, which is garbage collected after its lease is dropped.
    pub fn create_scratch_directory(&self) -> Result<Lease> {
        self.update_registry(|_| {
            let packages = self.get_packages_directory();
            let created = fs::create_dir_all(&packages)
                .and_then(|()| tempfile::TempDir::with_prefix_in("new-", &packages));
            lease_directory(created.map_err(describe_io_error("write to", &packages))?.keep())
        })
    }

    /// Whether the store has the files of `version`, unchanged.
    pub fn is_intact(&self, version: &Version) -> bool {
        let digest = packages::digest(&self.get_package_directory(version), &PackageLimits::NONE);
        digest.is_ok_and(|digest| digest == version.review.digest)
    }

    /// Renames `files` to the directory of `version`. Call it inside the [`Disk::update_registry`] that
    /// adds `version`. `was_intact` is the result of [`Disk::is_intact`] from before the lock was taken.
    pub fn add_package(&self, files: &Path, version: &Version, was_intact: bool) -> Result<()> {
        let directory = self.get_package_directory(version);
        if directory.exists() {
            if was_intact || self.is_intact(version) {
                return Ok(());
            }
            self.move_to_trash(&directory)?;
        }
        fs::rename(files, &directory)
            .and_then(|()| flush_entry(&self.get_packages_directory()))
            .map_err(describe_io_error("create", &directory))
    }

    /// Creates the store's directory, which only its owner can access.
    pub fn create_root(&self) -> Result<()> {
        if self.root.is_dir() {
            return Ok(());
        }
        platform::create_private_directory(&self.root).map_err(describe_io_error("create", &self.root))
    }

    fn write_registry(&self, registry: &Registry) -> Result<()> {
        let path = self.root.join(REGISTRY_FILE_NAME);
        let json = serialize_contents(registry).map_err(describe_io_error("write", &path))?;
        let mut result = self.replace_file(&path, RESERVE_FILE_NAME, &json);
        let is_full =
            |error: &io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        if result.as_ref().is_err_and(is_full) {
            // The reserve file was missing or too small, so first delete the data that `registry`
            // discards.
            for (id, generation) in registry.list_discarded_data() {
                let _ = self.delete_data_directories(id, generation);
            }
            result = self.replace_file(&path, RESERVE_FILE_NAME, &json);
        }
        result.map_err(describe_io_error("write", &path))?;
        let _ = fs::write(self.root.join(RESERVE_FILE_NAME), vec![b' '; json.len() + RESERVE_EXTRA_BYTES]);
        Ok(())
    }

    /// Replaces the file `name` atomically. Call it inside [`Disk::update_registry`].
    pub(super) fn save_file(&self, name: &str, contents: &impl Serialize) -> Result<()> {
        let path = self.root.join(name);
        serialize_contents(contents)
            .and_then(|json| self.replace_file(&path, "draft", &json))
            .map_err(describe_io_error("write", &path))
    }

    /// The temporary file is overwritten without truncation, which would release its blocks.
    fn replace_file(&self, path: &Path, temporary_name: &str, text: &str) -> io::Result<()> {
        let temporary_path = self.root.join(temporary_name);
        let mut temporary_file =
            File::options().write(true).create(true).truncate(false).open(&temporary_path)?;
        temporary_file.write_all(text.as_bytes())?;
        temporary_file.set_len(text.len() as u64)?;
        temporary_file.sync_all()?;
        fs::rename(&temporary_path, path)?;
        flush_entry(&self.root)
    }
}

fn serialize_contents(contents: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string_pretty(contents)? + "\n";
    if json.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("the file would exceed the limit of {MAX_FILE_BYTES} bytes")));
    }
    // JSON that the parser would reject, such as options that are nested too deeply, must not be saved.
    serde_json::from_str::<serde_json::Value>(&json)?;
    Ok(json)
}

/// Flushes all files in `directory` to the disk. They must be durable before the registry refers to them.
pub fn flush_directory(directory: &Path) -> Result<()> {
    let entries = || WalkDir::new(directory).into_iter();
    let result =
        match platform::FLUSH_FILE_SYSTEM.filter(|_| entries().nth(MAX_INDIVIDUAL_FLUSH_COUNT).is_some()) {
            Some(flush_all) => flush_all(directory),
            None => entries().try_for_each(|entry| flush_entry(entry?.path())),
        };
    result.map_err(describe_io_error("write", directory))
}

/// Windows flushes only what is open for writing, and no directories.
fn flush_entry(path: &Path) -> io::Result<()> {
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    File::options().read(true).write(cfg!(windows)).open(path)?.sync_all()
}

fn lease_directory(directory: PathBuf) -> Result<Lease> {
    let locks = Vec::from_iter(lock_shared(&directory.with_extension("lock"))?);
    Ok(Lease { directory, locks })
}

/// Returns `None` if the lock file cannot be created, as on a read-only file system.
fn lock_shared(path: &Path) -> Result<Option<FileLock>> {
    match FileLock::acquire(path, LockMode::Shared, LOCK_TIMEOUT) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(describe_io_error("lock", path)),
    }
}

/// The text of one of the store's files, if it exists.
pub fn read_text(file: &Path) -> Result<Option<String>> {
    // Opening a named pipe would block indefinitely.
    if file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(create_corruption_error(file, "the path is not a regular file"));
    }
    match File::open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => {
            let text = text::read_utf8(opened.map_err(describe_io_error("read", file))?, MAX_FILE_BYTES);
            text.map(Some).map_err(|error| create_corruption_error(file, error))
        }
    }
}

/// Parses the `text` of one of the store's files, unless a later release wrote it.
pub fn parse_file<T: DeserializeOwned>(file: &Path, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: std::num::NonZeroU64,
    }
    let json = serde_json::from_str(text).map_err(|error| create_corruption_error(file, error))?;
    let Header { version } = from_json(&json).map_err(|message| create_corruption_error(file, message))?;
    if version.get() > FORMAT_VERSION {
        let file = file.display();
        bail!(
            Incompatible,
            "{file} has version {version}, and this isoplug knows {FORMAT_VERSION}; upgrade it"
        );
    }
    from_json(&json).map_err(|message| create_corruption_error(file, message))
}

fn create_corruption_error(file: &Path, message: impl std::fmt::Display) -> Error {
    let remedy = "restore it from a backup, or move the store away and install the plugins again";
    error!(Io, "{} is damaged: {message}; {remedy}", file.display())
}
