//! What the MCP client and the MCP server share.

#[cfg(feature = "mcp")]
pub(crate) fn get_implementation_info() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("isoplug", env!("CARGO_PKG_VERSION"))
}
