//! The states of a plugin.

use serde::Serialize;

/// The lifecycle state of a plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// The plugin's first activation is in progress.
    Starting,
    /// The plugin accepts calls.
    Active,
    /// The plugin crashed or is being reloaded. Calls wait for the next instance.
    Restarting,
    /// The plugin crashed too often, and stays stopped until it is reloaded.
    Quarantined,
    /// The plugin's activation failed with an error that a retry would not fix.
    Failed,
    /// The plugin does not support this platform, lacks a granted capability, or was unloaded.
    Disabled,
}
