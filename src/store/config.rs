//! The operator's configuration of an installed plugin, which applies to all of its versions.

use std::path::Path;

use isoplug_ops::grants::{Grant, Grants, Programs};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Entry, Store};
use crate::isolate::AnalysisTask;
use crate::policy::resolve_real_paths;
use crate::supervisor;
use crate::util::error::{Result, bail, error};
use crate::util::executor::{run_blocking, run_on_engine};

/// The options of an installed plugin, and the differences between its grants and those of its review.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The saved `ctx.options`. They override `config.json`, and the host's options override them.
    pub options: Map<String, Value>,
    /// The grants that the plugin gets in addition to those of its review.
    pub granted: Grants,
    /// The grants of the review that the plugin does not get.
    pub revoked: Grants,
    /// Incremented at each change of the plugin's secrets, so that each change restarts the plugin.
    #[serde(default)]
    pub(super) revision: u64,
}

impl Config {
    pub(super) fn apply_to_grants(&self, reviewed: &Grants) -> Grants {
        reviewed.difference(&self.revoked).union(&self.granted)
    }

    pub(super) fn revokes_since(&self, previous: &Self) -> bool {
        !previous.granted.difference(&self.granted).is_empty()
            || !self.revoked.difference(&previous.revoked).is_empty()
            || self.revision != previous.revision
    }

    pub(super) fn without_grants(self) -> Self {
        Self { options: self.options, ..Self::default() }
    }
}

impl Store {
    /// Merges `options` into the saved options of the plugin `id`, and restarts it. A `null` value
    /// removes its key. If a value does not match the [manifest's schema](Self::options_schema), it fails
    /// with `InvalidInput` and saves nothing.
    ///
    /// It also fails with `InvalidInput` if the plugin defines settings. Use [`Store::configure`] for
    /// those.
    pub async fn set_options(&self, id: &str, options: Map<String, Value>) -> Result<()> {
        self.check_options(id, &options).await?;
        let id = id.to_owned();
        self.update_registry(move |registry| {
            if registry.get_record(&id)?.approved.review.has_settings() {
                bail!(InvalidInput, "plugin \"{id}\" has settings in place of options; change those");
            }
            let saved = &mut registry.configs.entry(id).or_default().options;
            for (key, value) in options {
                if value.is_null() {
                    saved.shift_remove(&key);
                } else {
                    saved.insert(key, value);
                }
            }
            Ok(())
        })
        .await
    }

    /// Returns the keys that the schema of the plugin `id` requires, and that neither its `config.json`
    /// nor a default supplies.
    pub async fn list_required_options(&self, id: &str) -> Result<Vec<String>> {
        let settings = self.inspect_package(id, |package| package.settings).await?;
        let file = self.disk().find_config_file(id);
        run_blocking(move || {
            Ok(settings.map(|settings| settings.list_missing_keys(&file)).unwrap_or_default())
        })
        .await
    }

    /// Validates `options` in an isolate, because a recursive schema may never terminate.
    async fn check_options(&self, id: &str, options: &Map<String, Value>) -> Result<()> {
        let mut fields = options.clone();
        fields.retain(|_, value| !value.is_null());
        if fields.is_empty() {
            return Ok(());
        }
        let schema_lookup = self.inspect_package(id, |package| {
            Some((package.origin_path().to_owned(), package.settings?.schema?))
        });
        let Some((path, schema)) = schema_lookup.await? else { return Ok(()) };
        let config = self.scope.config().clone();
        let task = AnalysisTask::Fields { schema, fields: fields.into() };
        let validation =
            async move { supervisor::run_analysis(&config, &path, &task, config.limits.activation).await };
        match run_on_engine(validation).await? {
            Some::<String>(messages) => {
                bail!(InvalidInput, "the options do not fit the configSchema of plugin \"{id}\": {messages}")
            }
            None => Ok(()),
        }
    }

    /// Adds `grants` to the plugin `id`, or restores them if they were revoked, and restarts it. The
    /// change persists across updates.
    ///
    /// It fails with `InvalidInput` if a network grant is not a valid host pattern.
    pub async fn grant(&self, id: &str, grants: Grants) -> Result<()> {
        grants.check_hosts().map_err(|message| error!(InvalidInput, "the network grant {message}"))?;
        let id = id.to_owned();
        let workspace = self.scope.workspace().to_owned();
        self.update_registry(move |registry| {
            registry.get_record(&id)?;
            let config = registry.configs.entry(id).or_default();
            for GrantForms { real, in_review } in split_grants(&grants, &workspace) {
                let revoked = config.revoked.difference(&in_review);
                let was_revoked = revoked != config.revoked;
                config.revoked = revoked;
                if !was_revoked || real.exec == Programs::Any {
                    config.granted = config.granted.union(&real);
                }
            }
            Ok(())
        })
        .await
    }

    /// Revokes `grants` from the plugin `id`, and restarts it. The change persists across updates.
    ///
    /// Write each grant as [`Installed::grants`](super::Installed::grants) lists it. It fails with
    /// `InvalidInput` for a grant that the plugin does not have.
    pub async fn revoke(&self, id: &str, grants: Grants) -> Result<()> {
        let id = id.to_owned();
        let workspace = self.scope.workspace().to_owned();
        self.update_registry(move |registry| {
            let reviewed = registry.get_record(&id)?.approved.review.grants.clone();
            let config = registry.configs.entry(id).or_default();
            for GrantForms { real, in_review } in split_grants(&grants, &workspace) {
                let before = config.apply_to_grants(&reviewed);
                config.granted = config.granted.difference(&real);
                let remaining = reviewed.difference(&in_review);
                if !reviewed.difference(&remaining).is_empty() {
                    config.revoked = config.revoked.union(&in_review);
                } else if config.apply_to_grants(&reviewed) == before {
                    let requested = format_grants(&in_review);
                    let granted_list = format_grants(&before);
                    bail!(
                        InvalidInput,
                        "the plugin does not have the grant [{requested}]; it has [{granted_list}]"
                    );
                }
            }
            Ok(())
        })
        .await
    }
}

/// One grant in both of its stored forms: with real paths, and as a review writes it.
struct GrantForms {
    real: Grants,
    in_review: Grants,
}

fn split_grants(grants: &Grants, workspace: &Path) -> Vec<GrantForms> {
    let to_forms = |single: Grants| {
        let real = resolve_real_paths(single.clone());
        let mut in_review = real.clone();
        in_review.exec = single.exec;
        for path in in_review.read.iter_mut().chain(&mut in_review.write).filter(|path| *path == workspace) {
            *path = ".".into();
        }
        GrantForms { real, in_review }
    };
    Grant::list(grants).into_iter().map(|grant| to_forms(Grants::from_iter([grant]))).collect()
}

fn format_grants(grants: &Grants) -> String {
    let entries = Entry::of_grants(grants).into_iter().map(|entry| format!("{} {}", entry.kind, entry.name));
    entries.collect::<Vec<_>>().join(", ")
}
