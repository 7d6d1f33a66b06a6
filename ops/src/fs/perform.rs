//! Executes a file request, on the isolate's thread or a blocking thread.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf, is_separator};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::fs::Metadata;
use tokio_util::sync::CancellationToken;

use super::descriptors::{Descriptors, OpenDescriptor};
use super::disk_quota::DiskQuota;
use super::path_encoding::{decode_path, encode_path};
use super::request::{Descriptor, Mode, Reply, Request, Target};
use super::watches::Watches;
use super::{contents, system};
use crate::descriptor_quota::DescriptorPermit;
use crate::grants::LastLink::{self, Follow, Keep};
use crate::grants::{Access, CheckedPath, FileError, FileResult, Files};
use crate::{Budget, OpError};

const WRITE_OK: Mode = 2;
/// Excludes the setuid and setgid bits.
pub const SETTABLE_MODE: Mode = 0o1777;

/// The state that one request needs.
pub struct FileJob {
    pub files: Arc<Files>,
    pub descriptors: Arc<Descriptors>,
    pub watches: Arc<Watches>,
    pub memory: Arc<Budget>,
    pub disk_quota: Arc<DiskQuota>,
    /// The descriptor permit of an `Open` request.
    pub permit: Option<DescriptorPermit>,
    pub cwd: PathBuf,
    pub termination: CancellationToken,
}

/// A file whose attributes the plugin may change.
pub enum WritableTarget {
    Entry(CheckedPath),
    Open(Arc<OpenDescriptor>),
}

impl FileJob {
    pub fn perform(mut self, request: &Request, data: &[u8]) -> FileResult<Reply> {
        let Self { files, descriptors, memory, .. } = &self;
        Ok(match request {
            Request::Open(path, flags, mode) => {
                let file = self.open_file(path, *flags, *mode, 0)?;
                Reply::Number(self.descriptors.add(file, self.permit.take()).into())
            }
            Request::Close(fd) => descriptors.close(*fd)?.into(),
            Request::Read(fd, length, position) => {
                contents::read_bytes(&descriptors.get(*fd)?.open.file, *length, *position, memory)?
            }
            Request::Write(fd, position) => {
                let descriptor = descriptors.get(*fd)?;
                if !descriptor.open.is_null_device() {
                    files.check_open_file(&descriptor.open)?;
                }
                Reply::Number(self.write_bytes(&descriptor, data, *position)? as f64)
            }
            Request::Truncate(fd, length) => {
                self.truncate_file(&*self.check_writable_descriptor(*fd)?, *length)?.into()
            }
            Request::Sync(fd) => descriptors.get(*fd)?.open.file.sync_all()?.into(),
            Request::ReadFile(Target::Fd(fd), as_text) => {
                contents::read_to_end(&descriptors.get(*fd)?.open.file, *as_text, memory)?
            }
            Request::ReadFile(Target::Path(path) | Target::Link(path), as_text) => contents::read_to_end(
                &files.open_to_read(&self.to_absolute_path(path)?, Access::Read)?,
                *as_text,
                memory,
            )?,
            Request::WriteFile(path, flags, mode, flush) => {
                let descriptor = self.write_file(path, *flags, *mode, data)?;
                if *flush { descriptor.open.file.sync_all()?.into() } else { Reply::Nothing }
            }
            Request::CopyFile(from, to, exclusive) => self.copy_file(from, to, *exclusive)?.into(),
            Request::Stat(target) | Request::StatIfThere(target) => {
                Reply::Numbers(system::to_stats_fields(&self.read_metadata(target)?))
            }
            Request::Statfs(path) => Reply::Numbers(system::statfs(&self.check_existing(path)?)?),
            Request::Access(path, mode) => self.check_access(path, *mode)?.into(),
            Request::Realpath(path) => to_path_reply(self.check_existing(path)?.real_path()),
            Request::Readlink(path) => to_path_reply(&self.check(path, Access::Probe, Keep)?.read_link()?),
            Request::Readdir(path) => {
                contents::list_directory(files, &self.check(path, Access::Read, Follow)?, memory)?
            }
            Request::Mkdir(path, mode) => self.create_directory(path, *mode)?.into(),
            // A checked path has these components resolved, and would name another directory.
            Request::Rmdir(path) | Request::CheckTree(path) if ends_in_dots(path) => {
                self.check_existing(path)?;
                let is_parent = path.trim_end_matches(is_separator).ends_with("..");
                return Err(OpError::from_code(if is_parent { "ENOTEMPTY" } else { "EINVAL" }).into());
            }
            Request::Rename(from, to) if ends_in_dots(from) || ends_in_dots(to) => {
                return Err(OpError::from_code("EBUSY").into());
            }
            Request::Rmdir(path) => self.remove_entry(path, true)?.into(),
            Request::Unlink(path) => self.remove_entry(path, false)?.into(),
            Request::CheckTree(path) => files.check_tree(&self.to_absolute_path(path)?).map(drop)?.into(),
            Request::Rename(from, to) => self.rename_entry(from, to)?.into(),
            Request::Link(from, to) => self.link_file(from, to)?.into(),
            Request::Symlink(target, path) => {
                let target = decode_path(target);
                let link = files.check_symlink(&target, &self.to_absolute_path(path)?)?;
                self.create_entry(&link, || system::symlink(&target, &link))?.into()
            }
            Request::Chmod(target, mode) => self.change_mode(target, mode & SETTABLE_MODE)?.into(),
            Request::Chown(target, user, group) => {
                system::chown(&self.check_writable_target(target)?, *user, *group)?.into()
            }
            Request::Utimes(target, accessed, modified) => set_times(
                &self.check_writable_target(target)?,
                to_system_time(*accessed)?,
                to_system_time(*modified)?,
            )?
            .into(),
            Request::Watch(path) => {
                let file = files.open_to_read(&self.to_absolute_path(path)?, Access::Read)?;
                Reply::Number(self.watches.add(&file)?.into())
            }
            Request::Unwatch(id) => self.watches.remove(*id)?.into(),
            Request::Changes(()) => return Err(OpError::from_code("EINVAL").into()),
        })
    }

