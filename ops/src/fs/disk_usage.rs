//! Measures what a directory tree costs against the disk quota.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use tokio_util::sync::CancellationToken;

/// Sizes are rounded up to this, and every name costs at least this, so empty files count too.
pub const BLOCK_BYTES: u64 = 4096;

/// A device and an inode.
pub type FileId = (u64, u64);

pub fn get_file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// The cost of an entry of `length` bytes. Holes count, as they can be filled without growth.
pub fn compute_cost(length: u64) -> u64 {
    length.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES)
}

/// A running total over any number of trees.
pub struct Measurement<'a> {
    pub bytes: u64,
    /// The open files that have not been found yet.
    pub missing_files: HashSet<FileId>,
    /// The files with several names that have been found.
    linked_files: HashSet<FileId>,
    termination: &'a CancellationToken,
}

impl<'a> Measurement<'a> {
    pub fn new(open_files: HashSet<FileId>, termination: &'a CancellationToken) -> Self {
        Self { bytes: 0, missing_files: open_files, linked_files: HashSet::new(), termination }
    }

    pub fn add_entry(&mut self, metadata: &Metadata) {
        let id = get_file_id(metadata);
        self.missing_files.remove(&id);
        let is_additional_link = !metadata.is_dir() && metadata.nlink() > 1 && !self.linked_files.insert(id);
        self.bytes =
            self.bytes.saturating_add(compute_cost(if is_additional_link { 0 } else { metadata.len() }));
    }

    /// Adds all entries below `root`. Renames can nest directories beyond the maximum path length, so the
    /// traversal uses handles, and holds two at a time.
    pub fn add_tree(&mut self, root: Dir) -> io::Result<()> {
        let mut unvisited = vec![self.add_entries(&root)?];
        let mut current = root;
        while let Some(names) = unvisited.last_mut() {
            if let Some(name) = names.pop() {
                let Some(child) = ignore_inaccessible(current.open_dir_nofollow(name))? else { continue };
                let subdirectories = self.add_entries(&child)?;
                if !subdirectories.is_empty() {
                    unvisited.push(subdirectories);
                    current = child;
                }
            } else {
                unvisited.pop();
                if !unvisited.is_empty() {
                    current = current.open_parent_dir(ambient_authority())?;
                }
            }
        }
        Ok(())
    }

    /// Adds the entries of `directory`, and returns the names of its subdirectories.
    fn add_entries(&mut self, directory: &Dir) -> io::Result<Vec<OsString>> {
        let mut subdirectories = Vec::new();
        for entry in ignore_inaccessible(directory.entries())?.into_iter().flatten() {
            if self.termination.is_cancelled() {
                return Err(ErrorKind::Interrupted.into());
            }
            let name = entry?.file_name();
            let Some(metadata) = ignore_inaccessible(directory.symlink_metadata(&name))? else { continue };
            self.add_entry(&metadata);
            if metadata.is_dir() {
                subdirectories.push(name);
            }
        }
        Ok(subdirectories)
    }
}

/// Another process may remove an entry or deny access to it. The plugin cannot do the latter.
fn ignore_inaccessible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(None),
        result => result.map(Some),
    }
}
