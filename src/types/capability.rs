//! The kinds of contribution.

use std::fmt;

use serde::Serialize;

/// A kind of contribution that a plugin must declare before it may make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Capability {
    /// Callbacks of hooks.
    Hook,
    /// Tools for the model.
    Tool,
    /// Instructions for the model.
    Skill,
    /// MCP servers.
    Mcp,
    /// Slash commands.
    Command,
    /// Listeners for the agent's events.
    Event,
    /// Connections to chat platforms.
    Channel,
    /// Model providers.
    Provider,
}

impl Capability {
    /// The capabilities that a plugin can declare without listing the names of its contributions.
    pub(crate) const DEFAULT_CAPABILITIES: [Self; 6] =
        [Self::Hook, Self::Tool, Self::Skill, Self::Mcp, Self::Command, Self::Event];
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
