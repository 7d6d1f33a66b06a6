//! Checks for write operations that depend on the state of the file system.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;

use super::checked::NULL_DEVICE;
use super::rules::is_git;
use super::walk::has_trailing_separator;
use super::{
    Access, CheckedPath, DenialReason, FileError, FileResult, Files, LastLink, OpenFile, OpenFlags, ambient,
    get_file_type,
};

/// The set of hard-linked files is outside the memory budget, so its size is limited.
const MAX_LINKED_FILE_COUNT: usize = 1 << 16;

impl Files {
    /// Checks that `requested_path` may be opened with `flags` by [`Files::open_checked`].
    pub(crate) fn check_open(&self, requested_path: &Path, flags: OpenFlags) -> FileResult<CheckedPath> {
        if requested_path.as_os_str() == NULL_DEVICE {
            return Ok(CheckedPath::new(requested_path.to_owned())?);
        }
        let access = if flags.is_write() { Access::Write } else { Access::Read };
        let keeps_link = flags.no_follow || flags.create && flags.exclusive;
        let path =
            self.check(requested_path, access, if keeps_link { LastLink::Keep } else { LastLink::Follow })?;
        if flags.create && has_trailing_separator(requested_path) {
            return Err(io::Error::from(ErrorKind::IsADirectory).into());
        }
        Ok(path)
    }

    /// Opens the `path` that [`Files::check_open`] returned for `requested_path` and `flags`.
    pub(crate) fn open_checked(
        &self,
        requested_path: &Path,
        path: &CheckedPath,
        flags: OpenFlags,
        mode: u32,
    ) -> FileResult<OpenFile> {
        let real = path.real_path().to_owned();
        if requested_path.as_os_str() == NULL_DEVICE {
            return Ok(OpenFile { file: path.open(OpenFlags { create: false, ..flags }, 0)?, real });
        }
        let file = path.open(flags, mode)?;
        let metadata = file.metadata()?;
        if flags.directory && !metadata.is_dir() {
            return Err(io::Error::from(ErrorKind::NotADirectory).into());
        }
        if flags.is_write() {
            self.check_no_foreign_links(requested_path, &metadata)?;
        }
        if flags.truncate && metadata.len() > 0 {
            file.set_len(0)?;
        }
        Ok(OpenFile { file, real })
    }

    /// Checks a change to the mode, the owner or the times of `requested_path`.
    pub(crate) fn check_change(&self, requested_path: &Path, last_link: LastLink) -> FileResult<CheckedPath> {
        let path = self.check(requested_path, Access::Write, last_link)?;
        self.check_no_foreign_links(requested_path, &path.metadata()?)?;
        Ok(path)
    }

    /// Checks a change through a descriptor, which may be read-only or older than this policy.
    pub(crate) fn check_open_file(&self, OpenFile { file, real }: &OpenFile) -> FileResult<()> {
        self.check_access(real, Access::Write)
            .map_err(|reason| self.create_denial(real, real, Access::Write, reason))?;
        self.check_no_foreign_links(real, &file.metadata()?)
    }

    /// Checks that `requested_path` may be removed recursively.
    pub(crate) fn check_tree(&self, requested_path: &Path) -> FileResult<CheckedPath> {
        let path = self.check(requested_path, Access::Remove, LastLink::Keep)?;
        if path.metadata()?.is_dir() && contains_git(path.real_path())? {
            return Err(self.create_denial(
                requested_path,
                path.real_path(),
                Access::Remove,
                DenialReason::GitDirectory,
            ));
        }
        Ok(path)
    }

    /// Checks the source and the destination of a rename.
    pub(crate) fn check_rename(&self, from: &Path, to: &Path) -> FileResult<[CheckedPath; 2]> {
        let source = self.check_tree(from)?;
        let metadata = source.metadata()?;
        let access = if metadata.is_file() { Access::Remove } else { Access::Link };
        let destination = self.check(to, access, LastLink::Keep)?;
        if has_trailing_separator(to) && !metadata.is_dir() {
            return Err(io::Error::from(ErrorKind::NotADirectory).into());
        }
        Ok([source, destination])
    }

    /// A hard link has the permissions of its own path, so `from` must be writable too.
    pub(crate) fn check_hard_link(&self, from: &Path, to: &Path) -> FileResult<[CheckedPath; 2]> {
        Ok([self.check_change(from, LastLink::Keep)?, self.check(to, Access::Link, LastLink::Keep)?])
    }

    /// Links the paths that [`Files::check_hard_link`] has returned.
    pub(crate) fn create_hard_link(&self, from: &CheckedPath, to: &CheckedPath) -> FileResult<()> {
        let ((directory, name), (new_directory, new_name)) = (from.entry(), to.entry());
        directory.hard_link(name, new_directory, new_name)?;
        let metadata = to.metadata()?;
        let mut linked_files = self.linked_files.lock();
        if linked_files.len() < MAX_LINKED_FILE_COUNT {
            linked_files.insert((metadata.dev(), metadata.ino()));
        }
        Ok(())
    }

    /// Checks the creation of a symbolic link at `requested_path`. `target` is checked at each use, and
    /// also here, as other programs follow the link unchecked.
    pub(crate) fn check_symlink(&self, target: &Path, requested_path: &Path) -> FileResult<CheckedPath> {
        let link = self.check(requested_path, Access::Link, LastLink::Keep)?;
        let target = link.real_path().parent().unwrap_or(link.real_path()).join(target);
        match self.check(&target, Access::Read, LastLink::Follow) {
            Err(denied @ FileError::Denied(_)) => Err(denied),
            _ => Ok(link),
        }
    }

    /// Denies a write to a file with hard links that the plugin did not create, as their paths are unknown.
    fn check_no_foreign_links(&self, requested_path: &Path, metadata: &Metadata) -> FileResult<()> {
        if metadata.is_dir()
            || metadata.nlink() <= 1
            || self.linked_files.lock().contains(&(metadata.dev(), metadata.ino()))
        {
            return Ok(());
        }
        Err(self.create_denial(requested_path, requested_path, Access::Write, DenialReason::ForeignHardLink))
    }
}

fn contains_git(real: &Path) -> io::Result<bool> {
    let mut directories = vec![PathBuf::from(real)];
    while let Some(directory) = directories.pop() {
        for entry in ambient::open_directory(&directory)?.entries()? {
            let entry = entry?;
            if is_git(&entry.file_name()) {
                return Ok(true);
            }
            if get_file_type(&entry)?.is_dir() {
                directories.push(directory.join(entry.file_name()));
            }
        }
    }
    Ok(false)
}
