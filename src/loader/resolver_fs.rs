//! The permission-checked file system of the resolver. A file that the plugin may not load is `NotFound`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::grants::{Access, CheckedPath, Files, LastLink};
use isoplug_ops::{Budget, Reservation, Sandbox};
use oxc_resolver::{FileMetadata, FileSystem, ResolveError};
use parking_lot::Mutex;

const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// Reads a `package.json` or a `tsconfig.json`. The resolver ignores one that cannot be read, so
/// one in another encoding becomes text that does not parse, which it reports.
pub fn read_config(file: impl io::Read) -> io::Result<String> {
    match crate::util::text::read_utf8(file, MAX_CONFIG_BYTES) {
        Err(error) if error.kind() == ErrorKind::InvalidData => Ok(char::REPLACEMENT_CHARACTER.into()),
        text => text,
    }
}

/// How many times its text a parsed `package.json` or `tsconfig.json` is estimated to need.
const PARSED_CONFIG_FACTOR: usize = 8;

/// The default is empty.
#[derive(Clone, Default)]
pub struct CheckedFileSystem(Option<Arc<State>>);

struct State {
    files: Arc<Files>,
    memory: Arc<Budget>,
    configs: Mutex<ParsedConfigs>,
}

/// The memory of the configuration files that the resolver has read, and keeps in its cache.
#[derive(Default)]
struct ParsedConfigs {
    bytes: usize,
    reservations: Vec<Reservation>,
    /// Set if one exceeded the memory limit.
    error: Option<String>,
}

impl CheckedFileSystem {
    pub fn from_sandbox(sandbox: &Sandbox) -> Self {
        let (files, memory) = (sandbox.files(), sandbox.memory().clone());
        Self(Some(Arc::new(State { files, memory, configs: Mutex::default() })))
    }

    pub fn uses_permissions(&self, files: &Arc<Files>) -> bool {
        self.0.as_ref().is_some_and(|state| Arc::ptr_eq(&state.files, files))
    }

    /// The memory that is reserved for configuration files.
    pub fn config_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |state| state.configs.lock().bytes)
    }

    /// Set once a configuration file did not fit. The resolver ignores such a file, so its
    /// results are then invalid.
    pub fn memory_error(&self) -> Option<String> {
        self.0.as_ref()?.configs.lock().error.clone()
    }

    fn state(&self) -> io::Result<&State> {
        self.0.as_deref().ok_or_else(|| to_not_found(()))
    }

    fn files(&self) -> io::Result<&Files> {
        Ok(&self.state()?.files)
    }

    fn reserve_config(&self, path: &Path, text: &str) -> io::Result<()> {
        let state = self.state()?;
        let bytes = text.len() * PARSED_CONFIG_FACTOR;
        let mut configs = state.configs.lock();
        match state.memory.charge(bytes) {
            Ok(reservation) => {
                configs.bytes += bytes;
                configs.reservations.push(reservation);
                Ok(())
            }
            Err(error) => {
                configs.error = Some(format!("{}: {error}", path.display()));
                Err(ErrorKind::OutOfMemory.into())
            }
        }
    }

    fn check_path(&self, path: &Path, last_link: LastLink) -> io::Result<CheckedPath> {
        self.files()?.check(path, Access::Resolve, last_link).map_err(to_not_found)
    }

    fn read_metadata(&self, path: &Path, last_link: LastLink) -> io::Result<FileMetadata> {
        let checked = self.check_path(path, last_link)?;
        let metadata = checked.metadata()?;
        if metadata.is_file() && !self.files()?.is_visible_to_resolver(checked.real_path()) {
            return Err(to_not_found(()));
        }
        Ok(FileMetadata::new(metadata.is_file(), metadata.is_dir(), metadata.is_symlink()))
    }
}

fn to_not_found<T>(_error: T) -> io::Error {
    ErrorKind::NotFound.into()
}

impl FileSystem for CheckedFileSystem {
    fn new() -> Self {
        Self::default()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_to_string(path).map(String::into_bytes)
    }

    fn read_to_string(&self, path: &Path) -> io::Result<String> {
        // Besides these, the resolver reads only a tsconfig.json and what that extends. One from
        // elsewhere could redirect the plugin's imports, and other plugins may be able to write it.
        if !path.ends_with("package.json") && !self.files()?.is_own_code(path) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        // `extends` can name any file, such as credentials beside a single-file plugin.
        if !path.ends_with("package.json")
            && !self.files()?.is_visible_to_resolver(self.check_path(path, LastLink::Follow)?.real_path())
        {
            return Err(to_not_found(()));
        }
        let file = self.files()?.open_to_read(path, Access::Resolve).map_err(to_not_found)?;
        let text = read_config(file).map_err(to_not_found)?;
        self.reserve_config(path, &text)?;
        Ok(text)
    }

    fn metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        self.read_metadata(path, LastLink::Follow)
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        self.read_metadata(path, LastLink::Keep)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, ResolveError> {
        Ok(self.check_path(path, LastLink::Keep)?.read_link()?)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.check_path(path, LastLink::Follow)?.real_path().to_owned())
    }
}