    pub fn to_absolute_path(&self, path: &str) -> io::Result<PathBuf> {
        if path.is_empty() { Err(ErrorKind::NotFound.into()) } else { Ok(self.cwd.join(decode_path(path))) }
    }

    pub fn check(&self, path: &str, access: Access, last: LastLink) -> FileResult<CheckedPath> {
        self.files.check(&self.to_absolute_path(path)?, access, last)
    }

    fn check_existing(&self, path: &str) -> FileResult<CheckedPath> {
        let path = self.check(path, Access::Probe, Follow)?;
        path.metadata()?;
        Ok(path)
    }

    fn check_writable_descriptor(&self, fd: Descriptor) -> FileResult<Arc<OpenDescriptor>> {
        let descriptor = self.descriptors.get(fd)?;
        self.files.check_open_file(&descriptor.open)?;
        Ok(descriptor)
    }

    fn check_writable_target(&self, target: &Target) -> FileResult<WritableTarget> {
        Ok(match target {
            Target::Path(path) => {
                WritableTarget::Entry(self.files.check_change(&self.to_absolute_path(path)?, Follow)?)
            }
            Target::Link(path) => {
                WritableTarget::Entry(self.files.check_change(&self.to_absolute_path(path)?, Keep)?)
            }
            Target::Fd(fd) => WritableTarget::Open(self.check_writable_descriptor(*fd)?),
        })
    }

    fn read_metadata(&self, target: &Target) -> FileResult<Metadata> {
        Ok(match target {
            Target::Path(path) => self.check(path, Access::Probe, Follow)?.metadata()?,
            Target::Link(path) => self.check(path, Access::Probe, Keep)?.metadata()?,
            Target::Fd(fd) => self.descriptors.get(*fd)?.open.file.metadata()?,
        })
    }

    fn check_access(&self, path: &str, mode: Mode) -> FileResult<()> {
        let checked = self.check_existing(path)?;
        if mode & WRITE_OK != 0 && self.check(path, Access::Write, Follow).is_err() {
            return Err(OpError::from_code("EACCES").into());
        }
        Ok(system::access(&checked, mode)?)
    }

    fn create_directory(&self, path: &str, mode: Mode) -> FileResult<()> {
        match self.check(path, Access::Write, Keep) {
            // Packages create each directory from the root down, and expect `EEXIST` for those that exist.
            Err(FileError::Denied(_)) if self.check_existing(path).is_ok() => {
                Err(OpError::from_code("EEXIST").into())
            }
            checked => {
                let checked = checked?;
                let mode = self.keep_directory_readable(checked.real_path(), mode & SETTABLE_MODE);
                self.create_entry(&checked, || system::create_directory(&checked, mode))
            }
        }
    }

    fn change_mode(&self, target: &Target, mode: Mode) -> FileResult<()> {
        let target = self.check_writable_target(target)?;
        let (real_path, metadata) = match &target {
            WritableTarget::Entry(path) => (path.real_path(), path.metadata()?),
            WritableTarget::Open(descriptor) => (descriptor.open.real(), descriptor.open.file.metadata()?),
        };
        let mode = if metadata.is_dir() { self.keep_directory_readable(real_path, mode) } else { mode };
        Ok(system::chmod(&target, mode)?)
    }
}

/// Whether the last component of `path` is `.` or `..`.
fn ends_in_dots(path: &str) -> bool {
    matches!(path.trim_end_matches(is_separator).rsplit(is_separator).next(), Some("." | ".."))
}

fn to_path_reply(path: &Path) -> Reply {
    Reply::Text(encode_path(path.as_os_str()))
}

fn to_system_time(seconds: f64) -> io::Result<SystemTime> {
    if !seconds.is_finite() {
        return Err(ErrorKind::InvalidInput.into());
    }
    // Rounded to microseconds, which is the precision of an `f64` timestamp.
    let duration = Duration::from_micros((seconds.abs() * 1e6).round() as u64);
    let epoch = SystemTime::UNIX_EPOCH;
    let time = if seconds < 0.0 { epoch.checked_sub(duration) } else { epoch.checked_add(duration) };
    time.ok_or_else(|| ErrorKind::InvalidInput.into())
}

fn set_times(target: &WritableTarget, accessed: SystemTime, modified: SystemTime) -> io::Result<()> {
    match target {
        WritableTarget::Entry(path) => system::set_entry_times(path, accessed, modified),
        WritableTarget::Open(descriptor) => {
            let times = std::fs::FileTimes::new().set_accessed(accessed).set_modified(modified);
            descriptor.open.file.try_clone()?.into_std().set_times(times)
        }
    }
}
