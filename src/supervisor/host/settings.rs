//! Resolves a running plugin's settings for each call, and notifies the plugin when they change.

use std::sync::Arc;

use isoplug_ops::grants::Grants;
use serde_json::{Map, Value};

use super::secrets;
use crate::configuration::{Current, SecretSource, SettingsOwner, check_values};
use crate::packages::{Filesystem, Manifest, Package, Permissions};
use crate::protocol::messages::{BuiltinCallback, Request};
use crate::supervisor::Plugin;
use crate::types::secrets::Found;
use crate::types::settings::Definition;
use crate::util::error::{ErrorKind, Result, bail, error};
use crate::util::executor;
use crate::util::time::Timestamp;

impl Plugin {
    /// Whether the version `package` requests access to the workspace's files and is granted it.
    pub fn has_workspace_access(&self, package: &Package) -> bool {
        let workspace = self.workspace();
        package.manifest.as_ref().is_some_and(|Manifest { declaration, .. }| {
            let requests_files =
                |permissions: &Permissions| !matches!(permissions.filesystem, Filesystem::None);
            let Grants { read, write, .. } = self.load.resolve_grants(package, declaration, &workspace);
            declaration.permissions.as_ref().is_some_and(requests_files)
                && read.iter().chain(&write).any(|granted| workspace.starts_with(granted))
        })
    }

    pub fn settings_owner(&self) -> SettingsOwner {
        let origin = self.status.borrow().origin.clone();
        SettingsOwner {
            scope: self.scope.to_string(),
            plugin: self.storage_id(),
            workspace: self.workspace(),
            origin,
        }
    }

    /// Looks up `setting` in its `saved` source or, if that has no value, in the agent's source. It blocks.
    fn find_secret(&self, setting: &Definition, saved: Option<&SecretSource>) -> Found {
        match saved.map(|source| self.config.settings.read_secret(&self.settings_owner(), setting, source)) {
            None | Some(Ok(None)) => secrets::query_source(self, &setting.key),
            Some(found) => found,
        }
    }

    /// Describes how to supply the secret `key`, which is not set.
    pub(super) fn format_secret_remedy(&self, key: &str) -> String {
        let id = self.id();
        match self.load.version_source {
            Some(_) => format!("supply the secret, as with `isoplug config {id} --secret {key}=ENV_VAR`"),
            None => format!("supply the secret, as with --secret {id}:{key}=ENV_VAR"),
        }
    }

    /// Describes how to provide a value for the required `setting`.
    fn format_setting_remedy(&self, setting: &Definition, is_granted: bool) -> String {
        let (id, key) = (self.id(), &setting.key);
        if setting.is_secret() && !is_granted {
            "grant the plugin that secret".to_owned()
        } else if setting.is_secret() {
            self.format_secret_remedy(key)
        } else if self.load.version_source.is_some() {
            format!("set a value, as with `isoplug config {id} --set {key}=VALUE`")
        } else {
            format!("set a value, as with --options '{id}={{\"{key}\": ...}}'")
        }
    }

    /// Looks up a secret that the plugin requests by `id`. It blocks.
    pub(super) fn find_declared_secret(&self, id: &str) -> Found {
        if self.load.version_source.is_none() {
            return secrets::query_source(self, id);
        }
        let setting = [Definition::from_secret_id(id)];
        self.find_secret(&setting[0], self.read_current_settings(&setting)?.secrets.get(id))
    }

    /// Reads the current values of `settings`. It blocks.
    pub fn read_current_settings(&self, settings: &[Definition]) -> Result<Current> {
        self.config.settings.resolve_settings(&self.settings_owner(), settings, self.options())
    }

    /// If the plugin defines `settings`, checks that its options are valid values for them.
    pub(in crate::supervisor) fn check_options(&self, settings: &[Definition]) -> Result<()> {
        match self.options().filter(|_| !settings.is_empty()) {
            None => Ok(()),
            Some(Value::Object(values)) => {
                check_values(settings, values).map_err(|error| error.context("the options"))
            }
            Some(_) => {
                bail!(InvalidInput, "the options must be an object, with a value for each setting's key")
            }
        }
    }

    /// Returns every setting that has a value, including secrets, which it records for redaction.
    pub async fn resolve_settings(self: &Arc<Self>, package: &Arc<Package>) -> Result<Map<String, Value>> {
        if package.interface.settings.is_empty() {
            return Ok(Map::new());
        }
        let (plugin, package) = (self.clone(), package.clone());
        let permit = self.host_requests.acquire_secret_permit().await;
        executor::run_blocking_as("the source of settings or secrets", move || {
            let _permit = permit;
            plugin.resolve_settings_blocking(&package.interface.settings)
        })
        .await
    }

    fn resolve_settings_blocking(&self, settings: &[Definition]) -> Result<Map<String, Value>> {
        let Current { mut values, secrets: saved_sources, .. } = self.read_current_settings(settings)?;
        for setting @ Definition { key, label, .. } in settings {
            let is_granted = self.status.borrow().is_granted_secret(key);
            if setting.is_secret() && is_granted {
                let secret =
                    secrets::issue_secret(self, key, self.find_secret(setting, saved_sources.get(key)));
                let secret =
                    secret.map_err(|predicate| error!(InvalidInput, "the secret \"{key}\" {predicate}"))?;
                if let Some(value) = secret.filter(|value| !value.is_empty()) {
                    values.insert(key.clone(), value.into());
                }
            }
            if setting.required && !values.contains_key(key) {
                let remedy = self.format_setting_remedy(setting, is_granted);
                bail!(InvalidInput, "the required setting \"{key}\" ({label}) has no value; {remedy}");
            }
        }
        Ok(values)
    }

    /// Queues a notification of `change` before any later call. A terminated instance is skipped.
    pub fn notify_settings_changed(self: Arc<Self>, change: &Value) {
        let Some(instance) = self.get_state_and_instance().1 else { return };
        let request = Request::for_builtin(BuiltinCallback::SettingsChanged, change, 0);
        executor::spawn_detached(async move {
            if let Ok(Err(error)) =
                instance.calls.start(request, Timestamp::after(self.limits.hook), None).await
                && error.kind() != ErrorKind::Aborted
            {
                self.report_failure(error.context("the plugin failed to handle a change of its settings"));
            }
        });
    }
}
