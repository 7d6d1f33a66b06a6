//! The plain data of each contribution. A descriptor refers to no isolate, so it can outlive an instance.

use std::fmt;
use std::sync::Arc;

use isoplug_ops::grants::Grants;

use crate::packages::{DeclaredTool, FailureMode};
use crate::types::capability::Capability;
use crate::types::commands::CommandSpec;
use crate::types::commands::grammar::Grammar;
use crate::types::mcp::McpServer;
use crate::types::skills::Skill;
use crate::types::tools::ToolSpec;

#[derive(Clone)]
pub enum Descriptor {
    Hook(Arc<HookDescriptor>),
    Tool(Arc<ToolDescriptor>),
    Skill(Arc<SkillDescriptor>),
    McpServer(Arc<McpServer>),
    Command(Arc<CommandDescriptor>),
    Listener(Arc<EventDescriptor>),
    Service(Arc<ServiceDescriptor>),
}

pub struct HookDescriptor {
    pub name: String,
    pub failure_mode: FailureMode,
    /// The grants of the plugin that registered the callback.
    pub grants: Arc<Grants>,
}

impl HookDescriptor {
    /// Whether a failure of the callback denies the operation.
    pub fn is_fail_closed(&self) -> bool {
        self.failure_mode == FailureMode::Closed
    }
}

pub struct ToolDescriptor {
    pub spec: ToolSpec,
    /// The name as registered, without the plugin's prefix.
    pub bare_name: String,
    pub agent_ids: Option<Vec<String>>,
    /// Whether a call excludes the plugin's other serial calls.
    pub is_serial: bool,
    /// Whether any call of the tool may need approval.
    pub may_need_approval: bool,
    /// Whether the JSON of a reply is a list of attachments, and not the structured result.
    pub returns_attachments: bool,
    /// Set if the manifest declares the tool. The engine then validates the arguments and invokes a method.
    pub declared: Option<Arc<DeclaredTool>>,
}

pub struct SkillDescriptor {
    /// Includes the specifications of the skill's private tools and MCP servers.
    pub skill: Skill,
}

pub struct CommandDescriptor {
    pub spec: CommandSpec,
    /// The name as registered, without the plugin's prefix.
    pub bare_name: String,
    /// A command without a grammar receives its argument text unparsed.
    pub grammar: Option<Grammar>,
}

/// The events that a listener receives. `None` matches any value.
pub struct EventDescriptor {
    pub application: Option<String>,
    pub event: Option<String>,
}

/// A channel or a provider.
pub struct ServiceDescriptor {
    pub kind: Capability,
    pub name: String,
}

/// A name that only one plugin in a scope can reserve.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name {
    /// The kind of contribution, or `None` for a plugin id.
    pub kind: Option<Capability>,
    pub text: String,
}

impl Name {
    pub fn from_plugin_id(id: &str) -> Self {
        Self { kind: None, text: id.to_owned() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kind) = self.kind {
            write!(f, "{kind} ")?;
        }
        write!(f, "name \"{}\"", self.text)
    }
}

impl Descriptor {
    pub fn capability(&self) -> Capability {
        match self {
            Self::Hook(_) => Capability::Hook,
            Self::Tool(_) => Capability::Tool,
            Self::Skill(_) => Capability::Skill,
            Self::McpServer(_) => Capability::Mcp,
            Self::Command(_) => Capability::Command,
            Self::Listener(_) => Capability::Event,
            Self::Service(service) => service.kind,
        }
    }

    /// The name to reserve in the scope. Hooks and event listeners have none.
    pub fn unique_name(&self) -> Option<Name> {
        let text = match self {
            Self::Tool(tool) => &tool.spec.name,
            Self::Skill(descriptor) => &descriptor.skill.name,
            Self::McpServer(server) => &server.name,
            Self::Command(command) => &command.spec.name,
            Self::Service(service) => &service.name,
            Self::Hook(_) | Self::Listener(_) => return None,
        };
        Some(Name { kind: Some(self.capability()), text: text.clone() })
    }

    /// Whether the name lacks the plugin's id as a prefix, so that another plugin could register it too.
    pub fn has_unqualified_name(&self) -> bool {
        match self {
            Self::Tool(tool) => tool.spec.name == tool.bare_name,
            Self::Command(command) => command.spec.name == command.bare_name,
            Self::Skill(_) | Self::McpServer(_) | Self::Service(_) => true,
            Self::Hook(_) | Self::Listener(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_command(name: &str, bare_name: &str) -> Descriptor {
        let spec =
            CommandSpec { name: name.into(), plugin: "git".into(), description: "test".into(), usage: None };
        Descriptor::Command(CommandDescriptor { spec, bare_name: bare_name.into(), grammar: None }.into())
    }

    #[test]
    fn a_command_reserves_its_qualified_name() {
        let command = create_command("git:log", "log");
        assert_eq!(command.unique_name().unwrap().to_string(), "command name \"git:log\"");
        assert!(!command.has_unqualified_name());
        assert!(create_command("log", "log").has_unqualified_name());
    }
}
