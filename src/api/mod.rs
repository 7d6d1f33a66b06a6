//! The public modules, and the composition root. Each public module only re-exports, and nothing in
//! the crate imports through one.

pub mod commands;
mod composition;
pub mod debug;
pub mod hooks;
pub mod mcp;
pub mod package;
pub mod scaffold;
pub mod secrets;
pub mod services;
pub mod settings;
pub mod skills;
pub mod tools;
