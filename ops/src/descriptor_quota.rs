//! Limits the file descriptors of each plugin, and of all plugins in a process together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{OpError, OpResult};

/// How many descriptors all plugins of this process hold.
static PROCESS_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The descriptors of one plugin.
pub struct DescriptorQuota {
    limit: usize,
    count: Arc<AtomicUsize>,
}

/// One descriptor, which counts until this is dropped.
pub struct DescriptorPermit {
    plugin_count: Arc<AtomicUsize>,
}

impl DescriptorQuota {
    pub fn new(limit: usize) -> Self {
        Self { limit, count: Arc::default() }
    }

    /// Fails with `EMFILE` above `limit`, and also if the plugin would hold more descriptors than remain
    /// for other plugins. A plugin that leaks descriptors thus takes at most half of the free ones.
    pub fn reserve(&self) -> OpResult<DescriptorPermit> {
        let plugin_count = self.count.fetch_add(1, Relaxed) + 1;
        let process_count = PROCESS_COUNT.fetch_add(1, Relaxed) + 1;
        let permit = DescriptorPermit { plugin_count: self.count.clone() };
        if plugin_count > self.limit {
            let message = format!(
                "a plugin may have {} descriptors open, for files, connections, programs and their pipes",
                self.limit
            );
            return Err(OpError::new("EMFILE", message));
        }
        // The last quarter is for the host, and for descriptors that are open only during one op.
        let process_limit = read_process_limit();
        if plugin_count > (process_limit / 4 * 3).saturating_sub(process_count) {
            let message = format!(
                "the plugin holds its share of the process's {process_limit} descriptors; \
                 close some, or raise the host's `ulimit -n`"
            );
            return Err(OpError::new("EMFILE", message));
        }
        Ok(permit)
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.plugin_count.fetch_sub(1, Relaxed);
        PROCESS_COUNT.fetch_sub(1, Relaxed);
    }
}

/// The soft `RLIMIT_NOFILE`, which the host may change at any time.
#[cfg(unix)]
fn read_process_limit() -> usize {
    let mut limits = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limits` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limits) };
    usize::try_from(limits.rlim_cur).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
fn read_process_limit() -> usize {
    usize::MAX
}
