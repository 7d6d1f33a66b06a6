//! The file operations that differ between systems, on Unix.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::fs::{File, FileExt, FileType, FileTypeExt, Metadata, MetadataExt};
use rustix::fs::{Access, AtFlags, Gid, Timespec, Timestamps, Uid};

use super::perform::WritableTarget;
use super::request::Mode;
use crate::grants::CheckedPath;

pub fn read_at(file: &File, bytes: &mut [u8], position: u64) -> io::Result<usize> {
    file.read_at(bytes, position)
}

pub fn write_at(file: &File, bytes: &[u8], position: u64) -> io::Result<usize> {
    file.write_at(bytes, position)
}

pub fn get_mode(metadata: &Metadata) -> Mode {
    metadata.mode()
}

pub fn to_type_bits(file_type: FileType) -> Mode {
    let bits = [
        (file_type.is_file(), 0o100_000),
        (file_type.is_dir(), 0o040_000),
        (file_type.is_symlink(), 0o120_000),
        (file_type.is_fifo(), 0o010_000),
        (file_type.is_socket(), 0o140_000),
        (file_type.is_char_device(), 0o020_000),
        (file_type.is_block_device(), 0o060_000),
    ];
    bits.into_iter().find_map(|(is_match, bits)| is_match.then_some(bits)).unwrap_or(0)
}

/// The fields of Node's `Stats` in its order, each time as seconds and nanoseconds.
pub fn to_stats_fields(metadata: &Metadata) -> Vec<f64> {
    let birth_time =
        metadata.created().ok().and_then(|time| time.into_std().duration_since(std::time::UNIX_EPOCH).ok());
    let birth_time = birth_time.unwrap_or_default();
    let identity = [
        metadata.dev(),
        metadata.mode().into(),
        metadata.nlink(),
        metadata.uid().into(),
        metadata.gid().into(),
    ];
    let extent = [metadata.rdev(), metadata.blksize(), metadata.ino(), metadata.size(), metadata.blocks()];
    let times = [
        [metadata.atime(), metadata.atime_nsec()],
        [metadata.mtime(), metadata.mtime_nsec()],
        [metadata.ctime(), metadata.ctime_nsec()],
        [birth_time.as_secs() as i64, birth_time.subsec_nanos().into()],
    ];
    let counts = identity.into_iter().chain(extent).map(|count| count as f64);
    counts.chain(times.into_iter().flatten().map(|part| part as f64)).collect()
}

/// The fields of Node's `StatFs` in its order.
pub fn statfs(path: &CheckedPath) -> io::Result<Vec<f64>> {
    let statistics = match path.open_directory() {
        Ok(directory) => rustix::fs::fstatfs(directory)?,
        Err(_) => rustix::fs::fstatfs(path.entry().0)?,
    };
    let counts = [
        statistics.f_blocks,
        statistics.f_bfree,
        statistics.f_bavail,
        statistics.f_files,
        statistics.f_ffree,
    ];
    Ok([statistics.f_type as f64, statistics.f_bsize as f64]
        .into_iter()
        .chain(counts.map(|count| count as f64))
        .collect())
}

pub fn access(path: &CheckedPath, mode: Mode) -> io::Result<()> {
    let (directory, name) = path.entry();
    let requested = Access::from_bits_truncate(mode as _);
    Ok(rustix::fs::accessat(directory, name, requested, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn create_directory(path: &CheckedPath, mode: Mode) -> io::Result<()> {
    let (directory, name) = path.entry();
    Ok(rustix::fs::mkdirat(directory, name, rustix::fs::Mode::from_raw_mode(mode as _))?)
}

pub fn symlink(target: &Path, link: &CheckedPath) -> io::Result<()> {
    let (directory, name) = link.entry();
    directory.symlink_contents(target, name)
}

pub fn chmod(target: &WritableTarget, mode: Mode) -> io::Result<()> {
    let (directory, name) = match target {
        WritableTarget::Entry(path) => path.entry(),
        WritableTarget::Open(descriptor) => {
            return Ok(rustix::fs::fchmod(
                &descriptor.open.file,
                rustix::fs::Mode::from_raw_mode(mode as _),
            )?);
        }
    };
    let name = CString::new(name.as_bytes())?;
    // Linux's `fchmodat` system call has no `AT_SYMLINK_NOFOLLOW`, which the C library emulates.
    // SAFETY: the descriptor is open and `name` is NUL-terminated, both until the call returns.
    let status =
        unsafe { libc::fchmodat(directory.as_raw_fd(), name.as_ptr(), mode as _, libc::AT_SYMLINK_NOFOLLOW) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn chown(target: &WritableTarget, user: Option<u32>, group: Option<u32>) -> io::Result<()> {
    let (user, group) = (user.map(Uid::from_raw_unchecked), group.map(Gid::from_raw_unchecked));
    Ok(match target {
        WritableTarget::Entry(path) => {
            let (directory, name) = path.entry();
            rustix::fs::chownat(directory, name, user, group, AtFlags::SYMLINK_NOFOLLOW)
        }
        WritableTarget::Open(descriptor) => rustix::fs::fchown(&descriptor.open.file, user, group),
    }?)
}

pub fn convert_to_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// cap-std's own function panics for a time before 1970.
pub fn set_entry_times(path: &CheckedPath, accessed: SystemTime, modified: SystemTime) -> io::Result<()> {
    let convert = |time: SystemTime| {
        let timespec = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after_epoch) => Timespec::try_from(after_epoch),
            Err(before_epoch) => Timespec::try_from(before_epoch.duration()).map(|timespec| -timespec),
        };
        timespec.map_err(|_| io::Error::from(io::ErrorKind::InvalidInput))
    };
    let times = Timestamps { last_access: convert(accessed)?, last_modification: convert(modified)? };
    let (directory, name) = path.entry();
    Ok(rustix::fs::utimensat(directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
