//! Reads and changes a plugin's settings in the storage, and its secrets in the keyring or in memory.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Map, Value};

use super::status::KeyringFailure;
use super::vault::Vault;
use super::{Layers, Place, SecretSource, Storage};
use crate::types::secrets::{Found, read_variable};
use crate::types::settings::{Definition, Level, check_variable_name};
use crate::util::error::{Error, Result, bail, error};

const MAX_SECRET_BYTES: usize = 16 << 10;

/// New values for some of a plugin's settings. Each is saved at the [`Level`] that its definition has.
#[derive(Debug, Default)]
pub struct Change {
    /// The non-secret values, by key. `null` restores the default.
    pub values: Map<String, Value>,
    /// The changes of secrets, by key.
    pub secrets: BTreeMap<String, SecretChange>,
}

/// The new source of a secret. A value must have 1 to 16,384 bytes.
#[derive(Debug)]
pub enum SecretChange {
    /// Saves this value in the operating system's keyring.
    Keyring(SecretString),
    /// Keeps this value in the engine's memory.
    Memory(SecretString),
    /// Reads the secret from this environment variable. `None` selects the variable that the setting
    /// suggests.
    Environment(Option<String>),
    /// Deletes the secret.
    Clear,
}

/// The current settings of a plugin, without the values of its secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Current {
    /// The plain settings that have a value, by key.
    pub values: Map<String, Value>,
    /// The source that is saved for each secret, by key. It has a value unless the key is in
    /// `missing_secrets`.
    pub secrets: BTreeMap<String, SecretSource>,
    /// The reason, by key, for each source in `secrets` that has no value in this engine, such as an
    /// unset variable, or memory after a restart.
    #[serde(rename = "missingSecrets", skip_serializing_if = "BTreeMap::is_empty")]
    pub missing_secrets: BTreeMap<String, String>,
}

/// One plugin in one scope.
pub struct SettingsOwner {
    pub scope: String,
    pub plugin: String,
    pub workspace: PathBuf,
    /// For an installed plugin, the fingerprint of its origin.
    pub origin: Option<String>,
}

impl SettingsOwner {
    pub fn to_place(&self, level: Level) -> Place {
        let workspace = (level == Level::Workspace).then(|| self.workspace.clone());
        Place {
            scope: self.scope.clone(),
            plugin: self.plugin.clone(),
            installed: self.origin.is_some(),
            workspace,
        }
    }

    /// The name under which the secret `key` is saved. It includes the origin, so that a plugin from
    /// another origin cannot read it.
    fn to_secret_name(&self, key: &str) -> String {
        self.origin.as_ref().map_or_else(|| key.to_owned(), |origin| format!("{key}#{origin}"))
    }
}

/// Reads and writes settings and secrets. Its methods block.
pub struct SettingsManager {
    storage: Box<dyn Storage>,
    vault: Vault,
    memory: Mutex<HashMap<(Place, String), SecretString>>,
    pub(super) keyring_failure: KeyringFailure,
}

impl SettingsManager {
    pub fn new(storage: Box<dyn Storage>, home: &Path) -> Self {
        Self { storage, vault: Vault::new(home), memory: Mutex::default(), keyring_failure: Mutex::default() }
    }

    /// Resolves `settings` for `owner`. `options` override the saved values, which override the defaults.
    pub fn resolve_settings(
        &self,
        owner: &SettingsOwner,
        settings: &[Definition],
        options: Option<&Value>,
    ) -> Result<Current> {
        let mut current = Current::default();
        for level in list_levels(settings.iter()) {
            let mut saved = self.storage.load(&owner.to_place(level))?;
            for setting in settings.iter().filter(|setting| setting.level == level) {
                let key = &setting.key;
                if setting.is_secret() {
                    if let Some(source) = saved.secrets.remove(&owner.to_secret_name(key)) {
                        current.secrets.insert(key.clone(), source);
                    }
                    continue;
                }
                let layers = Layers { stored: Some(&saved.values), installed: None, host: options };
                if let Some(value) = layers.resolve_setting(setting) {
                    current.values.insert(key.clone(), value.clone());
                }
            }
        }
        Ok(current)
    }

    pub fn read_secret(&self, owner: &SettingsOwner, setting: &Definition, source: &SecretSource) -> Found {
        let location = owner.to_place(setting.level);
        let secret_name = owner.to_secret_name(&setting.key);
        match source {
            SecretSource::Keyring => self.vault.read_secret(&location, &secret_name),
            SecretSource::Memory => Ok(self.memory.lock().get(&(location, secret_name)).cloned()),
            SecretSource::Environment(variable) => read_variable(variable),
        }
    }

