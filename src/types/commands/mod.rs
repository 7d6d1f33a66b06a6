//! The description, the grammar and the result of a slash command.

pub mod grammar;

use serde::Serialize;

/// A command that a user can type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CommandSpec {
    /// The name to pass to [`Scope::run_command`](crate::Scope::run_command).
    pub name: String,
    /// The id of the plugin that registered the command.
    pub plugin: String,
    /// The command's description.
    pub description: String,
    /// The usage line, which lists the arguments. It is `None` for a command that takes raw text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<String>,
}

/// The output of a command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CommandOutput {
    /// The text to show to the user.
    pub text: String,
    /// A heading for the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}
