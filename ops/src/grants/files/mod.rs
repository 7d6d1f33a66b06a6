//! File access checks.
//!
//! `rules` checks canonical paths lexically. `walk` resolves a requested path to its canonical path, and
//! opens a handle to its parent directory without following symbolic links. All I/O uses that handle, so a
//! link that is created after the check makes the operation fail instead of redirecting it.

mod ambient;
mod changes;
mod checked;
mod rules;
mod walk;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cap_std::fs::Dir;
use parking_lot::Mutex;

use super::{Denial, DenialCause, Grant, Policy};
use crate::OpError;
pub use checked::CheckedPath;
pub(crate) use checked::{OpenFile, OpenFlags, get_file_type};
pub use rules::Access;
use rules::{DenialReason, SiblingFiles, is_within};
pub use walk::LastLink;

/// Checks one plugin's file accesses against a snapshot of its policy.
#[derive(Clone)]
pub struct Files {
    policy: Policy,
    /// The `node_modules` directories in which its imports were found.
    dependencies: Vec<PathBuf>,
    siblings: Option<SiblingFiles>,
    /// The plugin's data, home and temp directories, each with a flag that is set once it was created.
    own_directories: Vec<(PathBuf, OnceLock<()>)>,
    /// The device and inode of each file that the plugin has hard-linked under this policy.
    linked_files: Arc<Mutex<HashSet<(u64, u64)>>>,
}

/// Why a file operation did not happen.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The policy denies the access. This does not reveal whether the file exists.
    #[error(transparent)]
    Denied(Box<Denial>),
    /// The operating system returned an error.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The engine rejected the operation, such as for exceeding a limit.
    #[error(transparent)]
    Op(#[from] OpError),
}

pub(crate) type FileResult<T> = Result<T, FileError>;

impl Files {
    pub(crate) fn new(policy: Policy) -> Self {
        let own = [&policy.own_directories.home, &policy.own_directories.temp]
            .into_iter()
            .chain(&policy.own_directories.data);
        Self {
            own_directories: own.map(|directory| (directory.clone(), OnceLock::new())).collect(),
            siblings: SiblingFiles::from_policy(&policy),
            dependencies: Vec::new(),
            linked_files: Arc::default(),
            policy,
        }
    }

    /// Returns a checker for `policy` that keeps the dependencies found so far.
    pub(crate) fn with_policy(&self, policy: Policy) -> Self {
        Self { dependencies: self.dependencies.clone(), ..Self::new(policy) }
    }

    /// Where Node would find the package `name` for the module `importer`.
    pub fn find_installed_package(importer: &Path, name: &str) -> Option<PathBuf> {
        let mut candidates =
            importer.ancestors().skip(1).map(|directory| directory.join("node_modules").join(name));
        candidates.find(|candidate| ambient::has_entry(candidate))
    }

    /// Returns a copy that can also read the `node_modules` that contains `package_path`, or `None` if that
    /// grants nothing new.
    pub(crate) fn with_dependency(&self, package_path: &Path) -> Option<Self> {
        // In a writable directory, the plugin may have created the symbolic link itself.
        if self.policy.is_immutable || self.check_access(package_path, Access::Write).is_ok() {
            return None;
        }
        let real_path = ambient::canonicalize(package_path)?;
        let mut files = None;
        for path in [package_path, &real_path] {
            let outermost = path.ancestors().filter(|directory| directory.ends_with("node_modules")).last();
            let is_new = |directory: &&Path| {
                self.check_access(directory, Access::Read) == Err(DenialReason::Ungranted)
            };
            if let Some(directory) = outermost.filter(is_new) {
                files.get_or_insert_with(|| self.clone()).dependencies.push(directory.to_owned());
            }
        }
        files
    }

    /// Whether the real `path` is in the plugin's data, home or temp directory.
    pub(crate) fn is_in_own_directory(&self, path: &Path) -> bool {
        self.own_directories.iter().any(|(directory, _)| is_within(path, directory))
    }

    /// The plugin's data, home and temp directories, as far as they exist, each once.
    pub(crate) fn open_own_directories(&self) -> io::Result<Vec<Dir>> {
        let paths: HashSet<_> = self.own_directories.iter().map(|(directory, _)| directory).collect();
        let opened = paths.into_iter().map(|path| ambient::open_directory(path));
        opened
            .filter(|result| !matches!(result, Err(error) if error.kind() == io::ErrorKind::NotFound))
            .collect()
    }

    /// Creates each of the plugin's own directories that is an ancestor or a descendant of `path`.
    fn create_own_directories(&self, path: &Path) {
        for (directory, is_created) in &self.own_directories {
            if is_created.get().is_none() && (is_within(path, directory) || is_within(directory, path)) {
                // If this fails, so does the operation that needs the directory.
                is_created.get_or_init(|| drop(ambient::create_private_directory(directory)));
            }
        }
    }

    /// Creates the denial for `reason`. It names `requested_path`, as `real_path` may be confidential.
    fn create_denial(
        &self,
        requested_path: &Path,
        real_path: &Path,
        access: Access,
        reason: DenialReason,
    ) -> FileError {
        let action = if access.is_write() { "write" } else { "read" };
        let resource = requested_path.components().collect::<PathBuf>().display().to_string();
        let path = PathBuf::from(&resource);
        let grant = if access.is_write() { Grant::Write(path) } else { Grant::Read(path) };
        let denial_cause = match reason {
            DenialReason::Ungranted if access == Access::Import && self.is_sibling_json(real_path) => {
                DenialCause::SiblingJson(grant)
            }
            DenialReason::Ungranted if is_within(real_path, &self.policy.workspace) => {
                DenialCause::MissingInWorkspace(grant)
            }
            DenialReason::Ungranted => DenialCause::Missing(grant),
            DenialReason::DeniedDirectory => {
                DenialCause::Forbidden("that would reach a directory that is closed to plugins")
            }
            DenialReason::GitDirectory => DenialCause::Forbidden(
                "that would change a .git, which takes an --allow-write of the .git itself",
            ),
            DenialReason::ProtectedCode => DenialCause::Forbidden(
                "that would change the directory or the node_modules of a loaded plugin",
            ),
            DenialReason::RedirectsGrant => {
                DenialCause::Forbidden("that could turn a granted path into a link to elsewhere")
            }
            DenialReason::ForeignHardLink => DenialCause::Forbidden(
                "the path is a hard link to a file that may be elsewhere; replace it instead",
            ),
        };
        FileError::Denied(Denial::new(&self.policy.plugin, action, resource, denial_cause).into())
    }
}
