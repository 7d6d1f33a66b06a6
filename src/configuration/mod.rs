//! Resolves a plugin's configuration from its layered sources, and validates and saves its settings.

mod manager;
mod resolver;
mod status;
mod storage;
mod vault;

pub use manager::{Change, Current, SecretChange};
pub(crate) use manager::{SettingsManager, SettingsOwner, check_values};
pub(crate) use resolver::Layers;
pub use storage::{InMemory, Place, Saved, SecretSource, Storage, workspace_id};
