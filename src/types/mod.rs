//! Plain data that every higher layer shares.

pub mod capability;
pub mod commands;
pub mod context;
pub mod events;
pub mod extensions;
pub mod hooks;
pub mod isolation;
pub mod mcp;
pub mod names;
pub mod secrets;
pub mod services;
pub mod settings;
pub mod skills;
pub mod state;
pub mod tools;
