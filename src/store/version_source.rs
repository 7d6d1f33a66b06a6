//! Supplies the supervisor with the approved version of an installed plugin.

use std::time::Duration;

use isoplug_ops::grants::Grants;

use super::reconcile::Reconciler;
use super::registry::{Registry, Version};
use super::{Config, Disk, review};
use crate::formats::FORMATS;
use crate::packages::InstalledVersion;
use crate::policy::{self, Lease, ScopeContext};
use crate::util::error::{Error, Result, bail};
use crate::util::log::queue::{flush_files, log_warning};
use crate::util::text;

/// The maximum length of the error that the registry keeps for a failed update.
const MAX_FAILURE_BYTES: usize = 8 << 10;

/// The source of the versions of the installed plugin with this id.
#[derive(Debug)]
pub struct StoreVersionSource(pub String);

/// The parts of the registry whose change requires a plugin to restart.
#[derive(Clone, Debug, PartialEq)]
pub struct DeployedConfig {
    digest: String,
    staged_at: u64,
    config: Config,
}

impl DeployedConfig {
    pub fn new(Version { review, staged_at, .. }: &Version, registry: &Registry) -> Self {
        Self { digest: review.digest.clone(), staged_at: *staged_at, config: registry.get_config(&review.id) }
    }

    /// Whether the operator has revoked a grant or changed a secret since `previous`.
    pub fn revokes_since(&self, previous: &Self) -> bool {
        self.config.revokes_since(&previous.config)
    }
}

impl policy::VersionSource for StoreVersionSource {
    fn id(&self) -> &str {
        &self.0
    }

    fn lease_version(&self, scope: ScopeContext<'_>) -> Result<(InstalledVersion, Lease)> {
        let id = &self.0;
        let disk = Disk::from_extensions(scope.engine_extensions);
        let (registry, version, lease) = disk.lease_version_and_data(|registry| {
            let record = registry.get_record(id)?;
            if !record.enabled.covers(scope.workspace) {
                bail!(Unavailable, "plugin \"{id}\" is not enabled in this workspace; enable it, as with `isoplug enable {id}`");
            }
            Ok(&record.approved)
        })?;
        Reconciler::from_extensions(scope.extensions)
            .applied
            .lock()
            .insert(id.clone(), DeployedConfig::new(&version, &registry));
        let config = registry.get_config(id);
        let installed_version = InstalledVersion {
            grants: review::resolve_grant_paths(
                config.apply_to_grants(&version.review.grants),
                &lease.directory,
                scope.workspace,
            ),
            options: config.options,
            data_generation: registry.get_data_generation(id),
            is_unverified_update: registry.get_record(id)?.fallback.is_some(),
            ..to_unconfigured_version(&version, &lease)
        };
        Ok((installed_version, lease))
    }

    fn commit_or_roll_back(
        &self,
        scope: ScopeContext<'_>,
        update: &InstalledVersion,
        failure: Option<&Error>,
    ) -> Result<bool> {
        let disk = Disk::from_extensions(scope.engine_extensions);
        let mut is_committed = false;
        let is_rolled_back = disk.update_registry(|registry| {
            let Ok(record) = registry.get_record_mut(&self.0) else { return Ok(false) };
            if record.approved.review.digest != update.digest {
                // Another engine has already rolled back or replaced this version.
                return Ok(failure.is_some() && record.failed_update.is_some());
            }
            is_committed = failure.is_none();
            let Some((fallback, failure)) = record.fallback.take().zip(failure) else { return Ok(false) };
            record.failed_update =
                Some(text::truncate_with_ellipsis(&failure.to_string(), MAX_FAILURE_BYTES));
            let failed = std::mem::replace(&mut record.approved, fallback.clone());
            if let Err(error) = disk.restore_snapshot(&fallback, &failed, registry) {
                log_warning(format!("cannot restore the configuration of plugin \"{}\": {error}", self.0));
            }
            registry.add_stage(failed);
            Ok(true)
        })?;
        if is_committed && let Err(error) = save_defaults(disk, update) {
            log_warning(error.to_string());
        }
        Ok(is_rolled_back)
    }

    fn release_lease(&self, scope: ScopeContext<'_>, lease: Option<Lease>) {
        let disk = Disk::from_extensions(scope.engine_extensions);
        if disk.read_registry().is_ok_and(|registry| registry.discarded.contains(&self.0)) {
            // A queued record would recreate the log after another process has deleted it.
            flush_files();
        }
        drop(lease);
        let Ok(registry) = disk.read_registry() else { return };
        for (id, generation) in registry.list_discarded_data().filter(|(id, _)| *id == self.0) {
            if let Err(error) = disk.delete_unused_data(id, generation, Duration::ZERO) {
                log_warning(error.to_string());
            }
        }
    }
}

/// Adds the defaults of a committed update to its `config.json`.
fn save_defaults(disk: &Disk, InstalledVersion { id, directory, file, .. }: &InstalledVersion) -> Result<()> {
    let package =
        FORMATS.read_package(&file.as_ref().map_or(directory.clone(), |file| directory.join(file)))?;
    package.settings.iter().try_for_each(|settings| settings.save_defaults(&disk.find_config_file(id)))
}

/// Returns `version` with no grants and no options, for reading its files.
pub fn to_unconfigured_version(
    version @ Version { file, review, .. }: &Version,
    lease: &Lease,
) -> InstalledVersion {
    InstalledVersion {
        id: review.id.clone(),
        directory: lease.directory.clone(),
        file: file.clone(),
        digest: review.digest.clone(),
        origin: version.get_origin(),
        data_generation: 0,
        capabilities: review.capabilities.clone(),
        grants: Grants::none(),
        options: Default::default(),
        is_unverified_update: false,
    }
}
