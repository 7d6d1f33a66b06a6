//! The timeouts and size limits that apply to every plugin.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{Result, bail};

const MIB: usize = 1 << 20;

/// How deeply arrays and objects may nest in a value that goes to a plugin.
pub(crate) const MAX_DEPTH: usize = 100;

/// The timeouts and resource limits of each plugin. Start from the default and change fields.
///
/// A call past its timeout fails with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), and a value
/// past its size limit with [`ErrorKind::LimitExceeded`](crate::ErrorKind::LimitExceeded).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// Maximum bytes of memory, on V8's heap and off it together. It must be at least 8 MiB.
    /// Default: 256 MiB.
    pub memory: usize,
    /// Maximum bytes in a plugin's data and temp directories together. Past this, writes there fail
    /// with `EDQUOT`. Default: 1 GiB.
    pub disk: u64,
    /// Timeout for importing the entry module, and again for running `setup`. Default: 10 s.
    pub activation: Duration,
    /// Timeout for one hook callback, event listener or renderer. Default: 10 s.
    pub hook: Duration,
    /// Timeout for one tool or command call. Default: 60 s.
    pub call: Duration,
    /// The maximum timeout that a manifest may request instead of [`Limits::call`], and that an MCP
    /// server may reach by reporting progress. Default: 600 s.
    pub longest_call: Duration,
    /// How long a timer or other work outside a call may run without yielding. Default: 10 s.
    pub background: Duration,
    /// Timeout for running calls to finish at an unload, and again for clean-up. Default: 2 s.
    pub cleanup: Duration,
    /// Maximum bytes of keys, text and numbers in one call's arguments. Default: 1 MiB.
    pub arguments: usize,
    /// Maximum bytes in one request to a provider, or one message to a channel. Default: 16 MiB.
    pub message: usize,
    /// Maximum bytes in one result, provider's event or message from a channel. Default: 4 MiB.
    pub result: usize,
    /// Maximum number of calls that are queued or running in one plugin. Default: 4,096.
    pub pending_calls: usize,
    /// Maximum number of hooks, tools and other registrations of one plugin. Default: 4,096.
    pub registrations: usize,
    /// Maximum number of descriptors of one plugin: one for each file, connection and child process,
    /// and one for each pipe of a child process. Default: 256.
    pub open_resources: usize,
    /// Maximum number of lines that a plugin logs per second; the rest are dropped. Default: 1,000.
    pub log_lines: u32,
    /// The delay before a respawn. It doubles with each recent crash. Default: 100 ms.
    pub backoff: Duration,
    /// How many crashes within [`Limits::crash_window`] quarantine a plugin. Default: 3.
    pub crashes: usize,
    /// How long a crash counts towards quarantine. Default: 60 s.
    pub crash_window: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 256 * MIB,
            disk: 1 << 30,
            activation: Duration::from_secs(10),
            hook: Duration::from_secs(10),
            call: Duration::from_secs(60),
            longest_call: Duration::from_secs(600),
            background: Duration::from_secs(10),
            cleanup: Duration::from_secs(2),
            arguments: MIB,
            message: 16 * MIB,
            result: 4 * MIB,
            pending_calls: 4096,
            registrations: 4096,
            open_resources: 256,
            log_lines: 1000,
            backoff: Duration::from_millis(100),
            crashes: 3,
            crash_window: Duration::from_secs(60),
        }
    }
}

impl Limits {
    /// Sets every timeout to `timeout`.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self {
            activation: timeout,
            hook: timeout,
            call: timeout,
            background: timeout,
            longest_call: timeout,
            cleanup: timeout,
            ..self
        }
    }

    /// Sets [`Limits::memory`], in mebibytes.
    #[must_use]
    pub fn with_memory_mib(self, mebibytes: usize) -> Self {
        Self { memory: mebibytes.saturating_mul(MIB), ..self }
    }

    /// Sets [`Limits::disk`], in mebibytes.
    #[must_use]
    pub fn with_disk_mib(self, mebibytes: u64) -> Self {
        Self { disk: mebibytes.saturating_mul(MIB as u64), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        // Below this V8 cannot read its own snapshot, and aborts.
        if self.memory < 8 * MIB {
            bail!(InvalidInput, "the memory limit must be at least 8 MiB");
        }
        Ok(())
    }
}
