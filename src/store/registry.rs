//! The contents of `registry.json`, which records all installed plugins and pending stages.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Config, Review, Source};
use crate::util::error::{Result, error};

pub const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub version: u64,
    /// In the order of installation, which is their hook order.
    pub plugins: Vec<Record>,
    pub stages: Vec<Version>,
    /// By plugin id. An entry outlives its plugin, as the data does.
    pub configs: BTreeMap<String, Config>,
    /// The ids whose data is yet to be deleted.
    pub discarded: BTreeSet<String>,
    /// The id and generation of discarded directories whose id has been installed again.
    #[serde(default, rename = "staleData", skip_serializing_if = "BTreeSet::is_empty")]
    pub stale_data: BTreeSet<(String, u32)>,
    /// By id, the [generation](crate::util::paths::to_installed_directory_name) of its directories,
    /// unless that is 0.
    #[serde(default, rename = "dataGenerations", skip_serializing_if = "BTreeMap::is_empty")]
    pub data_generations: BTreeMap<String, u32>,
    /// By id and origin, the legacy fingerprint under which that origin's secrets are saved.
    #[serde(default, rename = "legacyOrigins", skip_serializing_if = "BTreeMap::is_empty")]
    pub legacy_origins: BTreeMap<String, BTreeMap<String, String>>,
}

/// A copy of a plugin in `packages/<digest>`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Version {
    pub source: Source,
    /// The registry of an npm source. Records from release 0.1.0 do not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub npm_registry: Option<String>,
    /// For an update from one local path to another, the path that the plugin was first installed from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_source: Option<Source>,
    /// For an installed URL or npm package, the fingerprint under which its secrets are saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The name of the plugin's file, or `None` if the plugin is the whole directory.
    pub file: Option<String>,
    /// In milliseconds since the Unix epoch. It distinguishes two approvals of the same code.
    pub staged_at: u64,
    pub review: Review,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Record {
    pub approved: Version,
    /// The version before an update, until the update has started once.
    pub fallback: Option<Version>,
    /// The error of the last update, if that was rolled back.
    pub failed_update: Option<String>,
    pub enabled: Enabled,
}

/// Checks that `id` is a single path component. Each plugin format has stricter rules.
fn check_id(id: &str) -> Result<(), String> {
    if is_file_name(id) { Ok(()) } else { Err(format!("\"{id}\" is not a plugin's id")) }
}

fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

/// The workspaces in which an installed plugin is enabled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Enabled {
    /// Whether the plugin is enabled in every workspace.
    pub everywhere: bool,
    /// The real paths of the individual workspaces in which the plugin is enabled.
    pub workspaces: BTreeSet<PathBuf>,
}

impl Enabled {
    /// Returns whether the plugin is enabled in the workspace with the real path `workspace`.
    pub fn covers(&self, workspace: &Path) -> bool {
        self.everywhere || self.workspaces.contains(workspace)
    }
}

impl Version {
    /// Returns this version as an update of `installed`. A local path keeps the origin of the previous
    /// local path, because such paths often contain a version, and the user chooses each of them.
    pub fn into_update_of(self, installed: Option<&Self>) -> Self {
        let is_local = |version: &Self| matches!(version.source, Source::Path(_));
        let continued = installed.filter(|installed| is_local(installed) && is_local(&self));
        let first_source = continued.map(|old| old.first_source.as_ref().unwrap_or(&old.source).clone());
        Self { first_source, ..self }
    }
}

impl Record {
    pub fn id(&self) -> &str {
        &self.approved.review.id
    }
}

impl Registry {
    pub fn find_record(&self, id: &str) -> Option<&Record> {
        self.plugins.iter().find(|record| record.id() == id)
    }

    pub fn get_record(&self, id: &str) -> Result<&Record> {
        self.find_index(id).map(|index| &self.plugins[index])
    }

    pub fn get_record_mut(&mut self, id: &str) -> Result<&mut Record> {
        self.find_index(id).map(|index| &mut self.plugins[index])
    }

    pub fn find_index(&self, id: &str) -> Result<usize> {
        let index = self.plugins.iter().position(|record| record.id() == id);
        index.ok_or_else(|| error!(NotFound, "no installed plugin has the id \"{id}\""))
    }

    pub fn get_config(&self, id: &str) -> Config {
        self.configs.get(id).cloned().unwrap_or_default()
    }

    pub fn get_data_generation(&self, id: &str) -> u32 {
        self.data_generations.get(id).copied().unwrap_or_default()
    }

    /// The id and generation of all directories that are yet to be deleted.
    pub fn list_discarded_data(&self) -> impl Iterator<Item = (&str, u32)> {
        let current = self.discarded.iter().map(|id| (id.as_str(), self.get_data_generation(id)));
        current.chain(self.stale_data.iter().map(|(id, generation)| (id.as_str(), *generation)))
    }

    pub fn is_discarded(&self, id: &str, generation: u32) -> bool {
        self.list_discarded_data().any(|discarded| discarded == (id, generation))
    }

    /// Every version whose files must be kept.
    pub fn iter_versions(&self) -> impl Iterator<Item = &Version> {
        let installed =
            self.plugins.iter().flat_map(|record| record.fallback.iter().chain([&record.approved]));
        installed.chain(&self.stages)
    }

    /// Adds `version` as a stage, and removes any stage with the same digest.
    pub fn add_stage(&mut self, version: Version) {
        self.stages.retain(|other| other.review.digest != version.review.digest);
        self.stages.push(version);
    }

    /// Validates the digests, file names and ids that are used in paths.
    pub fn check_path_components(&self) -> Result<(), String> {
        for Version { file, review, .. } in self.iter_versions() {
            if review.digest.len() != 64
                || hex::decode(&review.digest).is_err()
                || !file.as_deref().is_none_or(is_file_name)
            {
                return Err(format!("the digest or the file of \"{}\" is not valid", review.id));
            }
        }
        let ids = self.iter_versions().map(|version| &version.review.id).chain(self.configs.keys());
        ids.chain(&self.discarded).try_for_each(|id| check_id(id))
    }
}
