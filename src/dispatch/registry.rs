//! An index of what a scope's plugins contribute at one moment.

use std::collections::HashMap;
use std::sync::Arc;

use crate::mcp_client::{McpClient, ServerTool};
use crate::supervisor::contributions::{
    Command, Contribution, EventListener, HookListener, Service, SkillWithTools, Tool,
};
use crate::supervisor::{Instance, Plugin, PluginTable};
use crate::types::capability::Capability;
use crate::types::state::State;
use crate::util::error::{Error, Result, bail, error};
use crate::util::text;

/// One contribution, with the plugin and the instance that registered it.
pub struct Entry<T> {
    pub plugin: Arc<Plugin>,
    pub instance: Arc<Instance>,
    pub item: Arc<T>,
    /// False for a stopped plugin. Its entries are kept, so that a call can report why the plugin stopped.
    pub is_listed: bool,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        self.with_item(self.item.clone())
    }
}

impl<T> Entry<T> {
    pub fn with_item<U>(&self, item: Arc<U>) -> Entry<U> {
        Entry {
            plugin: self.plugin.clone(),
            instance: self.instance.clone(),
            item,
            is_listed: self.is_listed,
        }
    }
}

/// Contributions with unique names, in plugin order.
pub struct Catalog<T> {
    kind: &'static str,
    entries: Vec<Entry<T>>,
    by_name: HashMap<String, usize>,
    by_bare_name: HashMap<String, Vec<String>>,
    /// The plugins that have never been active, any of which might have registered a name that is not found.
    never_active_plugins: Arc<[Arc<Plugin>]>,
}

impl<T> Catalog<T> {
    fn new(kind: &'static str, never_active_plugins: &Arc<[Arc<Plugin>]>) -> Self {
        Self {
            kind,
            entries: Vec::new(),
            by_name: HashMap::new(),
            by_bare_name: HashMap::new(),
            never_active_plugins: never_active_plugins.clone(),
        }
    }

    fn add_entry(&mut self, name: &str, bare_name: &str, entry: Entry<T>) {
        self.by_name.insert(name.to_owned(), self.entries.len());
        self.by_bare_name.entry(bare_name.to_owned()).or_default().push(name.to_owned());
        self.entries.push(entry);
    }

    /// The entries of active and restarting plugins.
    pub fn listed(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.iter().filter(|entry| entry.is_listed)
    }

