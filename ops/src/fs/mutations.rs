//! The operations that take or free disk space. Each is checked against the quota before it
//! changes anything, so a refused `writeFile` or `copyFile` leaves the old contents.

use std::io::{self, Read, Seek, Write};
use std::path::Path;

use cap_fs_ext::{DirExt, MetadataExt};

use super::descriptors::OpenDescriptor;
use super::disk_quota::DiskAccount;
use super::disk_usage::{BLOCK_BYTES, compute_cost, get_file_id};
use super::perform::{FileJob, SETTABLE_MODE, WritableTarget};
use super::request::{Mode, Position};
use super::system;
use crate::OpError;
use crate::grants::LastLink::Keep;
use crate::grants::{Access, CheckedPath, FileResult, OpenFlags};

/// The bytes that are copied between two checks for termination.
const COPY_STEP_BYTES: u64 = 16 << 20;

impl FileJob {
    /// Opens `path`, unless writing `content_bytes` to it would exceed the quota.
    pub fn open_file(
        &self,
        path: &str,
        flags: OpenFlags,
        mode: Mode,
        content_bytes: u64,
    ) -> FileResult<OpenDescriptor> {
        let requested = self.to_absolute_path(path)?;
        let checked = self.files.check_open(&requested, flags)?;
        let is_own = self.files.is_in_own_directory(checked.real_path());
        let mut change = None;
        if is_own && flags.is_write() {
            let mut account = DiskAccount::lock(self);
            let old_length = checked.metadata().ok().map(|metadata| metadata.len());
            let old_cost = old_length.map_or(0, compute_cost);
            // Otherwise the open fails with `ENOENT` or `EEXIST`, which takes precedence.
            if old_length.map_or(flags.create, |_| !flags.exclusive) {
                let kept_length = old_length.filter(|_| flags.append && !flags.truncate).unwrap_or(0);
                account.check_growth(old_cost, compute_cost(kept_length.saturating_add(content_bytes)))?;
            }
            change = Some((account, old_cost));
        }
        let open = self.files.open_checked(&requested, &checked, flags, mode)?;
        let metadata = open.file.metadata()?;
        if let Some((mut account, old_cost)) = change {
            account.record_change(old_cost, compute_cost(metadata.len()));
        }
        // A file with several names may have one in the plugin's own directories.
        let is_counted = metadata.is_file() && (is_own || flags.is_write() && metadata.nlink() > 1);
        Ok(OpenDescriptor::new(open, get_file_id(&metadata), flags.append, is_counted))
    }

    pub fn write_bytes(
        &self,
        descriptor: &OpenDescriptor,
        data: &[u8],
        position: Position,
    ) -> FileResult<usize> {
        let mut file = &descriptor.open.file;
        let compute_end = |length| compute_write_end(descriptor, length, position, data.len() as u64);
        self.resize_within_quota(descriptor, compute_end, || match position {
            Some(position) => system::write_at(file, data, position),
            None => file.write(data),
        })
    }

    pub fn write_file(
        &self,
        path: &str,
        flags: OpenFlags,
        mode: Mode,
        data: &[u8],
    ) -> FileResult<OpenDescriptor> {
        let descriptor = self.open_file(path, flags, mode, data.len() as u64)?;
        let compute_end = |length| compute_write_end(&descriptor, length, None, data.len() as u64);
        self.resize_within_quota(&descriptor, compute_end, || {
            (&descriptor.open.file)
                .write_all(data)
                .map_err(|error| OpError::from(error).with_syscall("write", &[]))
        })?;
        Ok(descriptor)
    }

    pub fn truncate_file(&self, descriptor: &OpenDescriptor, length: u64) -> FileResult<()> {
        self.resize_within_quota(descriptor, |_| Ok(length), || descriptor.open.file.set_len(length))
    }

    pub fn copy_file(&self, from: &str, to: &str, exclusive: bool) -> FileResult<()> {
        let source = self.files.open_to_read(&self.to_absolute_path(from)?, Access::Read)?;
        let metadata = source.metadata()?;
        if !metadata.is_file() {
            // A device may never end.
            return Err(OpError::from_code(if metadata.is_dir() { "EISDIR" } else { "EINVAL" }).into());
        }
        let mode = system::get_mode(&metadata) & SETTABLE_MODE;
        let flags =
            OpenFlags { write_only: true, write: true, create: true, exclusive, ..OpenFlags::default() };
        let copy = self.open_file(to, flags, mode, metadata.len())?;
        if copy.file_id == get_file_id(&metadata) {
            return Ok(());
        }
        // This fails for a device, whose mode must not change.
        self.truncate_file(&copy, 0)?;
        let (source, mut sink) = (source.into_std(), copy.open.file.try_clone()?.into_std());
        let mut copied_bytes = 0;
        loop {
            if self.termination.is_cancelled() {
                return Err(OpError::terminated().into());
            }
            // The source may grow meanwhile, or report no length, as the files of `/sys` do.
            let remaining_bytes = source.metadata()?.len().saturating_sub(copied_bytes);
            let step_bytes =
                if remaining_bytes == 0 { BLOCK_BYTES } else { remaining_bytes.min(COPY_STEP_BYTES) };
            let compute_end = |_| Ok(copied_bytes + remaining_bytes.min(step_bytes));
            match self.resize_within_quota(&copy, compute_end, || {
                io::copy(&mut (&source).take(step_bytes), &mut sink)
            })? {
                0 => return Ok(system::chmod(&WritableTarget::Open(copy.into()), mode)?),
                count => copied_bytes += count,
            }
        }
    }

