//! The services that the host provides to a running plugin, and the handlers of the plugin's output.

pub mod call_redaction;
pub mod debuggers;
pub mod host_requests;
pub mod log;
pub mod mailbox;
mod mcp_host;
mod rate_limit;
pub mod secrets;
mod settings;
pub mod ui_events;
