//! Lists and calls tools.

mod approval;
pub(super) mod pipeline;
mod rendering;
pub(super) mod servers;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Dispatcher;
use super::operation::Operation;
use crate::mcp_client::ConnectReason;
use crate::supervisor::contributions::Tool;
use crate::types::hooks::Shell;
use crate::types::mcp::McpServer;
use crate::types::tools::{PermissionRequest, ToolOutput, ToolSpec};
use crate::util::error::{Result, bail};
use crate::util::schema::Schema;
use pipeline::Target;

pub type ToolHandler = Box<dyn Fn(Value, Dispatcher) -> BoxFuture<'static, Result<ToolOutput>> + Send + Sync>;
pub type PermissionsCallback = Box<dyn Fn(&Value) -> Vec<PermissionRequest> + Send + Sync>;

/// An [`AgentTool`](crate::tools::AgentTool) whose input schema is compiled.
pub struct CompiledAgentTool {
    pub spec: ToolSpec,
    pub schema: Schema,
    pub handler: ToolHandler,
    pub permissions: Option<PermissionsCallback>,
    pub shell: Option<Shell>,
}

impl Dispatcher {
    pub fn list_tools(&self) -> Vec<ToolSpec> {
        let registry = self.registry();
        let agent_tools = self.dispatch_config().tools.values().map(|tool| &tool.spec);
        let plugin_tools = registry.tools.listed().filter(|entry| self.is_offered(&entry.item));
        let server_tools = registry.server_tools.listed().map(|entry| &entry.item.spec);
        let skill_tools = self.list_skill_tools(&registry);
        agent_tools
            .chain(plugin_tools.map(|entry| &entry.item.spec))
            .chain(server_tools)
            .chain(&skill_tools)
            .filter(|tool| self.context().plugin_tools.is_offered(tool))
            .cloned()
            .collect()
    }

    /// Connects the MCP servers, and passes each tool through the `tool.definition` hook.
    pub async fn list_tools_for_model(&self) -> Result<Vec<ToolSpec>> {
        let operation = Operation::new(self);
        let registry = self.registry();
        let skill_servers = self.list_skill_servers(&registry);
        let all_servers = registry.mcp_servers.listed().chain(&skill_servers);
        servers::connect_servers(&operation, all_servers, ConnectReason::List).await?;
        let mut tools = self.list_tools();
        for tool in &mut tools {
            let definition = pipeline::run_definition_hook(&operation, tool).await?.output;
            tool.description = definition.description;
            tool.input_schema = definition.parameters;
        }
        Ok(tools)
    }

    /// Resolves `name` to a tool of a skill, the agent, a plugin or an MCP server, and runs the pipeline.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<ToolOutput> {
        self.check_open()?;
        let registry = self.registry();
        if !self.context().skills.is_empty()
            && let Some(skill_name) = Box::pin(self.find_skill_with_tool(&registry, name)).await?
        {
            return Box::pin(self.call_skill_tool(skill_name, name, arguments)).await;
        }
        let target = match self.dispatch_config().tools.get(name) {
            Some(tool) => Target::Agent(tool),
            None if !registry.mcp_servers.is_empty() && !registry.tools.has_any_name(name) => {
                return Box::pin(servers::call_server_tool(self, name, arguments)).await;
            }
            None => {
                let entry = registry.tools.find(name)?;
                self.check_offered(&entry.item)?;
                Target::Plugin(entry)
            }
        };
        // A separate statement, so that the future does not store the `Result` across the `await`.
        let call = pipeline::run_pipeline(self, &registry, target, arguments)?;
        call.await
    }

    pub fn find_tool_plugin(&self, name: &str) -> Option<String> {
        if self.config().reserved_tool_names.contains(name) {
            return None;
        }
        let registry = self.registry();
        registry.tools.find_plugin_id(name).or_else(|| registry.server_tools.find_plugin_id(name))
    }

    pub fn list_mcp_servers(&self) -> Vec<McpServer> {
        self.registry().mcp_servers.listed().map(|entry| entry.item.definition.clone()).collect()
    }

    pub(super) fn check_offered(&self, tool: &Tool) -> Result<()> {
        if !self.is_offered(tool) {
            bail!(NotFound, "the tool \"{}\" is not offered to this agent", tool.spec.name);
        }
        Ok(())
    }

    /// Whether `tool.agent_ids` allows the context's `agent_id`. A context without one matches any listed id.
    pub(super) fn is_offered(&self, tool: &Tool) -> bool {
        let agent_id = self.context().agent_id.as_ref();
        let is_match = |id: &String| agent_id.is_none_or(|agent_id| agent_id == id);
        tool.agent_ids.as_ref().is_none_or(|ids| ids.iter().any(is_match))
    }
}
