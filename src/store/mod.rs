//! Installed plugins: staged without running, reviewed by a person, and run only as approved.
//!
//! ```
//! use isoplug::Engine;
//! use isoplug::store::{Source, Start};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> isoplug::Result<()> {
//! # let home = tempfile::tempdir().unwrap();
//! let engine = Engine::builder().home(home.path()).build()?;
//! let store = engine.store();
//! let _following = store.follow(|_id, load| Some(load)).await?;
//!
//! let stage = store.stage(Source::Path("examples/plugins/text-stats".into())).await?;
//! // Show `stage.review` and `stage.changes` to a person here.
//! store.approve(&stage.id, Start::AsBefore).await?;
//! assert_eq!(engine.tools()[0].name, "text-stats-count");
//! # engine.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod config;
mod diff;
mod disk;
mod garbage;
mod inheritance;
mod publisher;
mod reconcile;
mod registry;
mod remove_tree;
mod review;
mod rollback;
mod settings;
mod source;
mod staging;
mod tools;
mod version_source;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::grants::Grants;
use serde::Serialize;

use crate::engine::{Persistence, Scope};
use crate::formats::{FORMATS, discover};
use crate::types::extensions::Extensions;
use crate::util::error::{Result, bail};
use crate::util::executor::{run_blocking, run_on_engine};
use crate::util::file_lock::LOCK_TIMEOUT;
pub use config::Config;
pub use diff::FileChanges;
use disk::Disk;
pub use reconcile::Following;
pub use registry::Enabled;
use registry::{Record, Registry};

pub use review::{Changes, Entry, Review, Stage};
pub use source::{Fetch, Source, Transfer};
pub use staging::Start;
pub use tools::authoring_tools;
#[cfg(feature = "views")]
pub(crate) use watch::watch_directory;

/// A handle to the store in an engine's home directory, bound to one scope. It is cheap to clone.
///
/// When a method that changes the store returns, the change has been applied to the installed plugins
/// that run in this scope. Other scopes and processes apply it if they [follow](Self::follow) the store.
///
/// A method that takes the `id` of an installed plugin fails with `NotFound` if there is none. A method
/// fails with `Io` if the store's files are unreadable or damaged, and with `Incompatible` if a later
/// release wrote them.
#[derive(Clone)]
pub struct Store {
    scope: Scope,
}

/// An installed plugin.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Installed {
    /// The review that was approved.
    pub review: Review,
    /// The source that the plugin was fetched from.
    pub source: Source,
    /// The plugin's directory or single file in the store.
    pub path: PathBuf,
    /// The effective grants: those of the review, with the operator's additions and revocations.
    pub grants: Grants,
    /// The workspaces in which the plugin is enabled.
    pub enabled: Enabled,
    /// The options and the grants that the operator has set.
    pub config: Config,
    /// The path of the plugin's `config.json`, if its format has one. The options override that file.
    pub config_file: PathBuf,
    /// The error of the last update, if that was rolled back.
    pub failed_update: Option<String>,
}

/// A plugin that the operator copied into `<home>/plugins`. Its files are not verified.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unmanaged {
    /// The plugin's id, as determined without running its code.
    pub id: String,
    /// The plugin's directory or single file.
    pub path: PathBuf,
}

/// Where to enable or disable a plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// In every workspace.
    Everywhere,
    /// In the workspace of this scope.
    Workspace,
}

/// Selects what happens to a plugin's data, settings and secrets when it is uninstalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// They are kept for the next plugin that is installed with the same id. That plugin gets the secrets
    /// only if it has the same origin.
    Keep,
    /// They are deleted in all scopes. Files that a running instance still writes are deleted when it
    /// stops.
    Remove,
}

/// Adds the store in `home` to `engine_extensions`, and returns the services that it gives the engine.
pub(crate) fn attach_store(home: &Path, engine_extensions: &Extensions) -> Persistence {
    let disk = engine_extensions.get_or_insert_with(|| Disk::new(home)).clone();
    Persistence { settings: Box::new(disk.clone()), is_installed_id: Box::new(move |id| disk.has_record(id)) }
}

impl Scope {
    /// Returns the store of installed plugins, bound to this scope.
    pub fn store(&self) -> Store {
        Store { scope: self.clone() }
    }
}

impl Store {
    /// Returns all installed plugins, in hook order.
    pub async fn plugins(&self) -> Result<Vec<Installed>> {
        let registry = self.read_registry().await?;
        Ok(registry.plugins.iter().map(|record| self.describe_record(record, &registry)).collect())
    }

    /// Returns the installed plugin `id`.
    pub async fn plugin(&self, id: &str) -> Result<Installed> {
        let registry = self.read_registry().await?;
        Ok(self.describe_record(registry.get_record(id)?, &registry))
    }

    /// Returns the plugins in `<home>/plugins`, sorted by file name.
    pub async fn unmanaged(&self) -> Result<Vec<Unmanaged>> {
        let directory = self.scope.home().join("plugins");
        run_blocking(move || {
            let paths = if directory.exists() { discover(&directory)? } else { Vec::new() };
            Ok(paths
                .into_iter()
                .map(|path| Unmanaged { id: FORMATS.read_provisional_id(&path), path })
                .collect())
        })
        .await
    }

