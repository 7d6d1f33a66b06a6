//! The built-in sources of secrets: environment variables and the system keyring.

use std::collections::HashMap;
use std::env::{self, VarError};

use super::{Found, Request, Source};

/// Reads secrets from the environment variables that are named here, for plugins of any scope.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Environment {
    /// Variable names, by plugin id and secret id. A plugin id of `None` matches the sole declaring plugin.
    variables: HashMap<(Option<String>, String), String>,
    allows_shadowing: bool,
}

impl Environment {
    /// Creates a source with no variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also supplies a plugin that is loaded by path under the id of an installed plugin. Use it only
    /// if the paths are chosen together with the variables.
    pub fn allow_shadowing(self) -> Self {
        Self { allows_shadowing: true, ..self }
    }

    /// Supplies the secret `id` of `plugin` from `variable`. While a plugin with that id is
    /// installed, one that is loaded by path does not get it.
    pub fn for_plugin(mut self, plugin: &str, id: &str, variable: &str) -> Self {
        self.variables.insert((Some(plugin.into()), id.into()), variable.into());
        self
    }

    /// Supplies the secret `id` from `variable`, while only one plugin in the scope declares it.
    pub fn for_sole_plugin(mut self, id: &str, variable: &str) -> Self {
        self.variables.insert((None, id.into()), variable.into());
        self
    }
}

impl Source for Environment {
    fn find(&self, request: &Request<'_>) -> Found {
        let Request { plugin, id, .. } = *request;
        let get_variable = |plugin: Option<&str>| self.variables.get(&(plugin.map(String::from), id.into()));
        let variable = match (get_variable(Some(plugin)), get_variable(None)) {
            (Some(_), _) if request.shadows_installed && !self.allows_shadowing => {
                let remedy = "change this plugin's id, or uninstall the other with its data";
                return Err(format!(
                    "the secret is reserved for the installed plugin \"{plugin}\"; {remedy}"
                )
                .into());
            }
            (Some(variable), _) => variable,
            (None, Some(variable)) => match request.rivals().first() {
                None => variable,
                Some(other_id) => {
                    let remedy = format!("name the plugin, as in --secret {plugin}:{id}={variable}");
                    return Err(format!("plugin \"{other_id}\" declares that id too; {remedy}").into());
                }
            },
            (None, None) => return Ok(None),
        };
        read_variable(variable)?.map(Some).ok_or_else(|| format!("the variable {variable} is not set").into())
    }
}

pub fn read_variable(variable: &str) -> Found {
    match env::var(variable) {
        Ok(value) => Ok(Some(value.into())),
        Err(VarError::NotPresent) => Ok(None),
        // This error's own message would show the value.
        Err(VarError::NotUnicode(_)) => Err(format!("the variable {variable} is not UTF-8").into()),
    }
}

/// Reads secrets from the macOS keychain, the Windows credential manager or the Secret Service.
///
/// A secret is the password of the account `SCOPE/PLUGIN/ID` under the given service. `PLUGIN` is
/// [`Request::storage_id`], followed by `+unmanaged` if [`Request::shadows_installed`] is set.
#[cfg(feature = "keyring")]
#[derive(Clone, Debug)]
pub struct Keyring {
    service: String,
}

#[cfg(feature = "keyring")]
impl Keyring {
    /// Reads the entries of `service`, which is usually the agent's name.
    pub fn new(service: impl Into<String>) -> Self {
        Self { service: service.into() }
    }

    fn open_entry(&self, scope: &str, plugin: &str, id: &str) -> keyring::Result<keyring::Entry> {
        // Scopes may hold slashes, so one in an id could name another scope's account.
        let account = format!("{scope}/{plugin}/{}", id.replace('%', "%25").replace('/', "%2F"));
        // `Entry::new` would only say that there is no store, and not why.
        keyring::Entry::store_status().as_ref().map_err(|error| {
            let remedy = "start one, or take the secret from the environment";
            keyring::Error::NoStorageAccess(format!("no keyring answers ({error}); {remedy}").into())
        })?;
        keyring::Entry::new(&self.service, &account)
    }

    pub(crate) fn read(&self, scope: &str, plugin: &str, id: &str) -> Found {
        match self.open_entry(scope, plugin, id).and_then(|entry| entry.get_password()) {
            Ok(value) => Ok(Some(value.into())),
            Err(keyring::Error::NoEntry) => Ok(None),
            Err(error) => Err(format!("the keyring cannot be read: {error}").into()),
        }
    }

    /// Sets the secret or, with no `value`, deletes it.
    pub(crate) fn write(
        &self,
        scope: &str,
        plugin: &str,
        id: &str,
        value: Option<&secrecy::SecretString>,
    ) -> Result<(), String> {
        let result = self.open_entry(scope, plugin, id).and_then(|entry| match value {
            Some(value) => entry.set_password(secrecy::ExposeSecret::expose_secret(value)),
            None => entry.delete_credential(),
        });
        match result {
            Ok(()) | Err(keyring::Error::NoEntry) => Ok(()),
            Err(error) => Err(format!("the keyring cannot be result: {error}")),
        }
    }
}

#[cfg(feature = "keyring")]
impl Source for Keyring {
    fn find(&self, Request { scope, storage_id, shadows_installed, id, .. }: &Request<'_>) -> Found {
        let suffix = if *shadows_installed { "+unmanaged" } else { "" };
        self.read(scope, &format!("{storage_id}{suffix}"), id)
    }
}
