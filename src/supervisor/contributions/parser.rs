//! Validates the registrations of a plugin, and converts each to a [`Contribution`].

use std::path::PathBuf;
use std::sync::Arc;

use isoplug_ops::grants::Grants;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::bindings::ToolCallbacks;
use super::descriptors::{
    CommandDescriptor, EventDescriptor, HookDescriptor, ServiceDescriptor, SkillDescriptor, ToolDescriptor,
};
use super::{Command, Contribution, EventListener, HookListener, Service, SkillWithTools, Tool};
use crate::mcp_client::McpClient;
use crate::packages::{DeclaredTool, FailureMode, Package};
use crate::protocol::messages::Callback;
use crate::types::capability::Capability;
use crate::types::commands::CommandSpec;
use crate::types::commands::grammar::{self, Grammar};
use crate::types::hooks::Catalog;
use crate::types::mcp::McpServer;
use crate::types::skills::Skill;
use crate::types::tools::{ApprovalMode, Risk, ToolSpec};
use crate::util::json::from_json;
use crate::util::schema::{self, Schema};

/// A registration as `js/core/registrations.js` sends it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Registration {
    Hook(Value),
    Tool(Value),
    Skill(Value),
    McpServer(Value),
    Command(Value),
    Listener(Value),
    Channel(Value),
    Provider(Value),
}

impl Registration {
    pub fn as_parts(&self) -> (Capability, &Value) {
        match self {
            Self::Hook(json) => (Capability::Hook, json),
            Self::Tool(json) => (Capability::Tool, json),
            Self::Skill(json) => (Capability::Skill, json),
            Self::McpServer(json) => (Capability::Mcp, json),
            Self::Command(json) => (Capability::Command, json),
            Self::Listener(json) => (Capability::Event, json),
            Self::Channel(json) => (Capability::Channel, json),
            Self::Provider(json) => (Capability::Provider, json),
        }
    }
}

/// Parses the registrations of the plugin `id`.
pub struct ContributionParser<'a> {
    pub id: &'a str,
    pub package: &'a Package,
    pub failure_mode: FailureMode,
    pub grants: &'a Arc<Grants>,
    pub hooks: &'a Catalog,
    pub approval_mode: ApprovalMode,
}

