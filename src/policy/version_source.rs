//! The interface through which the supervisor gets the versions of an installed plugin.

#![cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store approves"))]

use std::fmt::Debug;
use std::path::PathBuf;

use super::ScopeContext;
use crate::packages::InstalledVersion;
use crate::util::error::{Error, Result};
use crate::util::file_lock::FileLock;

/// Supplies the versions of an installed plugin. Its methods block.
pub trait VersionSource: Debug + Send + Sync {
    fn id(&self) -> &str;

    /// Returns the version that is approved for `scope`, with a lease on its files and its data.
    fn lease_version(&self, scope: ScopeContext<'_>) -> Result<(InstalledVersion, Lease)>;

    /// Commits `update` after its first activation, or rolls it back if that ended in `failure`. Returns
    /// whether it was rolled back.
    fn commit_or_roll_back(
        &self,
        scope: ScopeContext<'_>,
        update: &InstalledVersion,
        failure: Option<&Error>,
    ) -> Result<bool>;

    /// Drops the `lease` of a plugin that has stopped, and deletes its data if that was discarded.
    fn release_lease(&self, scope: ScopeContext<'_>, lease: Option<Lease>);
}

/// Keeps a directory of the store from being deleted, until this is dropped or the process exits.
pub struct Lease {
    pub directory: PathBuf,
    /// Shared locks on `directory` and, for a running version, on the plugin's data.
    pub locks: Vec<FileLock>,
}