    /// Validates all of `change` before saving any of it, and returns the levels that it changed.
    pub fn apply_change(
        &self,
        owner: &SettingsOwner,
        settings: &[Definition],
        change: &Change,
    ) -> Result<Vec<Level>> {
        check_values(settings, &change.values)?;
        let mut sources = Vec::new();
        for (key, secret) in &change.secrets {
            let setting = find_definition(settings, key)?;
            sources.push((
                setting,
                secret,
                secret.to_source(setting).map_err(|message| create_invalid_setting_error(key, message))?,
            ));
        }
        let mut stale_keyring_entries = Vec::new();
        for (Definition { key, level, .. }, secret, _) in &sources {
            let location = owner.to_place(*level);
            let secret_name = owner.to_secret_name(key);
            if let SecretChange::Keyring(value) = secret {
                let written = self.vault.write_secret(&location, &secret_name, Some(value));
                written.map_err(|error| error!(Io, "cannot save the secret \"{key}\": {error}"))?;
                self.keyring_failure.lock().take();
            } else if self.storage.load(&location)?.secrets.get(&secret_name) == Some(&SecretSource::Keyring)
            {
                stale_keyring_entries.push((location, key));
            }
        }

        let is_changed = |Definition { key, .. }: &&Definition| {
            change.values.contains_key(key) || change.secrets.contains_key(key)
        };
        let changed_levels = list_levels(settings.iter().filter(is_changed));
        for &level in &changed_levels {
            self.storage.edit(&owner.to_place(level), &|saved| {
                for Definition { key, .. } in settings.iter().filter(|setting| setting.level == level) {
                    match change.values.get(key) {
                        Some(Value::Null) => drop(saved.values.shift_remove(key)),
                        Some(value) => drop(saved.values.insert(key.clone(), value.clone())),
                        None => {}
                    }
                }
                for (setting, _, source) in sources.iter().filter(|(setting, ..)| setting.level == level) {
                    let secret_name = owner.to_secret_name(&setting.key);
                    match source {
                        Some(source) => saved.secrets.insert(secret_name, source.clone()),
                        None => saved.secrets.remove(&secret_name),
                    };
                }
            })?;
        }

        // Old values are deleted last, so that an earlier failure loses none of them.
        for (setting, secret, _) in &sources {
            let mut memory = self.memory.lock();
            let secret_name = (owner.to_place(setting.level), owner.to_secret_name(&setting.key));
            match secret {
                SecretChange::Memory(value) => memory.insert(secret_name, value.clone()),
                _ => memory.remove(&secret_name),
            };
        }
        for (location, key) in stale_keyring_entries {
            if let Err(error) = self.vault.write_secret(&location, &owner.to_secret_name(key), None) {
                let plugin = location.plugin;
                crate::util::log::queue::log_warning(format!(
                    "{plugin}: the old value of the secret \"{key}\" remains: {error}"
                ));
            }
        }
        Ok(changed_levels)
    }

    /// Deletes the values of the secrets at `location`. If its settings cannot be read, keyring entries
    /// remain.
    #[cfg(feature = "store")]
    pub fn delete_secrets(&self, location: &Place) -> Result<()> {
        self.memory.lock().retain(|(entry_location, _), _| entry_location != location);
        let secrets = self.storage.load(location).unwrap_or_default().secrets;
        secrets.iter().filter(|(_, source)| **source == SecretSource::Keyring).try_for_each(|(key, _)| {
            let deleted = self.vault.write_secret(location, key, None);
            deleted.map_err(|error| error!(Io, "cannot delete the secret \"{key}\": {error}"))
        })
    }
}

impl SecretChange {
    fn to_source(&self, setting: &Definition) -> Result<Option<SecretSource>, String> {
        match self {
            _ if !setting.is_secret() => Err("the value is not a secret; set a plain value".into()),
            Self::Keyring(value) | Self::Memory(value)
                if !(1..=MAX_SECRET_BYTES).contains(&value.expose_secret().len()) =>
            {
                Err(format!("a secret must have 1 to {MAX_SECRET_BYTES} bytes"))
            }
            Self::Keyring(_) => Ok(Some(SecretSource::Keyring)),
            Self::Memory(_) => Ok(Some(SecretSource::Memory)),
            Self::Environment(variable) => {
                let variable = variable.clone().or_else(|| setting.environment.clone()).unwrap_or_default();
                check_variable_name(&variable)?;
                Ok(Some(SecretSource::Environment(variable)))
            }
            Self::Clear => Ok(None),
        }
    }
}

