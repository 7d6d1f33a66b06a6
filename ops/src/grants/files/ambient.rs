//! The path-based operations that the access check itself needs, with the host's ambient authority.

#![expect(clippy::disallowed_methods, reason = "checked paths are made from these")]

use std::io;
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, File};

/// Opens the directory at `real_path`. Fails if any component is a symbolic link.
pub fn open_directory(real_path: &Path) -> io::Result<Dir> {
    #[cfg(target_os = "linux")]
    {
        use rustix::{fs::OFlags, io::Errno};
        match open_without_links(real_path, OFlags::PATH | OFlags::DIRECTORY) {
            // Old kernels and some containers lack the call.
            Err(Errno::NOSYS | Errno::PERM) => {}
            opened => return Ok(opened?.into()),
        }
    }
    let is_name = |component: &Component| matches!(component, Component::Normal(_));
    let root: PathBuf = real_path.components().take_while(|component| !is_name(component)).collect();
    let root = Dir::open_ambient_dir(root, ambient_authority())?;
    real_path.components().filter(is_name).try_fold(root, |directory, name| directory.open_dir_nofollow(name))
}

/// Opens `real_path` for reading in one system call. Returns `None` on any error, such as a symbolic link
/// in the path.
#[cfg(target_os = "linux")]
pub fn open_canonical_file(real_path: &Path) -> Option<File> {
    use rustix::fs::OFlags;
    open_without_links(real_path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).ok().map(File::from)
}

#[cfg(not(target_os = "linux"))]
pub fn open_canonical_file(_: &Path) -> Option<File> {
    None
}

#[cfg(target_os = "linux")]
fn open_without_links(path: &Path, flags: rustix::fs::OFlags) -> rustix::io::Result<std::os::fd::OwnedFd> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub fn canonicalize(path: &Path) -> Option<PathBuf> {
    dunce::canonicalize(path).ok()
}

/// Canonicalizes `path` without following its last component.
pub fn canonicalize_entry(path: &Path) -> Option<PathBuf> {
    Some(canonicalize(path.parent()?)?.join(path.file_name()?))
}

pub fn has_entry(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_file(path: &Path) -> bool {
    path.is_file()
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