    /// Runs `create`, which adds a directory or a symbolic link at `path`.
    pub fn create_entry(
        &self,
        path: &CheckedPath,
        create: impl FnOnce() -> io::Result<()>,
    ) -> FileResult<()> {
        if !self.files.is_in_own_directory(path.real_path()) {
            return Ok(create()?);
        }
        let mut account = DiskAccount::lock(self);
        if path.metadata().is_err() {
            account.check_space(BLOCK_BYTES)?;
        }
        create()?;
        account.record_change(0, BLOCK_BYTES);
        Ok(())
    }

    pub fn remove_entry(&self, path: &str, is_directory: bool) -> FileResult<()> {
        let checked = self.check(path, Access::Remove, Keep)?;
        let (parent, name) = checked.entry();
        let remove =
            || if is_directory { parent.remove_dir(name) } else { parent.remove_file_or_symlink(name) };
        if !self.files.is_in_own_directory(checked.real_path()) {
            return Ok(remove()?);
        }
        let mut account = DiskAccount::lock(self);
        let metadata = checked.metadata()?;
        remove()?;
        account.record_removal(&metadata);
        Ok(())
    }

    pub fn rename_entry(&self, from: &str, to: &str) -> FileResult<()> {
        let [source, destination] =
            self.files.check_rename(&self.to_absolute_path(from)?, &self.to_absolute_path(to)?)?;
        let ((parent, name), (new_parent, new_name)) = (source.entry(), destination.entry());
        let [is_from_own, is_to_own] =
            [&source, &destination].map(|path| self.files.is_in_own_directory(path.real_path()));
        if !is_from_own && !is_to_own {
            return Ok(parent.rename(name, new_parent, new_name)?);
        }
        let mut account = DiskAccount::lock(self);
        let source_id = get_file_id(&source.metadata()?);
        let replaced = destination.metadata().ok();
        if replaced.as_ref().is_some_and(|metadata| get_file_id(metadata) == source_id) {
            return Ok(parent.rename(name, new_parent, new_name)?);
        }
        let (moved_bytes, moved_files) =
            if is_from_own == is_to_own { (0, Vec::new()) } else { account.measure_tree(&source)? };
        if !is_from_own {
            account.check_growth(
                replaced.as_ref().map_or(0, |metadata| compute_cost(metadata.len())),
                moved_bytes,
            )?;
        } else if is_to_own
            && replaced.is_none()
            && source.real_path().parent() != destination.real_path().parent()
        {
            // A directory grows with each new name, and on most file systems never shrinks.
            account.check_space(0)?;
        }
        parent.rename(name, new_parent, new_name)?;
        if !is_to_own {
            // Some of the files may have another name that stays, so nothing is subtracted.
            account.record_possible_decrease();
            return Ok(());
        }
        account.record_change(0, moved_bytes);
        for descriptor in moved_files {
            descriptor.set_counted(true);
        }
        if let Some(metadata) = replaced {
            account.record_removal(&metadata);
        }
        Ok(())
    }

    pub fn link_file(&self, from: &str, to: &str) -> FileResult<()> {
        let [source, destination] =
            self.files.check_hard_link(&self.to_absolute_path(from)?, &self.to_absolute_path(to)?)?;
        if !self.files.is_in_own_directory(destination.real_path()) || destination.metadata().is_ok() {
            return self.files.create_hard_link(&source, &destination);
        }
        let mut account = DiskAccount::lock(self);
        let (cost, linked_files) = if self.files.is_in_own_directory(source.real_path()) {
            (BLOCK_BYTES, Vec::new())
        } else {
            account.measure_tree(&source)?
        };
        account.check_space(cost)?;
        self.files.create_hard_link(&source, &destination)?;
        account.record_change(0, cost);
        for descriptor in linked_files {
            descriptor.set_counted(true);
        }
        Ok(())
    }

    /// Returns `mode`, with the owner's read and search bits set if the quota has to measure `real_path`.
    pub fn keep_directory_readable(&self, real_path: &Path, mode: Mode) -> Mode {
        if self.files.is_in_own_directory(real_path) { mode | 0o500 } else { mode }
    }

    /// Runs `change` within the quota. `compute_end` maps the file's current length to its maximum length
    /// afterwards.
    fn resize_within_quota<T, E: Into<OpError>>(
        &self,
        descriptor: &OpenDescriptor,
        compute_end: impl FnOnce(u64) -> io::Result<u64>,
        change: impl FnOnce() -> Result<T, E>,
    ) -> FileResult<T> {
        let change = || change().map_err(Into::<OpError>::into);
        if !descriptor.is_counted() {
            return Ok(change()?);
        }
        let (mut account, file) = (DiskAccount::lock(self), &descriptor.open.file);
        let old_length = file.metadata()?.len();
        let (old_cost, new_cost) = (compute_cost(old_length), compute_cost(compute_end(old_length)?));
        if old_cost == new_cost {
            return Ok(change()?);
        }
        let quota_result = account.check_growth(old_cost, new_cost);
        // A new measurement may have found that the file is no longer under the quota.
        if !descriptor.is_counted() {
            return Ok(change()?);
        }
        quota_result?;
        let result = change();
        account.record_change(old_cost, compute_cost(file.metadata()?.len()));
        Ok(result?)
    }
}

/// The length of a file of `length` bytes once `byte_count` bytes are written at `position`.
fn compute_write_end(
    descriptor: &OpenDescriptor,
    length: u64,
    position: Position,
    byte_count: u64,
) -> io::Result<u64> {
    let start = match position {
        _ if byte_count == 0 => return Ok(length),
        // Linux appends whatever the position, and other systems do not.
        _ if descriptor.is_append => length.max(position.unwrap_or(0)),
        Some(position) => position,
        None => (&descriptor.open.file).stream_position()?,
    };
    Ok(length.max(start.saturating_add(byte_count)))
}
