//! Stores settings in one file for each plugin, because every call to a plugin reads its settings.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::registry::{FORMAT_VERSION, Version};
use super::{Disk, Store, disk, version_source};
use crate::configuration::{Change, Current, Place, Saved, SettingsOwner, Storage};
use crate::formats::FORMATS;
use crate::packages::{Interface, Package};
use crate::supervisor::SupervisorConfig;
use crate::types::settings::{Definition, Level};
use crate::util::error::Result;
use crate::util::paths::to_storage_directory_name;

const LEVELS: [Level; 2] = [Level::Global, Level::Workspace];

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SettingsFile {
    version: u64,
    #[serde(rename = "places")]
    sections: Vec<Section>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    scope: String,
    workspace: Option<PathBuf>,
    /// The [`Disk::writer`] that changed it last.
    writer: Arc<str>,
    saved: Saved,
}

impl Section {
    fn is_at(&self, location: &Place) -> bool {
        self.scope == location.scope && self.workspace == location.workspace
    }
}

/// The plain values of one [`Section`].
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingValues {
    scope: String,
    workspace: Option<PathBuf>,
    values: Map<String, Value>,
}

pub fn get_file_name(plugin: &str, installed: bool) -> String {
    format!(
        "{}{}.settings.json",
        to_storage_directory_name(plugin),
        if installed { "" } else { "+unmanaged" }
    )
}

impl Disk {
    fn read_settings_file(&self, plugin: &str, installed: bool) -> Result<SettingsFile> {
        let file = self.root.join(get_file_name(plugin, installed));
        disk::read_text(&file)?
            .map_or_else(|| Ok(SettingsFile::default()), |text| disk::parse_file(&file, &text))
    }

    fn read_section(&self, location: &Place) -> Result<Option<Section>> {
        Ok(self
            .read_settings_file(&location.plugin, location.installed)?
            .sections
            .into_iter()
            .find(|section| section.is_at(location)))
    }

    fn inspect_package<T>(&self, id: &str, extract: fn(Package) -> T) -> Result<(Version, T)> {
        let (_, version, lease) = self.lease_version(|registry| Ok(&registry.get_record(id)?.approved))?;
        let package = Arc::new(version_source::to_unconfigured_version(&version, &lease))
            .read_package(FORMATS, None)?;
        Ok((version, extract(package)))
    }

    /// The plain settings of an installed plugin, in all scopes and workspaces.
    pub(super) fn read_setting_values(&self, id: &str) -> Result<Vec<SettingValues>> {
        let sections = self.read_settings_file(id, true)?.sections.into_iter();
        let sections = sections.filter(|section| !section.saved.values.is_empty());
        Ok(sections
            .map(|Section { scope, workspace, saved, .. }| SettingValues {
                scope,
                workspace,
                values: saved.values,
            })
            .collect())
    }

    /// Replaces those settings with `snapshot`, and keeps the secrets. Call it inside [`Disk::update_registry`].
    pub(super) fn restore_setting_values(&self, id: &str, snapshot: &[SettingValues]) -> Result<()> {
        let mut file = self.read_settings_file(id, true)?;
        for section in &mut file.sections {
            let old =
                snapshot.iter().find(|old| old.scope == section.scope && old.workspace == section.workspace);
            section.saved.values = old.map(|old| old.values.clone()).unwrap_or_default();
            // No engine has this writer id, so every engine reports the change.
            section.writer = "rollback".into();
        }
        self.save_file(&get_file_name(id, true), &SettingsFile { version: FORMAT_VERSION, ..file })
    }

    /// Returns the keys of the secrets of the plugin `id` that are saved for `origin`, and those that are
    /// saved only for other origins.
    pub(super) fn list_saved_secrets(&self, id: &str, origin: &str) -> (BTreeSet<String>, BTreeSet<String>) {
        let sections = self.read_settings_file(id, true).unwrap_or_default().sections;
        let mut own = BTreeSet::new();
        let mut others = BTreeSet::new();
        for secret_name in sections.iter().flat_map(|section| section.saved.secrets.keys()) {
            let (key, saved_origin) = secret_name.rsplit_once('#').unwrap_or((secret_name, ""));
            let keys = if saved_origin == origin { &mut own } else { &mut others };
            keys.insert(key.to_owned());
        }
        others.retain(|key| !own.contains(key));
        (own, others)
    }
}

impl Storage for Disk {
    fn load(&self, location: &Place) -> Result<Saved> {
        Ok(self.read_section(location)?.map(|section| section.saved).unwrap_or_default())
    }

    fn edit(&self, location: &Place, edit: &dyn Fn(&mut Saved)) -> Result<()> {
        self.update_registry(|_| {
            let mut sections = self.read_settings_file(&location.plugin, location.installed)?.sections;
            let previous = sections.extract_if(.., |section| section.is_at(location)).last();
            let mut saved = previous.map(|section| section.saved).unwrap_or_default();
            edit(&mut saved);
            let Place { scope, workspace, .. } = location.clone();
            sections.push(Section { scope, workspace, writer: self.writer.clone(), saved });
            self.save_file(
                &get_file_name(&location.plugin, location.installed),
                &SettingsFile { version: FORMAT_VERSION, sections },
            )
        })
    }
}

/// The settings of which a scope's plugins were last notified.
pub type SettingsSnapshot = HashMap<Place, Saved>;

