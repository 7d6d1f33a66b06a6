//! Reads the version of a plugin that is to run: the files at its path, or the version that the store has approved.

use std::sync::Arc;

use crate::formats::FORMATS;
use crate::packages::{InstalledVersion, Package};
use crate::policy::Lease;
use crate::supervisor::Plugin;
use crate::util::error::{Error, Result};
use crate::util::executor::run_blocking;

pub struct Version {
    pub package: Result<Arc<Package>>,
    /// Set for an update that has not started yet. Pass it to [`commit_or_roll_back`].
    pub unverified_update: Option<Arc<InstalledVersion>>,
    pub lease: Option<Lease>,
}

/// If `is_new`, sets the plugin's id from its files, even if they are invalid.
pub async fn read_version(plugin: &Arc<Plugin>, is_new: bool) -> Version {
    let reader = plugin.clone();
    let reading = run_blocking(move || {
        let plugin = &reader;
        let path = &plugin.load.path;
        plugin.limits.check()?;
        plugin.load.check_grants()?;
        if let Some(origin) = &plugin.load.version_source {
            let (approval, lease) = origin.lease_version(plugin.plugin_table()?.context())?;
            let approval = Arc::new(approval);
            let lease = Some(lease);
            let unverified_update = approval.is_unverified_update.then(|| approval.clone());
            return Ok((
                None,
                Version {
                    package: approval.read_package(FORMATS, Some(&plugin.config.home)).map(Arc::new),
                    unverified_update,
                    lease,
                },
            ));
        }
        plugin.config.protected_paths.protect_plugin(plugin);
        let package = FORMATS.read_package_in(path, Some(&plugin.config.home)).map(Arc::new);
        let declared_id = package.as_ref().ok().and_then(|package| package.id()).map(String::from);
        let id = is_new.then(|| declared_id.unwrap_or_else(|| FORMATS.read_provisional_id(path)));
        Ok((id, Version { package, unverified_update: None, lease: None }))
    });
    let (id, version) = reading.await.unwrap_or_else(|error| {
        (None, Version { package: Err(error), unverified_update: None, lease: None })
    });
    if let Some(id) = id {
        plugin.status.update(|status| status.id = id.into());
    }
    version
}

/// Reports an update's first start to the store. Returns whether the update was rolled back.
pub async fn commit_or_roll_back(
    plugin: &Arc<Plugin>,
    unverified_update: Arc<InstalledVersion>,
    failure: Option<Error>,
) -> bool {
    let reporter = plugin.clone();
    let reporting = run_blocking(move || match &reporter.load.version_source {
        Some(origin) => origin.commit_or_roll_back(
            reporter.plugin_table()?.context(),
            &unverified_update,
            failure.as_ref(),
        ),
        None => Ok(false),
    });
    reporting.await.unwrap_or_else(|error| {
        plugin.report_failure(error);
        false
    })
}

/// Drops `lease`, and deletes the plugin's data if it was discarded while the plugin ran.
pub async fn release_lease(plugin: &Plugin, lease: Option<Lease>) {
    let Some((origin, plugin_table)) = plugin.load.version_source.clone().zip(plugin.plugin_table().ok())
    else {
        return;
    };
    let deletion = run_blocking(move || {
        origin.release_lease(plugin_table.context(), lease);
        Ok(())
    });
    // A large tree must not delay a shutdown. The deletion continues, or the next change repeats it.
    let _ = tokio::time::timeout(plugin.limits.cleanup, deletion).await;
}

/// Checks an installed version again, as a new isolate may load files that the last one had not.
pub async fn verify_digest(package: &Package) -> Result<()> {
    match package.installed_version.clone() {
        Some(approval) => run_blocking(move || approval.verify_digest()).await,
        None => Ok(()),
    }
}
