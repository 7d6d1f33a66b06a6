//! Saves a plugin's configuration before an update, and restores it if the update is rolled back.
//!
//! Grants and secrets are not part of it, because a rollback must not undo a revocation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::registry::{Registry, Version};
use super::settings::SettingValues;
use super::{Disk, disk};
use crate::packages::Settings;
use crate::util::error::{Result, describe_io_error};
use crate::util::paths::to_directory_name;

const SNAPSHOT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Snapshot {
    version: u64,
    /// The digest and the staging time of the plugin version that had `configuration`.
    digest: String,
    staged_at: u64,
    configuration: Configuration,
}

/// A part is `None` if its file could not be read.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Configuration {
    options: Map<String, Value>,
    /// The text of `config.json`.
    config_file: Option<String>,
    settings: Option<Vec<SettingValues>>,
}

/// The snapshot from before an update, and the one that a rollback replaced.
pub fn list_file_names(id: &str) -> [String; 2] {
    ["rollback", "rejected"].map(|extension| format!("{}.{extension}", to_directory_name(id)))
}

/// Call these methods inside [`Disk::update_registry`].
impl Disk {
    /// Saves the current configuration as that of `fallback`.
    pub(super) fn save_snapshot(&self, fallback: &Version, registry: &Registry) -> Result<()> {
        let [file_name, _] = list_file_names(&fallback.review.id);
        self.save_file(&file_name, &self.take_snapshot(fallback, registry))
    }

    pub(super) fn delete_snapshot(&self, id: &str) {
        let [file_name, _] = list_file_names(id);
        let _ = std::fs::remove_file(self.root.join(file_name));
    }

    /// Restores the configuration of `fallback`, and saves that of the `rejected` update if it differs.
    pub(super) fn restore_snapshot(
        &self,
        fallback: &Version,
        rejected: &Version,
        registry: &mut Registry,
    ) -> Result<()> {
        let id = &fallback.review.id;
        let [file_name, rejected_file_name] = list_file_names(id);
        let path = self.root.join(file_name);
        let Some(text) = disk::read_text(&path)? else { return Ok(()) };
        let snapshot: Snapshot = disk::parse_file(&path, &text)?;
        let current = self.take_snapshot(rejected, registry);
        let is_for_fallback =
            snapshot.digest == fallback.review.digest && snapshot.staged_at == fallback.staged_at;
        if !is_for_fallback || snapshot.configuration == current.configuration {
            return Ok(());
        }
        self.save_file(&rejected_file_name, &current)?;

        let Configuration { options, config_file, settings } = snapshot.configuration;
        registry.configs.entry(id.clone()).or_default().options = options;
        if let Some(settings) = settings.filter(|old| Some(old) != current.configuration.settings.as_ref()) {
            self.restore_setting_values(id, &settings)?;
        }
        if let Some(text) = config_file.filter(|old| Some(old) != current.configuration.config_file.as_ref())
        {
            let path = self.find_config_file(id);
            Settings::write_file(&path, &text).map_err(describe_io_error("restore", &path))?;
        }
        Ok(())
    }

    fn take_snapshot(&self, version: &Version, registry: &Registry) -> Snapshot {
        let id = &version.review.id;
        let config_file = Settings::read_file(&self.find_config_file(id)).ok();
        Snapshot {
            version: SNAPSHOT_VERSION,
            digest: version.review.digest.clone(),
            staged_at: version.staged_at,
            configuration: Configuration {
                options: registry.get_config(id).options,
                config_file: config_file.map(|text| text.unwrap_or_else(|| Settings::EMPTY_FILE.into())),
                settings: self.read_setting_values(id).ok(),
            },
        }
    }
}
