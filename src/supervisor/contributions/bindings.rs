//! Binds each descriptor to the callbacks and connections of one instance.
//!
//! Each type dereferences to its descriptor. Its other fields are valid only for the instance that
//! registered it.

use std::ops::Deref;
use std::sync::Arc;

use super::descriptors::{
    CommandDescriptor, Descriptor, EventDescriptor, HookDescriptor, ServiceDescriptor, SkillDescriptor,
    ToolDescriptor,
};
use crate::mcp_client::McpClient;
use crate::protocol::messages::Callback;

/// A [`Descriptor`] that is bound to an instance.
#[derive(Clone)]
pub enum Contribution {
    Hook(Arc<HookListener>),
    Tool(Arc<Tool>),
    Skill(Arc<SkillWithTools>),
    McpServer(Arc<McpClient>),
    Command(Arc<Command>),
    Listener(Arc<EventListener>),
    Service(Arc<Service>),
}

impl Contribution {
    pub fn to_descriptor(&self) -> Descriptor {
        match self {
            Self::Hook(hook) => Descriptor::Hook(hook.descriptor.clone()),
            Self::Tool(tool) => Descriptor::Tool(tool.descriptor.clone()),
            Self::Skill(skill) => Descriptor::Skill(skill.descriptor.clone()),
            Self::McpServer(client) => Descriptor::McpServer(client.definition.clone().into()),
            Self::Command(command) => Descriptor::Command(command.descriptor.clone()),
            Self::Listener(listener) => Descriptor::Listener(listener.descriptor.clone()),
            Self::Service(service) => Descriptor::Service(service.descriptor.clone()),
        }
    }

    /// The clients of the MCP servers that the contribution defines.
    pub fn mcp_clients(&self) -> &[Arc<McpClient>] {
        match self {
            Self::McpServer(client) => std::slice::from_ref(client),
            Self::Skill(skill) => &skill.servers,
            _ => &[],
        }
    }
}

pub struct HookListener {
    pub descriptor: Arc<HookDescriptor>,
    pub callback: Callback,
}

pub struct Tool {
    pub descriptor: Arc<ToolDescriptor>,
    /// `None` for a [declared](ToolDescriptor::declared) tool, which the built-in `Invoke` callback runs.
    pub callbacks: Option<ToolCallbacks>,
}

#[derive(Clone, Copy)]
pub struct ToolCallbacks {
    /// Validates the arguments, and returns the permissions and the risk of the call.
    pub prepare: Callback,
    /// Validates the arguments, and runs the tool.
    pub execute: Callback,
    pub render: Option<Callback>,
}

impl Tool {
    pub fn prepare_callback(&self) -> Option<Callback> {
        Some(self.callbacks?.prepare)
    }

    pub fn execute_callback(&self) -> Option<Callback> {
        Some(self.callbacks?.execute)
    }

    pub fn render_callback(&self) -> Option<Callback> {
        self.callbacks?.render
    }
}

pub struct SkillWithTools {
    pub descriptor: Arc<SkillDescriptor>,
    pub tools: Vec<Arc<Tool>>,
    pub servers: Vec<Arc<McpClient>>,
}

pub struct Command {
    pub descriptor: Arc<CommandDescriptor>,
    pub callback: Callback,
}

pub struct EventListener {
    pub descriptor: Arc<EventDescriptor>,
    pub callback: Callback,
}

/// A channel or a provider. The objects that it creates stay in the isolate.
pub struct Service {
    pub descriptor: Arc<ServiceDescriptor>,
    /// Creates an object.
    pub create_callback: Callback,
    /// Calls or frees an object, even after the service is unregistered.
    pub method_callback: Callback,
}

macro_rules! deref_to_descriptor {
    ($($binding:ty => $descriptor:ty,)*) => {$(
        impl Deref for $binding {
            type Target = $descriptor;

            fn deref(&self) -> &$descriptor {
                &self.descriptor
            }
        }
    )*};
}

deref_to_descriptor! {
    HookListener => HookDescriptor,
    Tool => ToolDescriptor,
    SkillWithTools => SkillDescriptor,
    Command => CommandDescriptor,
    EventListener => EventDescriptor,
    Service => ServiceDescriptor,
}
