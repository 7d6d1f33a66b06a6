//! Finds the equivalent of a contribution in the next instance of its plugin.

use std::sync::Arc;

use super::registry::Entry;
use crate::mcp_client::McpClient;
use crate::supervisor::Instance;
use crate::supervisor::contributions::{Command, Contribution, EventListener, HookListener, Service, Tool};
use crate::util::error::{Error, Result, error};

/// A contribution that can be found again after its plugin has restarted.
pub trait Rebind: Sized {
    /// Returns the contribution in `new` that corresponds to `self`, which is in `old`.
    fn find_after_restart(&self, old: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>>;

    /// The kind and the name of the contribution, for error messages.
    fn to_label(&self) -> String;
}

impl<T: Rebind> Entry<T> {
    /// Returns the entry of the same contribution in `instance`, which has replaced this entry's instance.
    pub fn find_in_instance(&self, instance: Arc<Instance>) -> Result<Self> {
        match self
            .item
            .find_after_restart(&self.instance.list_contributions(), &instance.list_contributions())
        {
            Some(item) => Ok(Self { instance, ..self.with_item(item) }),
            None => Err(create_unregistered_error(&self.item.to_label(), &self.plugin.id())),
        }
    }
}

/// The error for a contribution, named by `label`, that the next instance of a plugin did not register.
pub fn create_unregistered_error(label: &str, plugin_id: &str) -> Error {
    error!(NotFound, "{label} is not registered after plugin \"{plugin_id}\" restarted")
        .with_plugin_id(plugin_id)
}

/// The error for a tool whose reloaded version needs an approval that the pending call does not have.
pub fn create_raised_risk_error(tool_name: &str) -> Error {
    error!(
        NotFound,
        "tool \"{tool_name}\" has a higher risk or needs approval after its plugin restarted; call the tool again"
    )
}

/// The error for a tool that was registered by code, and that the reloaded version declares in its manifest.
pub fn create_redeclared_error(tool_name: &str) -> Error {
    error!(
        NotFound,
        "tool \"{tool_name}\" is declared by the manifest after its plugin restarted; call it again"
    )
}

impl Rebind for Tool {
    fn find_after_restart(&self, old: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        let (skill_name, _) =
            list_tools(old).find(|(_, tool)| Arc::ptr_eq(&tool.descriptor, &self.descriptor))?;
        list_tools(new)
            .find(|(other_skill_name, tool)| {
                *other_skill_name == skill_name && tool.spec.name == self.spec.name
            })
            .map(|(_, tool)| tool.clone())
    }

    fn to_label(&self) -> String {
        format!("tool \"{}\"", self.spec.name)
    }
}

/// Each tool in `contributions`, with the name of the skill that it is private to.
fn list_tools(contributions: &[Contribution]) -> impl Iterator<Item = (Option<&str>, &Arc<Tool>)> {
    contributions.iter().flat_map(|contribution| {
        let (skill_name, tools) = match contribution {
            Contribution::Tool(tool) => (None, std::slice::from_ref(tool)),
            Contribution::Skill(owner) => (Some(owner.skill.name.as_str()), &owner.tools[..]),
            _ => (None, &[][..]),
        };
        tools.iter().map(move |tool| (skill_name, tool))
    })
}

impl Rebind for Command {
    fn find_after_restart(&self, _: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        new.iter().find_map(|contribution| match contribution {
            Contribution::Command(command) if command.spec.name == self.spec.name => Some(command.clone()),
            _ => None,
        })
    }

    fn to_label(&self) -> String {
        format!("command \"{}\"", self.spec.name)
    }
}

impl Rebind for Service {
    fn find_after_restart(&self, _: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        new.iter().find_map(|contribution| match contribution {
            Contribution::Service(other) if other.kind == self.kind && other.name == self.name => {
                Some(other.clone())
            }
            _ => None,
        })
    }

    fn to_label(&self) -> String {
        format!("{} \"{}\"", self.kind, self.name)
    }
}

impl Rebind for McpClient {
    fn find_after_restart(&self, _: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        let mut clients = new.iter().flat_map(Contribution::mcp_clients);
        clients
            .find(|other| other.skill == self.skill && other.definition.name == self.definition.name)
            .cloned()
    }

    fn to_label(&self) -> String {
        format!("MCP server \"{}\"", self.definition.name)
    }
}

impl Rebind for HookListener {
    fn find_after_restart(&self, old: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        let select_same_hook = |contribution: &Contribution| match contribution {
            Contribution::Hook(other) if other.name == self.name => Some(other.clone()),
            _ => None,
        };
        find_at_same_index(old, new, select_same_hook, |other| other.callback == self.callback)
    }

    fn to_label(&self) -> String {
        format!("the callback of hook \"{}\"", self.name)
    }
}

impl Rebind for EventListener {
    fn find_after_restart(&self, old: &[Contribution], new: &[Contribution]) -> Option<Arc<Self>> {
        let select_same_event = |contribution: &Contribution| match contribution {
            Contribution::Listener(other)
                if other.application == self.application && other.event == self.event =>
            {
                Some(other.clone())
            }
            _ => None,
        };
        find_at_same_index(old, new, select_same_event, |other| other.callback == self.callback)
    }

    fn to_label(&self) -> String {
        format!("the listener for event \"{}\"", self.event.as_deref().unwrap_or("*"))
    }
}

/// A contribution without a name is identified by its index among those that `select` returns.
fn find_at_same_index<T>(
    old: &[Contribution],
    new: &[Contribution],
    select: impl Fn(&Contribution) -> Option<Arc<T>>,
    is_target: impl Fn(Arc<T>) -> bool,
) -> Option<Arc<T>> {
    let index = old.iter().filter_map(&select).position(is_target)?;
    new.iter().filter_map(select).nth(index)
}
