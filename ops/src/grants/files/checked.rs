//! The types that file I/O accepts.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsMaybeDirExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, DirEntry, File, FileType, Metadata, OpenOptions};
use serde::Deserialize;

use super::ambient;

/// Every plugin may open this, but not change it.
pub(super) const NULL_DEVICE: &str = "/dev/null";

/// A path that passed the access check: an open directory and one name in it. No method follows a symbolic
/// link.
pub struct CheckedPath {
    directory: Dir,
    real_path: PathBuf,
}

/// A file that was opened through a [`CheckedPath`].
pub(crate) struct OpenFile {
    pub file: File,
    /// The file's canonical path when it was opened, against which later writes are checked.
    pub(super) real: PathBuf,
}

impl OpenFile {
    pub fn real(&self) -> &Path {
        &self.real
    }

    pub fn is_null_device(&self) -> bool {
        self.real.as_os_str() == NULL_DEVICE
    }
}

/// How to open a file. The default is to read it.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OpenFlags {
    pub write_only: bool,
    pub write: bool,
    pub append: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub sync: bool,
    pub no_follow: bool,
    pub directory: bool,
}

impl OpenFlags {
    pub fn is_write(self) -> bool {
        self.write || self.create || self.truncate
    }
}

impl CheckedPath {
    pub(super) fn new(real: PathBuf) -> io::Result<Self> {
        Ok(Self { directory: ambient::open_directory(real.parent().unwrap_or(&real))?, real_path: real })
    }

    /// The canonical path.
    pub fn real_path(&self) -> &Path {
        &self.real_path
    }

    /// The directory, and the name in it.
    pub(crate) fn entry(&self) -> (&Dir, &OsStr) {
        (&self.directory, self.real_path.file_name().unwrap_or(".".as_ref()))
    }

    /// Reads the entry's metadata.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.directory.symlink_metadata(self.entry().1)
    }

    /// Reads the target of the entry, which must be a symbolic link.
    pub fn read_link(&self) -> io::Result<PathBuf> {
        self.directory.read_link_contents(self.entry().1)
    }

    pub(crate) fn open_directory(&self) -> io::Result<Dir> {
        self.directory.open_dir_nofollow(self.entry().1)
    }

    /// Opens the entry without truncating it. `O_NONBLOCK` keeps a named pipe or a device from blocking.
    pub(super) fn open(&self, flags: OpenFlags, mode: u32) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(!flags.write_only).write(flags.is_write()).append(flags.append && flags.write);
        options.create(flags.create).create_new(flags.create && flags.exclusive);
        options.follow(FollowSymlinks::No).maybe_dir(true).nonblock(true).sync(flags.sync);
        #[cfg(unix)]
        {
            use cap_std::fs::OpenOptionsExt;
            options.mode(mode & 0o777).custom_flags(libc::O_NOCTTY);
        }
        #[cfg(not(unix))]
        let _ = mode;
        self.directory.open_with(self.entry().1, &options)
    }
}

/// Returns the type of `entry`, with a `stat` on file systems that omit it from listings.
pub(crate) fn get_file_type(entry: &DirEntry) -> io::Result<FileType> {
    let listed = entry.file_type()?;
    if listed == FileType::unknown() { Ok(entry.metadata()?.file_type()) } else { Ok(listed) }
}
