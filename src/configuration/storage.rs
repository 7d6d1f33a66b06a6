//! The persistent storage of settings.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::util::error::Result;

/// Persists settings. Both methods run on a thread where they may block.
///
/// After a change that did not come through [`Storage::edit`], call
/// [`Engine::settings_changed`](crate::Engine::settings_changed).
pub trait Storage: Send + Sync + 'static {
    /// Returns the settings at `place`, or the default `Saved` if there are none. The engine does not
    /// cache the result, and calls this for each call to the plugin.
    fn load(&self, place: &Place) -> Result<Saved>;

    /// Applies `edit` to the settings at `place` atomically, so that no other edit runs between the read
    /// and the write.
    fn edit(&self, place: &Place, edit: &dyn Fn(&mut Saved)) -> Result<()>;
}

/// The key of one set of saved settings: a scope, a plugin and, optionally, a workspace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The name of the scope that the plugin runs in.
    pub scope: String,
    /// The plugin's id. If an unmanaged plugin at another path claimed that first, it is followed by
    /// `+` and a suffix.
    pub plugin: String,
    /// Whether the plugin is installed. An unmanaged plugin can declare any id, so its settings are
    /// separate from those of an installed plugin with that id.
    pub installed: bool,
    /// The workspace's real path, or `None` for the global settings.
    pub workspace: Option<PathBuf>,
}

/// The settings that are saved at one [`Place`]. They contain no secret's value.
///
/// An entry that the plugin's current version does not define, or would reject, is ignored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// The plain settings, by key.
    pub values: Map<String, Value>,
    /// The source of each secret, by key. An installed plugin's keys end in `#` and a fingerprint of its
    /// origin.
    pub secrets: BTreeMap<String, SecretSource>,
}

/// Where a secret's value is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "source", content = "variable", rename_all = "lowercase")]
pub enum SecretSource {
    /// In the operating system's keyring.
    Keyring,
    /// In the engine's memory. The value is lost when the engine is dropped.
    Memory,
    /// In this variable of the agent's environment.
    Environment(String),
}

/// A [`Storage`] in memory, which is lost when its engine is dropped.
#[derive(Debug, Default)]
pub struct InMemory(Mutex<HashMap<Place, Saved>>);

impl Storage for InMemory {
    fn load(&self, place: &Place) -> Result<Saved> {
        Ok(self.0.lock().get(place).cloned().unwrap_or_default())
    }

    fn edit(&self, place: &Place, edit: &dyn Fn(&mut Saved)) -> Result<()> {
        edit(self.0.lock().entry(place.clone()).or_default());
        Ok(())
    }
}

/// Returns the id by which plugins know the workspace at the real `path`. It does not reveal the path.
pub fn workspace_id(path: &Path) -> String {
    format!("ws-{}", hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..12]))
}
