//! The steps of an activation that find a plugin's stored state: its storage id and its `config.json`.

use std::path::PathBuf;
use std::sync::Arc;

use crate::formats::FORMATS;
use crate::packages::Package;
use crate::policy::claims::ClaimRequest;
use crate::supervisor::Plugin;
use crate::util::error::Result;
use crate::util::executor::run_blocking;
use crate::util::paths::find_installed_config_file;

/// Sets [`Package::storage_id`] for a plugin that holds its id in the scope.
pub async fn claim_storage(plugin: &Arc<Plugin>, package: &Arc<Package>) -> Result<()> {
    claim_storage_as(plugin, package, &plugin.id(), true).await.map(drop)
}

/// As [`claim_storage`], before the plugin holds `id`. Returns false, and claims nothing, if there is
/// unclaimed data, because plugins that load in parallel must claim that in load order.
pub async fn try_claim_storage(plugin: &Arc<Plugin>, package: &Arc<Package>, id: &str) -> Result<bool> {
    claim_storage_as(plugin, package, id, false).await
}

async fn claim_storage_as(
    plugin: &Arc<Plugin>,
    package: &Arc<Package>,
    id: &str,
    holds_id: bool,
) -> Result<bool> {
    if package.installed_version.is_some() || package.storage_id.get().is_some() {
        return Ok(true);
    }
    let (plugin, package, id) = (plugin.clone(), package.clone(), id.to_owned());
    run_blocking(move || {
        let request = build_claim_request(&plugin, &package, &id);
        if !holds_id && request.has_unclaimed_data(&plugin.scope) {
            return Ok(false);
        }
        let storage_id = request.claim_storage_id(&plugin.scope)?;
        package.storage_id.get_or_init(|| storage_id);
        Ok(true)
    })
    .await
}

/// Reads `config.json`, once the plugin holds its id.
///
/// A version that replaces another adds its defaults to the file only after it has started, because
/// the previous version may reject them.
pub async fn load_config_file(plugin: &Arc<Plugin>, package: &Arc<Package>) -> Result<()> {
    if package.settings.as_ref().is_none_or(|settings| settings.values().is_some()) {
        return Ok(());
    }
    let (plugin, package) = (plugin.clone(), package.clone());
    run_blocking(move || {
        let Some(settings) = &package.settings else { return Ok(()) };
        let file = find_config_file(&plugin, &package)?;
        if !is_unverified_update(&package)
            && !has_been_active(&plugin)
            && let Err(error) = settings.save_defaults(&file)
        {
            plugin.report_failure(error);
        }
        plugin.get_option_layers(&package).resolve_config_file(settings, &file)
    })
    .await
}

/// Saves the defaults that [`load_config_file`] deferred. The store saves those of an update.
pub async fn save_defaults_after_reload(plugin: &Arc<Plugin>, package: &Arc<Package>) {
    let is_reload = || plugin.package().is_ok_and(|previous| !Arc::ptr_eq(&previous, package));
    if package.settings.is_none() || is_unverified_update(package) || !is_reload() {
        return;
    }
    let (owner, package) = (plugin.clone(), package.clone());
    let saving = run_blocking(move || {
        let file = find_config_file(&owner, &package)?;
        package.settings.iter().try_for_each(|settings| settings.save_defaults(&file))
    });
    if let Err(error) = saving.await {
        plugin.report_failure(error);
    }
}

fn is_unverified_update(package: &Package) -> bool {
    package.installed_version.as_ref().is_some_and(|approval| approval.is_unverified_update)
}

fn has_been_active(plugin: &Plugin) -> bool {
    plugin.get_state_and_instance().1.is_some()
}

fn find_config_file(plugin: &Plugin, package: &Package) -> Result<PathBuf> {
    let id = plugin.id();
    if package.installed_version.is_some() {
        return Ok(find_installed_config_file(&plugin.config.home, &id));
    }
    build_claim_request(plugin, package, &id).claim_config_file(plugin.shadows_installed_plugin())
}

fn build_claim_request<'a>(plugin: &'a Plugin, package: &'a Package, id: &'a str) -> ClaimRequest<'a> {
    let load_path = plugin.load.directory_entry.as_ref().unwrap_or(&plugin.load.path);
    ClaimRequest { home: &plugin.config.home, formats: FORMATS, id, package, load_path }
}
