//! What a first install finds under its id, and what belongs to an unmanaged plugin instead.

use std::fs;
use std::path::PathBuf;

use super::registry::{Registry, Version};
use super::{Disk, Source};
use crate::formats::FORMATS;
use crate::policy::claims::{find_config_file_claimant, get_unmanaged_config_file};
use crate::util::error::{Result, describe_io_error};
use crate::util::paths::{get_config_path, to_installed_directory_name};

/// Who uses `<home>/plugins/<id>/config.json` while no plugin with the id is installed.
enum ConfigFileOwner {
    Nobody,
    /// The unmanaged plugin whose directory contains the file.
    EnclosingPlugin,
    /// The unmanaged plugin at this path.
    Claimant(PathBuf),
}

impl Disk {
    /// Whether a plugin that is installed as `id` would get existing data, options or settings.
    pub(super) fn has_inheritable_data(&self, id: &str, registry: &Registry) -> bool {
        if registry.configs.contains_key(id) {
            return true;
        }
        if registry.discarded.contains(id) {
            return false;
        }
        let has_data_directory = !registry.is_discarded(id, 0)
            && self.list_plugin_directories("data", id, 0).iter().any(|path| path.exists());
        has_data_directory
            || self.root.join(super::settings::get_file_name(id, true)).exists()
            || self.find_config_file(id).exists()
                && matches!(self.find_config_file_owner(id), ConfigFileOwner::Nobody)
    }

    /// Keeps an unmanaged plugin's `config.json` from the first install of `version`, unless that is
    /// a copy of the same plugin. Call it inside [`Disk::update_registry`].
    pub(super) fn separate_config_file(&self, version: &Version) -> Result<()> {
        let id = &version.review.id;
        let (source, target) = match self.find_config_file_owner(id) {
            ConfigFileOwner::Nobody => return Ok(()),
            ConfigFileOwner::EnclosingPlugin => {
                (None, get_config_path(&self.home, &to_installed_directory_name(id, 0)))
            }
            ConfigFileOwner::Claimant(path) => (Some(path), get_unmanaged_config_file(&self.home, id)),
        };
        let directory = target.parent().unwrap_or(&target);
        fs::create_dir_all(directory).map_err(describe_io_error("create", directory))?;
        let Some(claimant_path) = source else { return Ok(()) };
        let default_file = get_config_path(&self.home, id);
        let result = if version.source == Source::Path(claimant_path) {
            fs::copy(&default_file, &target).map(drop)
        } else {
            fs::rename(&default_file, &target)
        };
        result.map_err(describe_io_error("write", &target))
    }

    fn find_config_file_owner(&self, id: &str) -> ConfigFileOwner {
        let default_file = get_config_path(&self.home, id);
        if default_file.parent().is_some_and(|directory| FORMATS.is_plugin_directory(directory)) {
            return ConfigFileOwner::EnclosingPlugin;
        }
        let is_in_use = default_file.exists() && !get_unmanaged_config_file(&self.home, id).exists();
        match find_config_file_claimant(&self.home, id) {
            Some(path) if is_in_use => ConfigFileOwner::Claimant(path),
            _ => ConfigFileOwner::Nobody,
        }
    }
}
