//! Resolves a requested path to a [`CheckedPath`].

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf, is_separator};

use cap_std::fs::File;

use super::{Access, CheckedPath, DenialReason, FileResult, Files, OpenFlags, ambient};
use crate::OpError;

const MAX_PATH_BYTES: usize = 4096;
const MAX_LINK_COUNT: usize = 40;
/// How many components a path may have with its links expanded. Each costs a lookup of the whole prefix.
const MAX_COMPONENT_COUNT: usize = 4096;

/// Whether to follow a symbolic link in the last component of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastLink {
    /// Resolve to the link's target.
    Follow,
    /// Resolve to the link itself.
    Keep,
}

impl Files {
    /// Checks `access` to the absolute `requested_path`. Its last component need not exist.
    pub fn check(
        &self,
        requested_path: &Path,
        access: Access,
        last_link: LastLink,
    ) -> FileResult<CheckedPath> {
        if requested_path.as_os_str().len() >= MAX_PATH_BYTES {
            return Err(OpError::from_code("ENAMETOOLONG").into());
        }
        if access == Access::Probe && self.policy.is_granted_program_path(requested_path) {
            let real = match last_link {
                LastLink::Follow => ambient::canonicalize(requested_path),
                LastLink::Keep => ambient::canonicalize_entry(requested_path),
            };
            return Ok(CheckedPath::new(real.ok_or(io::Error::from(ErrorKind::NotFound))?)?);
        }
        let must_be_directory = has_trailing_separator(requested_path);
        let last_link = if must_be_directory && !access.is_write() { LastLink::Follow } else { last_link };
        let direct =
            self.normalize_if_allowed(requested_path, access).and_then(|real| CheckedPath::new(real).ok());
        let checked =
            match direct.filter(|checked| last_link == LastLink::Keep || checked.read_link().is_err()) {
                Some(checked) => checked,
                None => {
                    let real = self.resolve_path(requested_path, access, last_link)?;
                    self.check_access(&real, access)
                        .map_err(|reason| self.create_denial(requested_path, &real, access, reason))?;
                    CheckedPath::new(real)?
                }
            };
        if must_be_directory && checked.metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            return Err(io::Error::from(ErrorKind::NotADirectory).into());
        }
        Ok(checked)
    }

    /// Opens a file to read, in one system call if its path has no links.
    pub fn open_to_read(&self, requested_path: &Path, access: Access) -> FileResult<File> {
        match self.open_if_canonical(requested_path, access) {
            Some(file) => Ok(file),
            None => {
                Ok(self.check(requested_path, access, LastLink::Follow)?.open(OpenFlags::default(), 0)?)
            }
        }
    }

    /// The fast path of [`Files::open_to_read`]. Success also proves that `requested_path` is canonical.
    pub fn open_if_canonical(&self, requested_path: &Path, access: Access) -> Option<File> {
        let normalized = self
            .normalize_if_allowed(requested_path, access)
            .filter(|_| !has_trailing_separator(requested_path))?;
        ambient::open_canonical_file(&normalized)
    }

    /// Returns `requested_path` normalized, if it has no `..` and the rules allow `access` to it.
    fn normalize_if_allowed(&self, requested_path: &Path, access: Access) -> Option<PathBuf> {
        let mut normalized = PathBuf::with_capacity(requested_path.as_os_str().len());
        for component in requested_path.components() {
            if component == Component::ParentDir {
                return None;
            }
            normalized.push(component);
        }
        self.check_access(&normalized, access).ok()?;
        self.prepare_directories(&normalized, access);
        Some(normalized)
    }

    fn prepare_directories(&self, path: &Path, access: Access) {
        if !access.is_for_modules() {
            self.create_own_directories(path);
        }
    }

    /// Resolves symbolic links and `..` as the kernel would. An entry that the plugin may not probe does
    /// not affect the result, unless it is a link to a path that the plugin may probe.
    fn resolve_path(
        &self,
        requested_path: &Path,
        access: Access,
        last_link: LastLink,
    ) -> FileResult<PathBuf> {
        let traversal_access = if access.is_for_modules() { Access::Resolve } else { Access::Probe };
        let mut real = PathBuf::new();
        let mut remaining = split_reversed(requested_path);
        let mut link_count = 0;
        let mut component_count = remaining.len();
        while let Some(component) = remaining.pop() {
            if component.as_os_str() == ".." {
                self.check_access(&real, traversal_access)
                    .map_err(|reason| self.create_denial(requested_path, &real, access, reason))?;
                real.pop();
                continue;
            }
            real.push(component);
            if remaining.is_empty() && last_link == LastLink::Keep {
                break;
            }
            if let Err(reason) = self.check_access(&real, traversal_access) {
                let resolved =
                    (reason == DenialReason::Ungranted).then(|| ambient::canonicalize(&real)).flatten();
                real = resolved.ok_or_else(|| self.create_denial(requested_path, &real, access, reason))?;
                continue;
            }
            self.prepare_directories(&real, access);
            let entry = CheckedPath::new(real.clone())?;
            match entry.metadata() {
                Ok(metadata) if metadata.is_symlink() => {
                    link_count += 1;
                    let target = split_reversed(&entry.read_link()?);
                    component_count += target.len();
                    if link_count > MAX_LINK_COUNT || component_count > MAX_COMPONENT_COUNT {
                        return Err(OpError::from_code("ELOOP").into());
                    }
                    remaining.extend(target);
                    real.pop();
                }
                _ if remaining.is_empty() => {}
                Ok(metadata) if metadata.is_dir() => {}
                Ok(_) => return Err(io::Error::from(ErrorKind::NotADirectory).into()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(real)
    }
}

/// Returns the components of `path` in reverse order.
fn split_reversed(path: &Path) -> Vec<PathBuf> {
    path.iter().rev().filter(|component| *component != ".").map(PathBuf::from).collect()
}

/// Whether `path` ends in `/` or `/.`, which `Path` ignores.
pub(super) fn has_trailing_separator(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.strip_suffix(b".").unwrap_or(bytes).last().is_some_and(|&byte| is_separator(byte.into()))
}