impl Store {
    /// Returns the views, methods and settings of the installed plugin `id`, whether or not it is
    /// running.
    pub async fn interface(&self, id: &str) -> Result<Arc<Interface>> {
        self.inspect_package(id, |package| package.interface).await
    }

    /// Returns the JSON Schema of the options of the installed plugin `id`, if its manifest has one. The
    /// schema itself has not been validated.
    pub async fn options_schema(&self, id: &str) -> Result<Option<Value>> {
        self.inspect_package(id, |package| package.settings?.schema).await
    }

    /// Applies `extract` to the package of the installed plugin `id`, while its files are leased.
    pub(super) async fn inspect_package<T: Send + 'static>(
        &self,
        id: &str,
        extract: fn(Package) -> T,
    ) -> Result<T> {
        let id = id.to_owned();
        self.run_on_disk(move |disk| disk.inspect_package(&id, extract).map(|(_, extracted)| extracted)).await
    }

    /// As [`Scope::settings`](crate::Scope::settings), for an installed plugin that need not run.
    pub async fn settings(&self, id: &str) -> Result<Current> {
        self.with_settings(id, |config, owner, settings| {
            let current =
                config.settings.resolve_settings(owner, settings, config.options.get(&owner.plugin))?;
            Ok(config.settings.check_secrets(owner, settings, current))
        })
        .await
    }

    /// As [`Scope::configure`](crate::Scope::configure), for an installed plugin that need not run.
    ///
    /// A plugin that defines no settings accepts the secrets that it is granted, and is restarted.
    pub async fn configure(&self, id: &str, change: Change) -> Result<()> {
        let saving = self.with_settings(id, move |config, owner, settings| {
            config.settings.apply_change(owner, settings, &change)
        });
        let levels = saving.await?;
        if self.plugin(id).await?.review.has_settings() {
            for level in levels {
                self.scope.notify_settings_changed(id, level);
            }
            return Ok(());
        }
        let id = id.to_owned();
        self.update_registry(move |registry| {
            registry.configs.entry(id).and_modify(|config| config.revision = config.revision.wrapping_add(1));
            Ok(())
        })
        .await
    }

    async fn with_settings<T: Send + 'static>(
        &self,
        id: &str,
        operation: impl FnOnce(&SupervisorConfig, &SettingsOwner, &[Definition]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = id.to_owned();
        let store = self.clone();
        self.run_on_disk(move |disk| {
            let registry = disk.read_registry()?;
            let config = store.scope.config();
            let version = &registry.get_record(&id)?.approved;
            if version.review.has_settings() {
                let (version, interface) = disk.inspect_package(&id, |package| package.interface)?;
                return operation(config, &store.build_owner(&id, version.get_origin()), &interface.settings);
            }
            // Revoked secrets are included, so that they can be cleared.
            let secrets = version.review.grants.union(&registry.get_config(&id).granted).secrets;
            let settings: Vec<_> = secrets.iter().map(|id| Definition::from_secret_id(id)).collect();
            operation(config, &store.build_owner(&id, version.get_origin()), &settings)
        })
        .await
    }

    /// Deletes the secrets of the plugin `id` from the keyring and from memory. Call it before its
    /// settings file, which lists them, is deleted.
    pub(super) async fn delete_saved_secrets(&self, id: &str) -> Result<()> {
        // A `Place` does not depend on the origin.
        let owner = self.build_owner(id, String::new());
        let config = self.scope.config().clone();
        self.run_on_disk(move |disk| {
            let own = LEVELS.map(|level| owner.to_place(level));
            // A damaged settings file must not prevent the uninstallation.
            let sections =
                disk.read_settings_file(&owner.plugin, true).unwrap_or_default().sections.into_iter();
            let saved =
                sections.map(|Section { scope, workspace, .. }| Place { scope, workspace, ..own[0].clone() });
            saved.chain(own.clone()).try_for_each(|location| config.settings.delete_secrets(&location))
        })
        .await
    }

    /// Updates `snapshot` and, if `should_notify`, notifies the plugins of the changes that other engines
    /// have made.
    pub(super) async fn sync_settings(&self, snapshot: &mut SettingsSnapshot, should_notify: bool) {
        let plugins = self.scope.plugin_table().plugins().into_iter();
        let owners = plugins
            .filter(|plugin| plugin.package().is_ok_and(|package| !package.interface.settings.is_empty()));
        let owners: Vec<_> = owners.map(|plugin| (plugin.id(), plugin.settings_owner())).collect();
        let reading = self.run_on_disk(move |disk| {
            let locations = owners
                .iter()
                .flat_map(|(id, owner)| LEVELS.map(|level| (id.clone(), level, owner.to_place(level))));
            Ok(locations
                .filter_map(|(id, level, location)| {
                    Some((id, level, disk.read_section(&location).ok()??, location))
                })
                .collect::<Vec<_>>())
        });
        for (id, level, Section { writer, saved, .. }, location) in reading.await.unwrap_or_default() {
            let is_new = snapshot.insert(location.clone(), saved.clone()) != Some(saved);
            if should_notify && is_new && writer != self.disk().writer {
                self.scope.notify_settings_changed(&id, level);
            }
        }
    }

    fn build_owner(&self, id: &str, origin: String) -> SettingsOwner {
        SettingsOwner {
            scope: self.scope.plugin_table().scope.to_string(),
            plugin: id.into(),
            workspace: self.scope.workspace().into(),
            origin: Some(origin),
        }
    }
}