    /// All entries, including those of stopped plugins.
    pub fn entries(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether an entry has exactly this listed `name`.
    pub fn has_listed_name(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Whether `name` is a listed name or a bare name, as a plugin registered it.
    pub fn has_any_name(&self, name: &str) -> bool {
        self.has_listed_name(name) || self.by_bare_name.contains_key(name)
    }

    /// Finds a listed name or, where only one plugin uses it, a bare name.
    pub fn find(&self, name: &str) -> Result<&Entry<T>> {
        let kind = self.kind;
        let index = match self.by_name.get(name) {
            Some(index) => index,
            None => match self.by_bare_name.get(name).map(Vec::as_slice) {
                Some([listed_name]) => &self.by_name[listed_name],
                Some(candidates) => {
                    bail!(NotFound, "\"{name}\" could mean the {kind} {}", candidates.join(" or "))
                }
                None => return Err(self.create_not_found_error(name, Vec::new())),
            },
        };
        Ok(&self.entries[*index])
    }

    /// The id of the plugin whose entry [`Catalog::find`] returns for `name`.
    pub fn find_plugin_id(&self, name: &str) -> Option<String> {
        let entry = if self.has_any_name(name) { self.find(name).ok() } else { None };
        entry.map(|entry| entry.plugin.id().to_string())
    }

    /// The names of the listed entries, in plugin order.
    pub fn listed_names(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.by_name.iter().filter(|(_, index)| self.entries[**index].is_listed).collect();
        names.sort_unstable_by_key(|(_, index)| **index);
        names.into_iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The error for a `name` that is neither in this catalog nor among `other_names` of the same kind.
    pub fn create_not_found_error(&self, name: &str, other_names: Vec<&str>) -> Error {
        const MAX_NAME_COUNT: usize = 20;
        let names = [self.listed_names(), other_names].concat();
        let mut name_list = names[..names.len().min(MAX_NAME_COUNT)].join(", ");
        name_list += match names.len() {
            0 => "none",
            1..=MAX_NAME_COUNT => "",
            _ => " and more",
        };
        let plugin_errors = format_plugin_errors(&self.never_active_plugins);
        error!(
            NotFound,
            "there is no {} named \"{name}\"; the plugins have {name_list}{plugin_errors}", self.kind
        )
    }
}

/// One line for each of the first few `plugins`, with the reason why it is not active.
fn format_plugin_errors(plugins: &[Arc<Plugin>]) -> String {
    const MAX_PLUGIN_COUNT: usize = 3;
    const MAX_LINE_LENGTH: usize = 300;
    let format_line = |plugin: &Arc<Plugin>| {
        let error = plugin.require_active().err()?;
        Some(format!("\n{}", text::truncate_with_ellipsis(error.message().lines().next()?, MAX_LINE_LENGTH)))
    };
    let lines: String = plugins.iter().take(MAX_PLUGIN_COUNT).filter_map(format_line).collect();
    match plugins.len().saturating_sub(MAX_PLUGIN_COUNT) {
        0 => lines,
        omitted_count => format!("{lines}\nand {omitted_count} more"),
    }
}

pub struct Registry {
    /// The [`PluginTable::revision`] that this reflects.
    pub revision: u64,
    pub tools: Catalog<Tool>,
    pub commands: Catalog<Command>,
    pub skills: Catalog<SkillWithTools>,
    pub mcp_servers: Catalog<McpClient>,
    /// The tools that those servers have listed so far.
    pub server_tools: Catalog<ServerTool>,
    pub channels: Catalog<Service>,
    pub providers: Catalog<Service>,
    pub listeners: Vec<Entry<EventListener>>,
    pub required_plugins: Vec<Arc<Plugin>>,
    /// The required ids that no active plugin has.
    pub missing_required_ids: Vec<Arc<str>>,
    /// Whether any plugin listens to a hook of the tool pipeline.
    pub has_tool_hooks: bool,
    hooks: HashMap<String, Vec<Entry<HookListener>>>,
}

impl Registry {
    pub fn new(plugin_table: &PluginTable) -> Self {
        // Read first, so that a change during the indexing marks this registry as stale.
        let revision = plugin_table.revision();
        let plugins = plugin_table.plugins();
        let required_ids = plugin_table.required_ids();
        let never_active_plugins =
            plugins.iter().filter(|plugin| plugin.get_state_and_instance().1.is_none()).cloned().collect();
        let mut registry = Self {
            revision,
            tools: Catalog::new("tool", &never_active_plugins),
            commands: Catalog::new("command", &never_active_plugins),
            skills: Catalog::new("skill", &never_active_plugins),
            mcp_servers: Catalog::new("MCP server", &never_active_plugins),
            server_tools: Catalog::new("tool", &never_active_plugins),
            channels: Catalog::new("channel", &never_active_plugins),
            providers: Catalog::new("provider", &never_active_plugins),
            listeners: Vec::new(),
            required_plugins: Vec::new(),
            missing_required_ids: required_ids.clone(),
            has_tool_hooks: false,
            hooks: HashMap::new(),
        };
        for plugin in plugins {
            // The state comes first, as the id is provisional until the plugin is active.
            let is_active = plugin.get_state_and_instance().0 == State::Active;
            let id = plugin.id();
            if is_active {
                registry.missing_required_ids.retain(|required_id| *required_id != id);
            }
            if plugin.load.required || required_ids.contains(&id) {
                registry.required_plugins.push(plugin.clone());
            }
            let (state, Some(instance)) = plugin.get_state_and_instance() else { continue };
            let is_listed = matches!(state, State::Active | State::Restarting);
            let source = Entry { plugin, instance, item: Arc::new(()), is_listed };
            for contribution in source.instance.list_contributions() {
                registry.add_contribution(&source, contribution);
            }
        }
        registry.add_server_tools(plugin_table);
        let is_pipeline_hook = |name: &String| {
            ["tool.", "shell.execute.", "permission."].iter().any(|prefix| name.starts_with(prefix))
        };
        registry.has_tool_hooks = registry.hooks.keys().any(is_pipeline_hook);
        registry
    }

    fn add_contribution(&mut self, source: &Entry<()>, contribution: Contribution) {
        match contribution {
            Contribution::Tool(tool) => {
                self.tools.add_entry(&tool.spec.name, &tool.bare_name, source.with_item(tool.clone()))
            }
            Contribution::Command(command) => {
                self.commands.add_entry(
                    &command.spec.name,
                    &command.bare_name,
                    source.with_item(command.clone()),
                );
            }
            Contribution::Skill(skill) => {
                self.skills.add_entry(&skill.skill.name, &skill.skill.name, source.with_item(skill.clone()));
            }
            Contribution::McpServer(server) => {
                let name = &server.definition.name;
                self.mcp_servers.add_entry(name, name, source.with_item(server.clone()));
            }
            Contribution::Service(service) => {
                let is_channel = service.kind == Capability::Channel;
                let catalog = if is_channel { &mut self.channels } else { &mut self.providers };
                catalog.add_entry(&service.name, &service.name, source.with_item(service.clone()));
            }
            Contribution::Listener(listener) => {
                if source.is_listed {
                    self.listeners.push(source.with_item(listener));
                }
            }
            // A stopped plugin's fail-closed callbacks are kept, so that they still deny calls.
            Contribution::Hook(hook) if source.is_listed || hook.is_fail_closed() => {
                self.hooks.entry(hook.name.clone()).or_default().push(source.with_item(hook));
            }
            Contribution::Hook(_) => {}
        }
    }

    /// A server's tool has the lowest priority for a name, and is renamed if another tool has that name.
    fn add_server_tools(&mut self, plugin_table: &PluginTable) {
        for server in self.mcp_servers.entries() {
            for tool in server.item.tools().iter() {
                let name = &tool.spec.name;
                let has_conflict = self.tools.has_any_name(name)
                    || self.server_tools.has_listed_name(name)
                    || plugin_table.config.reserved_tool_names.contains(name);
                let tool = if has_conflict { Arc::new(tool.with_digest_suffix()) } else { tool.clone() };
                self.server_tools.add_entry(
                    &tool.spec.name,
                    &tool.remote_name,
                    server.with_item(tool.clone()),
                );
            }
        }
    }

    /// The id of the plugin whose tool is listed under exactly this `name`.
    pub fn find_tool_owner(&self, name: &str) -> Option<String> {
        let spec = if self.tools.has_listed_name(name) {
            &self.tools.find(name).ok()?.item.spec
        } else {
            &self.server_tools.find(name).ok().filter(|_| self.server_tools.has_listed_name(name))?.item.spec
        };
        spec.plugin.clone()
    }

    /// The callbacks of a hook, in the order in which they run.
    pub fn get_hook_listeners(&self, name: &str) -> &[Entry<HookListener>] {
        self.hooks.get(name).map_or(&[], Vec::as_slice)
    }
}
