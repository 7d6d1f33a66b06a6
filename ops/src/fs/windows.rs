//! The file operations that differ between systems, on Windows.

use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_fs_ext::{DirExt, MetadataExt, SystemTimeSpec};
use cap_std::fs::{File, FileExt, FileType, Metadata};

use super::perform::WritableTarget;
use super::request::Mode;
use crate::grants::CheckedPath;

pub fn read_at(file: &File, bytes: &mut [u8], position: u64) -> io::Result<usize> {
    preserve_position(file, || file.seek_read(bytes, position))
}

pub fn write_at(file: &File, bytes: &[u8], position: u64) -> io::Result<usize> {
    preserve_position(file, || file.seek_write(bytes, position))
}

fn preserve_position(mut file: &File, transfer: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
    let position = file.stream_position()?;
    let count = transfer();
    file.seek(SeekFrom::Start(position)).and(count)
}

pub fn get_mode(metadata: &Metadata) -> Mode {
    to_type_bits(metadata.file_type()) | if metadata.permissions().readonly() { 0o444 } else { 0o666 }
}

pub fn to_type_bits(file_type: FileType) -> Mode {
    match (file_type.is_symlink(), file_type.is_dir()) {
        (true, _) => 0o120_000,
        (_, true) => 0o040_000,
        _ => 0o100_000,
    }
}

/// The fields of Node's `Stats` in its order, each time as seconds and nanoseconds.
pub fn to_stats_fields(metadata: &Metadata) -> Vec<f64> {
    let size = metadata.len();
    let counts = [
        metadata.dev(),
        get_mode(metadata).into(),
        metadata.nlink(),
        0,
        0,
        0,
        4096,
        metadata.ino(),
        size,
        size.div_ceil(512),
    ];
    let times =
        [metadata.accessed(), metadata.modified(), metadata.modified(), metadata.created()].map(|time| {
            let since_epoch =
                time.ok().and_then(|time| time.into_std().duration_since(std::time::UNIX_EPOCH).ok());
            since_epoch
                .map_or([0, 0], |since_epoch| [since_epoch.as_secs(), since_epoch.subsec_nanos().into()])
        });
    counts.into_iter().chain(times.into_iter().flatten()).map(|number| number as f64).collect()
}

pub fn statfs(_: &CheckedPath) -> io::Result<Vec<f64>> {
    Err(ErrorKind::Unsupported.into())
}

pub fn access(path: &CheckedPath, mode: Mode) -> io::Result<()> {
    let is_denied = mode & 2 != 0 && path.metadata()?.permissions().readonly();
    if is_denied { Err(ErrorKind::PermissionDenied.into()) } else { Ok(()) }
}

pub fn create_directory(path: &CheckedPath, _: Mode) -> io::Result<()> {
    let (directory, name) = path.entry();
    directory.create_dir(name)
}

pub fn symlink(target: &Path, link: &CheckedPath) -> io::Result<()> {
    let (directory, name) = link.entry();
    DirExt::symlink(directory, target, name)
}

pub fn chmod(target: &WritableTarget, mode: Mode) -> io::Result<()> {
    let with_mode = |metadata: Metadata| {
        let mut permissions = metadata.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        permissions
    };
    match target {
        WritableTarget::Entry(path) => {
            let (directory, name) = path.entry();
            directory.set_symlink_permissions(name, with_mode(path.metadata()?))
        }
        WritableTarget::Open(descriptor) => {
            let file = &descriptor.open.file;
            file.set_permissions(with_mode(file.metadata()?))
        }
    }
}

/// Does nothing, as in Node: Windows has no such ids.
pub fn chown(_: &WritableTarget, _: Option<u32>, _: Option<u32>) -> io::Result<()> {
    Ok(())
}

/// As in Node, a name is read as UTF-8.
pub fn convert_to_path(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

pub fn set_entry_times(path: &CheckedPath, accessed: SystemTime, modified: SystemTime) -> io::Result<()> {
    let convert = |time| Some(SystemTimeSpec::Absolute(cap_std::time::SystemTime::from_std(time)));
    let (directory, name) = path.entry();
    directory.set_symlink_times(name, convert(accessed), convert(modified))
}
