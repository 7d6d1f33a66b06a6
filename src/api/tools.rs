//! Tools, as a model sees and calls them.
//!
//! [`Scope::tools_for_model`](crate::Scope::tools_for_model) lists a [`ToolSpec`] for each tool, and
//! [`Scope::call_tool`](crate::Scope::call_tool) returns a [`ToolOutput`]. The tools of plugins, of their MCP
//! servers and of the agent ([`AgentTool`]) all pass through one pipeline, in which a call with a high
//! [`Risk`] waits for [approval](ApprovalRequest).

pub use crate::engine::AgentTool;
pub use crate::types::tools::{
    ApprovalMode, ApprovalRequest, Attachment, Data, Decision, PermissionRequest, PluginTools, Progress,
    Risk, ToolOutput, ToolSpec,
};

pub mod rendering {
    //! The input and the output of [`Scope::render_tool`](crate::Scope::render_tool), which runs a tool's
    //! renderers.

    pub use crate::types::tools::rendering::{Block, CallStatus, Item, Presentation, Rendering, ToolView};
}
