//! The resolver's file system for static analysis. It is unrestricted, except that it denies a
//! `tsconfig.json` that the loader would not apply.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::grants::Files;
use oxc_resolver::{FileMetadata, FileSystem, FileSystemOs, ResolveError};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct AnalysisFileSystem {
    root: PathBuf,
    is_single_file: bool,
    /// Each `tsconfig.json` that was read, and the files that it extends.
    pub configs: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl AnalysisFileSystem {
    pub fn for_plugin(root: &Path, is_single_file: bool) -> Self {
        Self { root: root.to_owned(), is_single_file, ..Self::default() }
    }
}

impl FileSystem for AnalysisFileSystem {
    fn new() -> Self {
        Self::default()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_to_string(path).map(String::into_bytes)
    }

    fn read_to_string(&self, path: &Path) -> io::Result<String> {
        let is_config = !path.ends_with("package.json");
        // `extends` can name any file, such as credentials beside a single-file plugin.
        let is_own = |path: &Path| {
            path.starts_with(&self.root) && (!self.is_single_file || Files::is_resolver_config(path))
        };
        let is_allowed = |path: &Path| is_own(path) || path.iter().any(|name| name == "node_modules");
        if is_config && !is_allowed(path) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        // Opening a named pipe would block forever.
        let file = if path.is_file() { std::fs::File::open(path) } else { Err(ErrorKind::NotFound.into()) };
        let text = crate::loader::resolver_fs::read_config(file?)?;
        if is_config {
            self.configs.lock().insert(path.to_owned());
        }
        Ok(text)
    }

    fn metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        FileSystem::metadata(&FileSystemOs, path)
    }

    fn symlink_metadata(&self, path: &Path) -> io::Result<FileMetadata> {
        FileSystem::symlink_metadata(&FileSystemOs, path)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, ResolveError> {
        FileSystem::read_link(&FileSystemOs, path)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        dunce::canonicalize(path)
    }
}
