//! Slash commands, which a user types. [`Scope::commands`](crate::Scope::commands) lists them, and
//! [`Scope::run_command`](crate::Scope::run_command) runs one.

pub use crate::types::commands::{CommandOutput, CommandSpec};