    /// Verifies the digest of the files of the plugin `id`. It fails with `InvalidPlugin` if they differ
    /// from the approved files.
    pub async fn verify(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.run_on_disk(move |disk| {
            let (_, version, lease) =
                disk.lease_version(|registry| Ok(&registry.get_record(&id)?.approved))?;
            version_source::to_unconfigured_version(&version, &lease)
                .verify_digest()
                .map_err(|error| error.with_plugin_id(&id))
        })
        .await
    }

    /// Enables the plugin `id` for `reach`, in addition to the workspaces in which it is enabled already.
    pub async fn enable(&self, id: &str, reach: Reach) -> Result<()> {
        let id = id.to_owned();
        let workspace = self.scope.workspace().to_owned();
        self.update_registry(move |registry| {
            registry.get_record_mut(&id).map(|record| record.enabled.add_reach(reach, &workspace))
        })
        .await
    }

    /// Disables the plugin `id` for `reach`.
    ///
    /// It fails with `InvalidInput` if `reach` is [`Reach::Workspace`] and the plugin is enabled
    /// everywhere.
    pub async fn disable(&self, id: &str, reach: Reach) -> Result<()> {
        let id = id.to_owned();
        let workspace = self.scope.workspace().to_owned();
        self.update_registry(move |registry| {
            let enabled = &mut registry.get_record_mut(&id)?.enabled;
            match reach {
                Reach::Everywhere => *enabled = Enabled::default(),
                Reach::Workspace if enabled.everywhere => bail!(
                    InvalidInput,
                    "\"{id}\" is enabled everywhere; disable that, and enable it in the workspaces that want it"
                ),
                Reach::Workspace => drop(enabled.workspaces.remove(&workspace)),
            }
            Ok(())
        })
        .await
    }

    /// Removes the plugin `id` and its grants. With [`Data::Remove`], `id` may also belong to a plugin
    /// that was uninstalled earlier.
    ///
    /// If some data cannot be deleted, the plugin is uninstalled nevertheless, the error names the
    /// path, and each later change retries the deletion.
    pub async fn uninstall(&self, id: &str, data: Data) -> Result<()> {
        let store = self.clone();
        let id = id.to_owned();
        run_on_engine(async move {
            if data == Data::Remove && store.read_registry().await?.configs.contains_key(&id) {
                store.delete_saved_secrets(&id).await?;
            }
            let removed_id = id.clone();
            store.update_registry(move |registry| remove_record(registry, removed_id, data)).await?;
            if data == Data::Keep {
                return Ok(());
            }
            // An instance in another process gets time to finish its calls and to clean up.
            let timeout = store.scope.config().limits.cleanup.saturating_mul(2).min(LOCK_TIMEOUT);
            store
                .run_on_disk(move |disk| {
                    let context = format!("plugin \"{id}\" is uninstalled, but some of its data remains");
                    disk.delete_discarded_data(&id, timeout).map_err(|error| error.context(context))
                })
                .await
        })
        .await?;
        self.collect_garbage().await
    }

    fn describe_record(&self, record: &Record, registry: &Registry) -> Installed {
        let Record { approved, failed_update, enabled, .. } = record.clone();
        let directory = self.disk().get_package_directory(&approved);
        let config = registry.get_config(record.id());
        Installed {
            path: approved.file.as_ref().map_or(directory.clone(), |file| directory.join(file)),
            grants: config.apply_to_grants(&approved.review.grants),
            config,
            config_file: self.disk().find_config_file(record.id()),
            review: approved.review,
            source: approved.source,
            enabled,
            failed_update,
        }
    }

    fn disk(&self) -> &Disk {
        Disk::from_extensions(&self.scope.config().extensions)
    }

    async fn run_on_disk<T: Send + 'static>(
        &self,
        operation: impl FnOnce(Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.disk().clone();
        run_blocking(move || operation(disk)).await
    }

    async fn collect_garbage(&self) -> Result<()> {
        self.run_on_disk(|disk| {
            disk.collect_garbage();
            Ok(())
        })
        .await
    }

    async fn read_registry(&self) -> Result<Arc<Registry>> {
        self.run_on_disk(|disk| disk.read_registry()).await
    }

    /// Saves `edit` and applies it to this scope. Both steps run even if the future is dropped.
    async fn update_registry<T: Send + 'static>(
        &self,
        edit: impl FnOnce(&mut Registry) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        run_on_engine(async move {
            let result = store.run_on_disk(|disk| disk.update_registry(edit)).await?;
            store.reconcile_scope().await.map(|()| result)
        })
        .await
    }
}

fn remove_record(registry: &mut Registry, id: String, data: Data) -> Result<()> {
    registry.retain_legacy_origin(&id);
    let config = registry.configs.remove(&id);
    match registry.find_index(&id) {
        Ok(index) => drop(registry.plugins.remove(index)),
        Err(_) if data == Data::Remove && (config.is_some() || registry.discarded.contains(&id)) => {}
        Err(not_found) => return Err(not_found),
    }
    match data {
        Data::Keep => {
            if let Some(config) = config {
                registry.configs.insert(id, config.without_grants());
            }
        }
        Data::Remove => {
            registry.legacy_origins.remove(&id);
            registry.discarded.insert(id);
        }
    }
    Ok(())
}

impl Enabled {
    fn add_reach(&mut self, reach: Reach, workspace: &Path) {
        match reach {
            Reach::Everywhere => self.everywhere = true,
            Reach::Workspace => drop(self.workspaces.insert(workspace.to_owned())),
        }
    }
}
