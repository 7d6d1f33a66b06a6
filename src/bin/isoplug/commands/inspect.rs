//! `isoplug inspect`

use std::path::PathBuf;
use std::sync::Arc;

use isoplug::commands::CommandSpec;
use isoplug::mcp::{McpServer, McpTransport};
use isoplug::package::Interface;
use isoplug::services::ServiceSpec;
use isoplug::skills::Skill;
use isoplug::store::Entry;
use isoplug::tools::ToolSpec;
use isoplug::{Grants, PluginInfo, State, Worker};
use serde::Serialize;
use serde_json::json;

use crate::flags::LoadArgs;
use crate::output::{self, BOLD, DIM, GREEN, RED, Styled, join_lines};
use crate::session::Session;

#[derive(clap::Args)]
pub struct InspectArgs {
    /// A plugin's directory, single file or installed id, or a directory of plugins
    #[arg(required = true, value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    #[command(flatten)]
    load_args: LoadArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    plugin: PluginInfo,
    tools: Vec<ToolSpec>,
    commands: Vec<CommandSpec>,
    skills: Vec<Skill>,
    mcp_servers: Vec<McpServer>,
    channels: Vec<ServiceSpec>,
    providers: Vec<ServiceSpec>,
    #[serde(flatten)]
    interface: Arc<Interface>,
}

pub async fn run_command(args: InspectArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    Session::run(args.load_args, worker, async |session| inspect_plugins(session, &args.plugins, json).await)
        .await
}

async fn inspect_plugins(session: &Session, paths: &[PathBuf], json: bool) -> anyhow::Result<bool> {
    session.load(paths).await?;
    session.warn_about_missing_required_ids();
    let engine = &session.engine;
    let mut tools = engine.tools_for_model().await?;
    let mut commands = engine.commands();
    let mut skills = engine.skills();
    let mut servers = engine.mcp_servers();
    let mut channels = engine.channels();
    let mut providers = engine.providers();
    let create_report = |plugin: PluginInfo| {
        // A plugin that failed may be listed under the id of one that is active.
        let is_owner = |owner: &str| plugin.state == State::Active && owner == plugin.id;
        Report {
            tools: tools.extract_if(.., |tool| tool.plugin.as_deref().is_some_and(is_owner)).collect(),
            commands: commands.extract_if(.., |command| is_owner(&command.plugin)).collect(),
            skills: skills.extract_if(.., |skill| is_owner(&skill.plugin)).collect(),
            mcp_servers: servers.extract_if(.., |server| is_owner(&server.plugin)).collect(),
            channels: channels.extract_if(.., |channel| is_owner(&channel.plugin)).collect(),
            providers: providers.extract_if(.., |provider| is_owner(&provider.plugin)).collect(),
            interface: engine.interface(&plugin.id).ok().filter(|_| is_owner(&plugin.id)).unwrap_or_default(),
            plugin,
        }
    };
    let reports: Vec<_> = engine.plugins().into_iter().map(create_report).collect();
    if json {
        output::print_json(&json!({"plugins": reports}))?;
    } else {
        for (index, report) in reports.iter().enumerate() {
            report.format_text(Styled::default().append_plain(if index == 0 { "" } else { "\n" })).print()?;
        }
    }
    let are_all_active = reports.iter().all(|report| report.plugin.state == State::Active);
    Ok(are_all_active && session.list_missing_required_ids().next().is_none())
}

impl Report {
    fn format_text(&self, prefix: Styled) -> Styled {
        let PluginInfo { id, version, state, error, .. } = &self.plugin;
        let title = [Some(id), version.as_ref()].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
        let color = if *state == State::Active { GREEN } else { RED };
        let mut text = prefix
            .append(BOLD, &join_lines(&title))
            .append_plain(": ")
            .append(color, &format!("{state:?}").to_lowercase());
        let mut append_section = |label: &str, rows: Vec<String>| {
            for (index, row) in rows.iter().enumerate() {
                let label = format!("  {:<9} ", if index == 0 { label } else { "" });
                text = std::mem::take(&mut text)
                    .append_plain("\n")
                    .append(DIM, &label)
                    .append_plain(&join_lines(row));
            }
        };
        append_section("name", self.plugin.display_name.iter().cloned().collect());
        append_section("about", self.plugin.description.iter().cloned().collect());
        append_section("path", vec![self.plugin.path.display().to_string()]);
        let integrity = if self.plugin.managed { "installed, and run only as approved" } else { "unmanaged" };
        append_section("store", vec![integrity.into()]);
        append_section("error", error.iter().map(ToString::to_string).collect());
        append_section("hooks", self.plugin.hooks.clone());
        append_section("tools", self.tools.iter().map(format_signature).collect());
        let format_command = |spec: &CommandSpec| {
            format!("{}  {}", spec.usage.as_ref().unwrap_or(&spec.name), spec.description)
        };
        append_section("commands", self.commands.iter().map(format_command).collect());
        append_section(
            "skills",
            self.skills.iter().map(|skill| format!("{}  {}", skill.name, skill.description)).collect(),
        );
        append_section("mcp", self.mcp_servers.iter().map(format_server).collect());
        append_section("channels", self.channels.iter().map(|channel| channel.name.clone()).collect());
        append_section("providers", self.providers.iter().map(|provider| provider.name.clone()).collect());
        let Interface { views, rpc, settings, .. } = &*self.interface;
        append_section("views", views.iter().map(|view| format!("{}  {}", view.id, view.title)).collect());
        append_section("rpc", rpc.iter().map(|method| method.name.clone()).collect());
        append_section(
            "settings",
            settings.iter().map(|setting| format!("{}  {}", setting.key, setting.label)).collect(),
        );
        append_section("events", self.plugin.events.clone());
        if *state == State::Active {
            append_section("grants", format_grants(&self.plugin.grants));
        }
        text
    }
}

fn format_signature(ToolSpec { name, description, input_schema, .. }: &ToolSpec) -> String {
    let is_required =
        |field: &str| input_schema["required"].as_array().is_some_and(|names| names.contains(&field.into()));
    let fields = input_schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let fields: Vec<_> =
        fields.map(|field| format!("{field}{}", if is_required(field) { "" } else { "?" })).collect();
    format!("{name}({})  {description}", fields.join(", "))
}

fn format_server(McpServer { name, transport, .. }: &McpServer) -> String {
    match transport {
        McpTransport::Stdio { command, args, .. } => format!("{name}  {command} {}", args.join(" ")),
        McpTransport::Sse { url, .. } | McpTransport::StreamableHttp { url, .. } => format!("{name}  {url}"),
        _ => name.clone(),
    }
}

fn format_grants(grants: &Grants) -> Vec<String> {
    let format_row = |entries: &[Entry]| {
        let names: Vec<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
        format!("{}: {}", entries[0].kind, names.join(", "))
    };
    let entries = Entry::of_grants(grants);
    let rows: Vec<_> = entries.chunk_by(|left, right| left.kind == right.kind).map(format_row).collect();
    if rows.is_empty() { vec!["only its own files".into()] } else { rows }
}
