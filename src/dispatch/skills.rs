//! Lists and loads skills, and calls their private tools.

use std::collections::HashSet;

use serde_json::Value;

use super::Dispatcher;
use super::hooks::run_hook_chain;
use super::operation::Operation;
use super::registry::{Entry, Registry};
use super::tools::pipeline::{self, Target};
use super::tools::servers::{call_skill_server_tool, connect_skill_servers};
use crate::formats::HOST_PROFILE;
use crate::mcp_client::{ConnectReason, McpClient};
use crate::supervisor::contributions::SkillWithTools;
use crate::types::hooks::{Gate, Nothing, SkillLoad, SkillLoadAfter, SkillLoadBefore};
use crate::types::skills::Skill;
use crate::types::tools::{ToolOutput, ToolSpec};
use crate::util::error::{Result, error};

impl Dispatcher {
    pub fn list_skills(&self) -> Vec<Skill> {
        self.registry().skills.listed().map(|entry| entry.item.skill.clone()).collect()
    }

    pub fn find_skill(&self, name: &str) -> Result<Skill> {
        Ok(self.registry().skills.find(name)?.item.skill.clone())
    }

    /// Runs the `skill.load` hooks, connects the skill's private MCP servers, and adds their tools to the skill.
    pub async fn load_skill(&self, name: &str) -> Result<Skill> {
        let entry = self.registry().skills.find(name)?.clone();
        if !entry.is_listed {
            entry.plugin.require_active()?;
        }
        let skill = &entry.item.skill;
        let hook_input = SkillLoad {
            bundle_name: HOST_PROFILE.skill_bundle_name.into(),
            skill_name: skill.name.clone(),
            skill_directory: skill.directory.clone(),
            source: Some("plugin".into()),
            frontmatter: skill.frontmatter.clone(),
        };
        let operation = Operation::new(self);
        let gate = run_hook_chain::<SkillLoadBefore>(&operation, &hook_input, Gate::default()).await?;
        if let Some(plugin_id) = gate.finalized_by {
            let Gate { message, metadata, .. } = gate.output;
            let message =
                message.unwrap_or_else(|| format!("plugin \"{plugin_id}\" denied loading the skill {name}"));
            return Err(error!(PermissionDenied, "{message}").with_plugin_id(&plugin_id).with_data(metadata));
        }
        run_hook_chain::<SkillLoadAfter>(&operation, &hook_input, Nothing {}).await?;
        let (server_tools, _) = connect_skill_servers(&operation, &entry, ConnectReason::List).await?;
        let mut skill = skill.clone();
        skill.tools.extend(server_tools.iter().map(|tool| tool.item.spec.clone()));
        Ok(skill)
    }

    pub async fn call_skill_tool(
        &self,
        skill_name: &str,
        tool_name: &str,
        arguments: Value,
    ) -> Result<ToolOutput> {
        let registry = self.registry();
        let skill = registry.skills.find(skill_name)?;
        let Some(tool) = skill.item.tools.iter().find(|tool| tool.spec.name == tool_name) else {
            return Box::pin(call_skill_server_tool(&Operation::new(self), skill, tool_name, arguments))
                .await;
        };
        self.check_offered(tool)?;
        let entry = skill.with_item(tool.clone());
        pipeline::run_pipeline(self, &registry, Target::Plugin(&entry), arguments)?.await
    }

    /// The skills in [`CallContext::skills`](crate::CallContext::skills) that `registry` still has.
    fn list_context_skills<'a>(
        &'a self,
        registry: &'a Registry,
    ) -> impl Iterator<Item = &'a Entry<SkillWithTools>> {
        self.context().skills.iter().filter_map(|name| registry.skills.find(name).ok())
    }

    /// The private MCP servers of the context's skills.
    pub(super) fn list_skill_servers(&self, registry: &Registry) -> Vec<Entry<McpClient>> {
        self.list_context_skills(registry)
            .filter(|skill| skill.is_listed)
            .flat_map(Entry::list_servers)
            .collect()
    }

    /// The private tools of the context's skills, except those whose names another tool has.
    pub(super) fn list_skill_tools(&self, registry: &Registry) -> Vec<ToolSpec> {
        let mut tools = Vec::new();
        for skill in self.list_context_skills(registry).filter(|skill| skill.is_listed) {
            let offered_tools = skill.item.tools.iter().filter(|tool| self.is_offered(tool));
            tools.extend(offered_tools.map(|tool| tool.spec.clone()));
            tools.extend(skill.list_server_tools().iter().map(|tool| tool.item.spec.clone()));
        }
        let mut seen_names = HashSet::new();
        tools.retain(|tool| {
            !self.is_public_tool_name(registry, &tool.name) && seen_names.insert(tool.name.clone())
        });
        tools
    }

    /// Returns the name of the first of the context's skills with a private tool named `tool_name`, unless a
    /// public tool has that name.
    pub(super) async fn find_skill_with_tool<'a>(
        &'a self,
        registry: &'a Registry,
        tool_name: &str,
    ) -> Result<Option<&'a str>> {
        if self.is_public_tool_name(registry, tool_name) {
            return Ok(None);
        }
        for skill in self.list_context_skills(registry) {
            let skill_name = skill.item.skill.name.as_str();
            if skill.item.tools.iter().any(|tool| tool.spec.name == tool_name && self.is_offered(tool)) {
                return Ok(Some(skill_name));
            }
            // A disconnected server keeps its tool list, and the call reports the connection error.
            let (server_tools, _) =
                connect_skill_servers(&Operation::new(self), skill, ConnectReason::List).await?;
            if server_tools.iter().any(|tool| tool.item.spec.name == tool_name) {
                return Ok(Some(skill_name));
            }
        }
        Ok(None)
    }

    fn is_public_tool_name(&self, registry: &Registry, name: &str) -> bool {
        self.config().reserved_tool_names.contains(name)
            || registry.tools.has_listed_name(name)
            || registry.server_tools.has_listed_name(name)
    }
}