impl ContributionParser<'_> {
    pub fn parse(&self, registration: &Registration) -> Result<Contribution, String> {
        let (kind, _) = registration.as_parts();
        let contribution = match registration {
            Registration::Hook(json) => self.parse_hook(json).map(|hook| Contribution::Hook(hook.into())),
            Registration::Tool(json) => self.parse_tool(json, true).map(Contribution::Tool),
            Registration::Skill(json) => self.parse_skill(json),
            Registration::McpServer(json) => McpServer::parse(json).map(|server| self.bind_server(server)),
            Registration::Command(json) => {
                self.parse_command(json).map(|command| Contribution::Command(command.into()))
            }
            Registration::Listener(json) => parse_event_listener(json),
            Registration::Channel(json) | Registration::Provider(json) => parse_service(kind, json),
        };
        // Plugins match on these codes. A message without a code gets the general code for `kind`.
        contribution.map_err(|message| {
            if message.starts_with("plugin.") {
                message
            } else {
                format!("plugin.{kind}_definition_invalid: {message}")
            }
        })
    }

    /// Lists the contributions that the manifest declares, which need no plugin code.
    pub fn list_static_contributions(&self) -> impl Iterator<Item = Contribution> {
        let skills = self.package.skills.iter().map(|skill| self.bind_skill(skill.clone(), Vec::new()));
        let servers = self.package.mcp_servers.iter().map(|server| self.bind_server(server.clone()));
        skills
            .chain(servers)
            .chain(self.package.interface.tools.iter().map(|tool| self.bind_declared_tool(tool)))
    }

    fn bind_declared_tool(&self, declared: &Arc<DeclaredTool>) -> Contribution {
        let descriptor = ToolDescriptor {
            spec: declared.spec.clone(),
            bare_name: declared.spec.name.clone(),
            agent_ids: None,
            is_serial: false,
            may_need_approval: self.approval_mode.asks_about(declared.spec.risk),
            returns_attachments: false,
            declared: Some(declared.clone()),
        };
        Contribution::Tool(Tool { descriptor: descriptor.into(), callbacks: None }.into())
    }

    fn bind_server(&self, server: McpServer) -> Contribution {
        Contribution::McpServer(McpClient::new(McpServer { plugin: self.id.to_owned(), ..server }, None))
    }

    fn bind_skill(&self, mut skill: Skill, tools: Vec<Arc<Tool>>) -> Contribution {
        self.id.clone_into(&mut skill.plugin);
        skill.tools = tools.iter().map(|tool| tool.spec.clone()).collect();
        let create_client = |server: &McpServer| McpClient::new(server.clone(), Some(skill.name.clone()));
        let servers = skill.mcp_servers.iter().map(create_client).collect();
        Contribution::Skill(
            SkillWithTools { descriptor: SkillDescriptor { skill }.into(), tools, servers }.into(),
        )
    }

    fn parse_hook(&self, json: &Value) -> Result<HookListener, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            name: String,
            failure_mode: Option<FailureMode>,
            callback: Callback,
        }
        let Fields { name, failure_mode, callback } = from_json(json)?;
        self.hooks.get(&name).map_err(|message| format!("plugin.hook_unknown:{name}: {message}"))?;
        let failure_mode = failure_mode.unwrap_or(self.failure_mode);
        let descriptor = HookDescriptor { name, failure_mode, grants: self.grants.clone() };
        Ok(HookListener { descriptor: descriptor.into(), callback })
    }

    /// `is_listed` is false for a skill's private tool, which keeps its bare name.
    fn parse_tool(&self, json: &Value, is_listed: bool) -> Result<Arc<Tool>, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            name: String,
            description: String,
            input_schema: Value,
            agent_ids: Option<Vec<String>>,
            #[serde(default)]
            serial: bool,
            #[serde(default)]
            asks_permission: bool,
            risk: Option<Risk>,
            /// Whether `prepare` may name another risk than the declared one.
            #[serde(default)]
            assesses_risk: bool,
            #[serde(default)]
            attaches: bool,
            prepare: Callback,
            execute: Callback,
            render: Option<Callback>,
        }
        let Fields {
            name,
            description,
            input_schema,
            agent_ids,
            serial,
            asks_permission,
            risk,
            assesses_risk,
            attaches,
            prepare,
            execute,
            render,
        } = from_json(json)?;
        let bare_name = name.trim().to_owned();
        let format_error = |rule| format!("plugin.tool_parameters_invalid:{bare_name}: parameters: {rule}");
        schema::require_object(&input_schema).map_err(format_error)?;
        if input_schema.to_string().len() > Schema::MAX_BYTES {
            return Err(format_error(format!("a schema may hold at most {} bytes", Schema::MAX_BYTES)));
        }
        let name =
            if is_listed { self.package.format.qualify_tool_name(self.id, &name) } else { bare_name.clone() };
        let spec = ToolSpec {
            name,
            plugin: Some(self.id.to_owned()),
            description,
            input_schema,
            risk,
            is_assessed_per_call: assesses_risk || asks_permission,
        };
        let max_risk = if assesses_risk { Some(Risk::Destructive) } else { risk };
        let asks_permission = asks_permission || self.approval_mode.asks_about(max_risk);
        let descriptor = ToolDescriptor {
            spec,
            bare_name,
            agent_ids,
            is_serial: serial,
            may_need_approval: asks_permission,
            returns_attachments: attaches,
            declared: None,
        };
        let callbacks = Some(ToolCallbacks { prepare, execute, render });
        Ok(Arc::new(Tool { descriptor: descriptor.into(), callbacks }))
    }

    fn parse_skill(&self, json: &Value) -> Result<Contribution, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            name: String,
            description: String,
            body: String,
            directory: Option<PathBuf>,
            frontmatter: Option<Map<String, Value>>,
            user_invocable: Option<bool>,
            model_invocable: Option<bool>,
            tools: Option<Vec<Value>>,
            mcps: Option<Vec<Value>>,
        }
        let fields: Fields = from_json(json)?;
        let directory = fields.directory.map(|directory| self.package.resolve_skill_directory(&directory));
        let mut frontmatter = fields.frontmatter.unwrap_or_default();
        let overrides = [
            ("name", Some(fields.name.into())),
            ("description", Some(fields.description.into())),
            ("user-invocable", fields.user_invocable.map(Value::from)),
            ("disable-model-invocation", fields.model_invocable.map(|invocable| (!invocable).into())),
        ];
        frontmatter.extend(overrides.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        let mut skill = Skill::new(frontmatter, fields.body, directory.transpose()?)?;

        let tools = fields.tools.iter().flatten().map(|tool| self.parse_tool(tool, false));
        let tools: Vec<_> = tools.collect::<Result<_, _>>()?;
        for server in fields.mcps.iter().flatten() {
            skill.mcp_servers.push(McpServer { plugin: self.id.to_owned(), ..McpServer::parse(server)? });
        }
        check_unique_names("tool", tools.iter().map(|tool| &tool.bare_name))?;
        check_unique_names("mcp", skill.mcp_servers.iter().map(|server| &server.name))?;
        Ok(self.bind_skill(skill, tools))
    }

    fn parse_command(&self, json: &Value) -> Result<Command, String> {
        #[derive(Deserialize)]
        struct Fields {
            name: String,
            description: String,
            fields: Option<Vec<grammar::FieldDeclaration>>,
            callback: Callback,
        }
        let Fields { name: bare_name, description, fields, callback } = from_json(json)?;
        // Earlier hosts have no rule for the name, so reject only a name that a user cannot type.
        if bare_name.is_empty()
            || bare_name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/')
        {
            return Err(format!("plugin.command_name_invalid:{bare_name}: use one word, such as my-command"));
        }
        if description.trim().is_empty() {
            return Err(format!(
                "plugin.command_description_invalid:{bare_name}: the description must not be blank"
            ));
        }
        let name = self.package.format.qualify_command_name(self.id, &bare_name);
        let grammar = fields.map(Grammar::new).transpose();
        let grammar =
            grammar.map_err(|message| format!("plugin.command_args_invalid:{bare_name}: {message}"))?;
        let usage = grammar.as_ref().map(|grammar| grammar.format_usage(&name));
        let spec = CommandSpec { name, plugin: self.id.to_owned(), description, usage };
        Ok(Command { descriptor: CommandDescriptor { spec, bare_name, grammar }.into(), callback })
    }
}

fn parse_event_listener(json: &Value) -> Result<Contribution, String> {
    #[derive(Deserialize)]
    struct Fields {
        application: Option<String>,
        event: Option<String>,
        callback: Callback,
    }
    let Fields { application, event, callback } = from_json(json)?;
    let descriptor = EventDescriptor { application, event }.into();
    Ok(Contribution::Listener(EventListener { descriptor, callback }.into()))
}

fn parse_service(kind: Capability, json: &Value) -> Result<Contribution, String> {
    #[derive(Deserialize)]
    struct Fields {
        name: String,
        open: Callback,
        drive: Callback,
    }
    let Fields { name, open, drive } = from_json(json)?;
    Ok(Contribution::Service(
        Service {
            descriptor: ServiceDescriptor { kind, name }.into(),
            create_callback: open,
            method_callback: drive,
        }
        .into(),
    ))
}

fn check_unique_names<'a>(kind: &str, mut names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = std::collections::HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
        Err(format!("plugin.skill_{kind}_name_conflict:{name}: the skill has two {kind} entries with this name; rename one"))
    })
}
