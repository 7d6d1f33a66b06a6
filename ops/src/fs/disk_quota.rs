//! The quota over a plugin's data and temp directories.
//!
//! Usage is measured from the disk, so the quota holds across restarts. The directories are measured at the
//! first change that needs space, and each change then adjusts that total. They are measured again
//! periodically, as other processes may change them and directories themselves grow.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;
use parking_lot::{Mutex, MutexGuard};

use super::descriptors::OpenDescriptor;
use super::disk_usage::{Measurement, compute_cost, get_file_id};
use super::perform::FileJob;
use crate::grants::{CheckedPath, Files};
use crate::{OpError, OpResult};

/// A total is used for this many times as long as measuring took, so measuring costs about 1%.
const LIFETIME_FACTOR: u32 = 100;
const MIN_LIFETIME: Duration = Duration::from_millis(250);
/// The same factor for a total that is about to refuse a write.
const REFUSAL_LIFETIME_FACTOR: u32 = 4;

pub struct DiskQuota {
    limit: u64,
    usage: Mutex<Option<Usage>>,
}

struct Usage {
    bytes: u64,
    /// Whether `bytes` may include a file that is gone: one that was moved out, or unlinked while it
    /// had another name or was open.
    may_be_too_high: bool,
    /// The policy under which it was measured. A new one may name other directories.
    files: Weak<Files>,
    measured_at: Instant,
    measuring_time: Duration,
}

/// Exclusive access to the total. Hold it from before a change is checked until it is recorded.
pub struct DiskAccount<'a> {
    job: &'a FileJob,
    usage: MutexGuard<'a, Option<Usage>>,
}

impl DiskQuota {
    pub fn new(limit: u64) -> Self {
        Self { limit, usage: Mutex::default() }
    }
}

impl<'a> DiskAccount<'a> {
    pub fn lock(job: &'a FileJob) -> Self {
        Self { job, usage: job.disk_quota.usage.lock() }
    }

    /// Fails with `EDQUOT` unless something that costs `old_bytes` can grow to `new_bytes`.
    pub fn check_growth(&mut self, old_bytes: u64, new_bytes: u64) -> OpResult<()> {
        if new_bytes > old_bytes { self.check_space(new_bytes - old_bytes) } else { Ok(()) }
    }

    /// Fails with `EDQUOT` unless the total and `extra_bytes` are within the limit.
    pub fn check_space(&mut self, extra_bytes: u64) -> OpResult<()> {
        let limit = self.job.disk_quota.limit;
        let is_within_limit = |usage: &Usage| usage.bytes.saturating_add(extra_bytes) <= limit;
        let is_current = |usage: &Usage| {
            let lifetime = match (is_within_limit(usage), usage.may_be_too_high) {
                (true, _) => MIN_LIFETIME.max(usage.measuring_time * LIFETIME_FACTOR),
                (false, false) => usage.measuring_time * REFUSAL_LIFETIME_FACTOR,
                (false, true) => Duration::ZERO,
            };
            usage.files.as_ptr() == Arc::as_ptr(&self.job.files) && usage.measured_at.elapsed() < lifetime
        };
        if !self.usage.as_ref().is_some_and(is_current) {
            *self.usage = Some(self.measure_usage()?);
        }
        if self.usage.as_ref().is_some_and(is_within_limit) {
            return Ok(());
        }
        let mut error = OpError::from_code("EDQUOT");
        error.message += &format!(
            " (the plugin's data and temp directories may hold {} MiB; delete files, or raise --disk)",
            limit >> 20
        );
        Err(error)
    }

    /// Records that something that cost `old_bytes` now costs `new_bytes`.
    pub fn record_change(&mut self, old_bytes: u64, new_bytes: u64) {
        if let Some(usage) = &mut *self.usage {
            usage.bytes = usage.bytes.saturating_add(new_bytes).saturating_sub(old_bytes);
        }
    }

    /// Records that a name was removed, whose entry had this `metadata`.
    pub fn record_removal(&mut self, metadata: &Metadata) {
        let is_linked = !metadata.is_dir() && metadata.nlink() > 1;
        if is_linked || self.job.descriptors.contains_file(get_file_id(metadata)) {
            self.record_possible_decrease();
        } else {
            self.record_change(compute_cost(metadata.len()), 0);
        }
    }

    /// Forces a new measurement before a change is rejected.
    pub fn record_possible_decrease(&mut self) {
        if let Some(usage) = &mut *self.usage {
            usage.may_be_too_high = true;
        }
    }

    /// The cost of what is at `path` with all that is below it, and the open files among that.
    pub fn measure_tree(&self, path: &CheckedPath) -> io::Result<(u64, Vec<Arc<OpenDescriptor>>)> {
        let (mut measurement, mut open_files) = self.start_measurement();
        let metadata = path.metadata()?;
        measurement.add_entry(&metadata);
        if metadata.is_dir() {
            measurement.add_tree(path.open_directory()?)?;
        }
        open_files.retain(|descriptor| !measurement.missing_files.contains(&descriptor.file_id));
        Ok((measurement.bytes, open_files))
    }

    fn measure_usage(&self) -> io::Result<Usage> {
        let started_at = Instant::now();
        let (mut measurement, open_files) = self.start_measurement();
        for directory in self.job.files.open_own_directories()? {
            measurement.add_tree(directory)?;
        }
        let mut may_be_too_high = false;
        let missing_files = measurement.missing_files.clone();
        for descriptor in
            open_files.iter().filter(|open| open.is_counted() && missing_files.contains(&open.file_id))
        {
            let metadata = descriptor.open.file.metadata()?;
            if metadata.nlink() > 0 {
                // All its hard links are outside the plugin's directories.
                descriptor.set_counted(false);
            } else if measurement.missing_files.contains(&descriptor.file_id) {
                // An unlinked file keeps its blocks until it is closed.
                measurement.add_entry(&metadata);
                may_be_too_high = true;
            }
        }
        Ok(Usage {
            bytes: measurement.bytes,
            may_be_too_high,
            files: Arc::downgrade(&self.job.files),
            measured_at: Instant::now(),
            measuring_time: started_at.elapsed(),
        })
    }

    fn start_measurement(&self) -> (Measurement<'a>, Vec<Arc<OpenDescriptor>>) {
        let open_files = self.job.descriptors.list();
        let file_ids = open_files.iter().map(|descriptor| descriptor.file_id).collect();
        (Measurement::new(file_ids, &self.job.termination), open_files)
    }
}
