//! The Model Context Protocol.
//!
//! A [`Server`] offers a scope's plugins to MCP clients. The other direction needs no API: the
//! tools of the servers that plugins bring are listed and called like any others.

#[cfg(feature = "mcp")]
pub use crate::mcp_server::{Approval, Http, Listener, Server};
pub use crate::types::mcp::{McpServer, McpTransport};
