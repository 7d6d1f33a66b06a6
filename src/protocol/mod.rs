//! The messages between the engine and a plugin, and the traits of the two ends.

pub mod frames;
pub mod host;
pub mod host_requests;
pub mod input;
#[cfg(feature = "mcp")]
pub mod json_rpc;
pub mod mcp;
pub mod messages;
pub mod stderr;
