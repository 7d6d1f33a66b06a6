//! One home's entries in the operating system's keyring.

use std::path::Path;

use secrecy::SecretString;

use super::Place;
use crate::types::secrets::Found;

#[cfg(feature = "keyring")]
pub struct Vault(crate::types::secrets::Keyring);

#[cfg(feature = "keyring")]
impl Vault {
    /// A user has one keyring for all homes, and the same plugin may have another secret in each.
    pub fn new(home: &Path) -> Self {
        Self(crate::types::secrets::Keyring::new(format!("isoplug:{}", home.display())))
    }

    pub fn read_secret(&self, location: &Place, key: &str) -> Found {
        self.0.read(&location.scope, &location.plugin, &Self::format_entry_name(location, key))
    }

    /// Sets the secret or, with no `value`, deletes it.
    pub fn write_secret(
        &self,
        location: &Place,
        key: &str,
        value: Option<&SecretString>,
    ) -> Result<(), String> {
        self.0.write(&location.scope, &location.plugin, &Self::format_entry_name(location, key), value)
    }

    fn format_entry_name(location: &Place, key: &str) -> String {
        let workspace = location.workspace.as_deref().map(super::workspace_id);
        workspace.map_or_else(|| key.to_owned(), |workspace| format!("{key}@{workspace}"))
    }
}

#[cfg(not(feature = "keyring"))]
pub struct Vault;

#[cfg(not(feature = "keyring"))]
impl Vault {
    const UNSUPPORTED_MESSAGE: &str = "this build has no `keyring` feature; use the environment or memory";

    pub fn new(_: &Path) -> Self {
        Self
    }

    pub fn read_secret(&self, _: &Place, _: &str) -> Found {
        Err(Self::UNSUPPORTED_MESSAGE.into())
    }

    pub fn write_secret(&self, _: &Place, _: &str, _: Option<&SecretString>) -> Result<(), String> {
        Err(Self::UNSUPPORTED_MESSAGE.into())
    }
}
