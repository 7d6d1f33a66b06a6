//! The settings of plugins, and the sources of their values.
//!
//! A manifest has a [`Definition`] of each setting. In ascending precedence, a call receives the default, the
//! value [`Saved`] at the setting's [`Level`], and the plugin's [options](crate::Builder::options). A secret
//! comes from the [`SecretSource`] that is saved for it or, if that has no value, from the engine's [source
//! of secrets](crate::secrets). Its value is never saved in the settings.
//!
//! [`Scope::configure`](crate::Scope::configure) applies a [`Change`], and a [`Storage`] persists it.

pub use crate::configuration::{
    Change, Current, InMemory, Place, Saved, SecretChange, SecretSource, Storage, workspace_id,
};
pub use crate::types::settings::{Choice, Definition, Kind, Level};
