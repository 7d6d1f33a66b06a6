//! The client for the MCP servers that plugins register.
//!
//! An [`McpClient`] belongs to one registration of a server, and outlives its connections. Each connection
//! is a task on the I/O thread; callers send their requests to it directly. All that the client requires of
//! the plugin goes through [`ClientHost`].

#[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "no connection reports to it"))]
mod client;
#[cfg_attr(feature = "mcp", path = "connection/mod.rs")]
#[cfg_attr(not(feature = "mcp"), path = "unsupported.rs")]
mod connection;
#[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "only connections call some of its methods"))]
mod host;
#[cfg_attr(not(feature = "mcp"), expect(dead_code, reason = "no server lists any"))]
mod tool;

pub use client::{ConnectReason, McpClient, Unregistered};
pub use host::ClientHost;
pub use tool::{ServerTool, is_valid_model_tool_name};
