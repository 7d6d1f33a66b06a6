//! Checks whether the saved source of each secret still has a value.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::{Current, SecretSource, SettingsManager, SettingsOwner};
use crate::types::settings::Definition;

/// A locked keyring prompts the user at each read, so a failure is reported for this long without a retry.
const KEYRING_RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// The time and the message of the last failed read of the keyring.
pub(super) type KeyringFailure = Mutex<Option<(Instant, String)>>;

impl SettingsManager {
    /// Fills [`Current::missing_secrets`]. It blocks.
    pub fn check_secrets(
        &self,
        owner: &SettingsOwner,
        settings: &[Definition],
        mut current: Current,
    ) -> Current {
        for setting in settings {
            let source = current.secrets.get(&setting.key);
            if let Some(Err(reason)) = source.map(|source| self.check_secret(owner, setting, source)) {
                current.missing_secrets.insert(setting.key.clone(), reason);
            }
        }
        current
    }

    fn check_secret(
        &self,
        owner: &SettingsOwner,
        setting: &Definition,
        source: &SecretSource,
    ) -> Result<(), String> {
        if *source == SecretSource::Keyring
            && let Some((time, message)) = &*self.keyring_failure.lock()
            && time.elapsed() < KEYRING_RETRY_INTERVAL
        {
            return Err(message.clone());
        }
        let value = self.read_secret(owner, setting, source).map_err(|error| error.to_string());
        match (value, source) {
            (Ok(Some(value)), _) if !value.expose_secret().is_empty() => Ok(()),
            (Ok(_), SecretSource::Keyring) => Err("the keyring has no value for it".into()),
            (Ok(_), SecretSource::Memory) => {
                Err("the secret was kept in the memory of another engine".into())
            }
            (Ok(_), SecretSource::Environment(name)) => Err(format!("the variable {name} has no value")),
            (Err(message), SecretSource::Keyring) => {
                *self.keyring_failure.lock() = Some((Instant::now(), message.clone()));
                Err(message)
            }
            (Err(message), _) => Err(message),
        }
    }
}