/// Checks that each of `values` is `null`, or is valid for a non-secret setting.
pub fn check_values(settings: &[Definition], values: &Map<String, Value>) -> Result<()> {
    values.iter().try_for_each(|(key, value)| match find_definition(settings, key)? {
        setting if setting.is_secret() => Err(create_invalid_setting_error(
            key,
            "the value is a secret, which must come from the keyring, the environment or memory",
        )),
        _ if value.is_null() => Ok(()),
        setting => setting.check(value).map_err(|message| create_invalid_setting_error(key, message)),
    })
}

fn find_definition<'a>(settings: &'a [Definition], key: &str) -> Result<&'a Definition> {
    let Some(setting) = settings.iter().find(|setting| setting.key == key) else {
        let known_keys: Vec<_> = settings.iter().map(|setting| setting.key.as_str()).collect();
        bail!(InvalidInput, "there is no setting \"{key:.64}\"; the plugin has [{}]", known_keys.join(", "));
    };
    Ok(setting)
}

fn create_invalid_setting_error(key: &str, message: impl std::fmt::Display) -> Error {
    error!(InvalidInput, "the setting \"{key}\": {message}")
}

fn list_levels<'a>(settings: impl Iterator<Item = &'a Definition> + Clone) -> Vec<Level> {
    let is_used = |level: &Level| settings.clone().any(|setting| setting.level == *level);
    [Level::Global, Level::Workspace].into_iter().filter(is_used).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::configuration::InMemory;

    fn create_definitions() -> Vec<Definition> {
        let definitions = json!([
            {"key": "days", "type": "number", "scope": "global", "label": "Days", "maximum": 7, "default": 1},
            {"key": "token", "type": "secret", "scope": "global", "label": "Token"},
        ]);
        serde_json::from_value(definitions).unwrap()
    }

    fn create_owner(origin: &str) -> SettingsOwner {
        SettingsOwner {
            scope: "scope".into(),
            plugin: "plugin".into(),
            workspace: "workspace".into(),
            origin: Some(origin.into()),
        }
    }

    fn create_manager() -> SettingsManager {
        SettingsManager::new(Box::new(InMemory::default()), Path::new("home"))
    }

    fn to_map(value: Value) -> Map<String, Value> {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn accepts_only_valid_values_of_non_secret_settings() {
        let is_valid = |values| check_values(&create_definitions(), &to_map(values)).is_ok();
        assert!(is_valid(json!({"days": 7})));
        assert!(is_valid(json!({"days": null})));
        for values in [json!({"days": 8}), json!({"days": "7"}), json!({"token": "a"}), json!({"other": 1})] {
            assert!(!is_valid(values.clone()), "{values}");
        }
    }

    #[test]
    fn valid_options_override_saved_values_which_override_defaults() {
        let manager = create_manager();
        let owner = create_owner("first");
        let definitions = create_definitions();
        let get_days = |options: Value| {
            manager.resolve_settings(&owner, &definitions, Some(&options)).unwrap().values["days"].clone()
        };
        assert_eq!(get_days(json!({})), 1);
        let change = Change { values: to_map(json!({"days": 2})), ..Change::default() };
        manager.apply_change(&owner, &definitions, &change).unwrap();
        assert_eq!(get_days(json!({})), 2);
        assert_eq!(get_days(json!({"days": 3})), 3);
        assert_eq!(get_days(json!({"days": 8})), 2);
    }

    #[test]
    fn a_secret_is_visible_only_to_its_origin() {
        let manager = create_manager();
        let definitions = create_definitions();
        let secrets = BTreeMap::from([("token".to_owned(), SecretChange::Memory("value".into()))]);
        manager
            .apply_change(&create_owner("first"), &definitions, &Change { secrets, ..Change::default() })
            .unwrap();
        let count_secrets = |origin| {
            manager.resolve_settings(&create_owner(origin), &definitions, None).unwrap().secrets.len()
        };
        assert_eq!(count_secrets("first"), 1);
        assert_eq!(count_secrets("second"), 0);
    }
}
