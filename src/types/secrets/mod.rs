//! Sources of secrets, and their redaction.

mod encodings;
mod fragments;
mod issued;
mod percent;
mod redactor;
mod sources;

use std::error::Error;

pub use secrecy::SecretString;

pub(crate) use issued::{IssuedSecrets, Redacted};
pub(crate) use redactor::Tail;
pub use sources::Environment;
#[cfg(feature = "keyring")]
pub use sources::Keyring;
pub(crate) use sources::read_variable;

/// The result of a lookup: the secret's value, or `None` if it is not set. An error's message is shown to the
/// plugin.
pub type Found = Result<Option<SecretString>, Box<dyn Error + Send + Sync>>;

/// Supplies secrets. It is implemented for every closure from `&Request` to [`Found`].
pub trait Source: Send + Sync + 'static {
    /// Looks up the secret of `request`. It is called for each request by a plugin, on a thread where it may
    /// block. A panic fails only that request.
    fn find(&self, request: &Request<'_>) -> Found;
}

impl<F: Fn(&Request<'_>) -> Found + Send + Sync + 'static> Source for F {
    fn find(&self, request: &Request<'_>) -> Found {
        self(request)
    }
}

/// A plugin's request for a secret that it was granted.
pub struct Request<'a> {
    /// The name of the scope that the plugin runs in.
    pub scope: &'a str,
    /// The plugin's id.
    pub plugin: &'a str,
    /// Whether the plugin is installed. One that is loaded by path may claim any id.
    pub installed: bool,
    /// Whether the plugin is loaded by path, and has the id of one that is installed or has left its data.
    pub shadows_installed: bool,
    /// The plugin's id, followed by `+` and a suffix if an unmanaged plugin at another path claimed
    /// that id first. Look stored secrets up by this.
    pub storage_id: &'a str,
    /// The secret's id. Each plugin chooses its own ids, so one id may mean different secrets in two plugins.
    pub id: &'a str,
    pub(crate) rivals: &'a dyn Fn() -> Vec<String>,
}

impl Request<'_> {
    /// Returns the ids of the other plugins in the scope that are granted this secret id. It blocks until the
    /// plugins that are still being imported have declared theirs.
    pub fn rivals(&self) -> Vec<String> {
        (self.rivals)()
    }
}
