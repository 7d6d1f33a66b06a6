//! Parses and executes the requests of the line protocol.

use std::time::Duration;

use isoplug::settings::Change;
use isoplug::tools::PluginTools;
use isoplug::tools::rendering::ToolView;
use isoplug::{CallContext, Scope};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::handles::{self, Handles};
use super::json::parse_json;
use super::queues::Target;
use super::reply::Body;
use crate::errors::create_input_error;

/// One request line. Exactly one of the fields from `tool` to `cancel` selects the operation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Request {
    tool: Option<String>,
    hook: Option<String>,
    command: Option<String>,
    event: Option<ApplicationEvent>,
    list: Option<List>,
    skill: Option<String>,
    render: Option<String>,
    rpc: Option<Rpc>,
    watch: Option<String>,
    listen: Option<String>,
    send: Option<String>,
    edit: Option<u64>,
    finish: Option<u64>,
    complete: Option<String>,
    next: Option<u64>,
    close: Option<u64>,
    settings: Option<String>,
    reload: Option<String>,
    unload: Option<String>,
    pub cancel: Option<Value>,

    input: Option<Value>,
    output: Option<Value>,
    args: Option<String>,
    view: Option<ToolView>,
    text: Option<String>,
    pull: Option<bool>,
    #[serde(default)]
    context: Context,
    #[serde(default)]
    pub progress: bool,
    /// Estimated bytes of memory that the parsed line takes.
    #[serde(skip)]
    pub parsed_size: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplicationEvent {
    application: String,
    event: String,
    #[serde(default)]
    args: Vec<Value>,
}

/// A view's call to its backend.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rpc {
    plugin: String,
    method: String,
    session: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum List {
    Plugins,
    Tools,
    Skills,
    Commands,
    McpServers,
    Channels,
    Providers,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Context {
    task_id: Option<String>,
    call_id: Option<String>,
    agent_id: Option<String>,
    timeout_ms: Option<u64>,
    #[serde(default)]
    plugin_tools: PluginTools,
}

/// Returns the `id` of `line`, and the error to reply with after parsing failed with `error`. Valid JSON also
/// fails to parse if it has a lone surrogate or is nested too deeply.
fn describe_parse_error(line: &[u8], error: &serde_json::Error) -> (Option<Value>, isoplug::Result<Request>) {
    #[derive(Deserialize)]
    struct Envelope {
        id: Option<Value>,
    }
    // UTF-16 has a NUL beside each ASCII letter.
    if line.contains(&0) || str::from_utf8(line).is_err() {
        let id = serde_json::from_str(&String::from_utf8_lossy(line)).ok().and_then(|Envelope { id }| id);
        return (id, Err(create_input_error("the line is not UTF-8 text; send it in the UTF-8 encoding")));
    }
    let Ok(Envelope { id }) = serde_json::from_slice(line) else {
        return (None, Err(create_input_error(format!("the line is not valid JSON: {error}"))));
    };
    let rule = "strings must be whole Unicode, numbers finite, and values nested less than 128 deep";
    (id, Err(create_input_error(format!("the line cannot be read: {error}; {rule}"))))
}

impl Request {
    /// Parses `line`, and returns its `id` even if the other fields are invalid.
    pub fn parse(line: &[u8]) -> (Option<Value>, isoplug::Result<Self>) {
        let mut fields = match parse_json(line) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return (None, Err(create_input_error("a request must be a JSON object"))),
            Err(error) => return describe_parse_error(line, &error),
        };
        let id = fields.remove("id").filter(|id| !id.is_null());
        (id, Self::from_fields(fields).map_err(create_input_error))
    }

    fn from_fields(mut fields: Map<String, Value>) -> Result<Self, String> {
        const KINDS: &[&str] = &[
            "tool", "hook", "command", "event", "list", "skill", "render", "rpc", "watch", "listen", "send",
            "edit", "finish", "complete", "next", "close", "settings", "reload", "unload", "cancel",
        ];
        let requested_kinds: Vec<_> = KINDS
            .iter()
            .copied()
            .filter(|kind| fields.get(*kind).is_some_and(|value| !value.is_null()))
            .collect();
        if requested_kinds.len() != 1 && requested_kinds != ["tool", "skill"] {
            return Err(format!("a request must have exactly one of the fields {}", KINDS.join(", ")));
        }
        // Ignoring `args` beside `tool` would run the tool with no arguments.
        const KINDS_BY_FIELD: &[(&str, &[&str])] = &[
            ("input", &["tool", "hook", "rpc", "send", "complete", "settings"]),
            ("output", &["hook"]),
            ("args", &["command"]),
            ("view", &["render"]),
            ("text", &["edit", "finish"]),
            ("pull", &["complete"]),
        ];
        let is_inapplicable = |(field, kinds): &(&str, &[&str])| {
            fields.get(*field).is_some_and(|value| !value.is_null()) && !kinds.contains(&requested_kinds[0])
        };
        if let Some((field, kinds)) = KINDS_BY_FIELD.iter().copied().find(is_inapplicable) {
            return Err(format!("{field} goes with {}, not with {}", kinds.join(" or "), requested_kinds[0]));
        }
        // `input` and `output` are moved, as deserializing would copy them.
        let input = fields.remove("input");
        let output = fields.remove("output");
        let request = isoplug::parse_json_value(&Value::Object(fields)).map_err(|error| error.to_string())?;
        Ok(Self { input, output, ..request })
    }

    /// The key of the request's queue. `None` if the request never waits.
    pub fn find_target(&self, scope: &Scope) -> Option<Target> {
        let (kind, name) = match self {
            Self { skill: Some(skill), .. } => ("skill", skill.clone()),
            Self { tool: Some(tool), .. } | Self { render: Some(tool), .. } => {
                match scope.find_tool_plugin(tool) {
                    Some(plugin) => return Some(Target::Plugin(plugin)),
                    None => ("tool", tool.clone()),
                }
            }
            Self { rpc: Some(Rpc { plugin, .. }), .. } => return Some(Target::Plugin(plugin.clone())),
            Self { command: Some(command), .. } => ("command", command.clone()),
            Self { hook: Some(hook), .. } => ("hook", hook.clone()),
            Self { listen: Some(channel), .. } | Self { send: Some(channel), .. } => {
                ("channel", channel.clone())
            }
            Self { complete: Some(provider), .. } => ("provider", provider.clone()),
            Self { edit: Some(handle), .. }
            | Self { finish: Some(handle), .. }
            | Self { next: Some(handle), .. } => ("handle", handle.to_string()),
            Self { settings: Some(id), .. } | Self { reload: Some(id), .. } => ("plugin", id.clone()),
            Self { unload: Some(id), .. } => ("unload", id.clone()),
            Self { list: Some(List::Tools), .. } => ("list", String::new()),
            _ => return None,
        };
        Some(Target::Named(kind, name))
    }

    pub fn create_call_context(&self) -> CallContext {
        let mut context = CallContext::new();
        let Context { task_id, call_id, agent_id, timeout_ms, plugin_tools } = &self.context;
        context.task_id = task_id.clone();
        context.call_id = call_id.clone();
        context.agent_id = agent_id.clone();
        context.timeout = timeout_ms.map(Duration::from_millis);
        context.plugin_tools(plugin_tools.clone())
    }

    pub async fn execute(mut self, scope: &Scope, handles: &Handles) -> isoplug::Result<Body> {
        let to_object =
            |value: Option<Value>| value.filter(|value| !value.is_null()).unwrap_or_else(|| json!({}));
        let input = to_object(self.input.take());
        let body = match self {
            Self { tool: Some(tool), skill: Some(skill), .. } => {
                return scope.call_skill_tool(&skill, &tool, input).await.map(Body::Tool);
            }
            Self { tool: Some(tool), .. } => return scope.call_tool(&tool, input).await.map(Body::Tool),
            Self { command: Some(command), args, .. } => {
                return scope.run_command(&command, &args.unwrap_or_default()).await.map(Body::Command);
            }
            Self { hook: Some(hook), output, .. } => {
                Value::from_iter([("output", scope.run_hook_json(&hook, input, to_object(output)).await?)])
            }
            Self { event: Some(ApplicationEvent { application, event, args }), .. } => {
                scope.emit(&application, &event, args).map(|()| json!({}))?
            }
            Self { list: Some(list), .. } => match list {
                List::Plugins => json!({"items": scope.plugins()}),
                List::Tools => json!({"items": scope.tools_for_model().await?}),
                List::Skills => json!({"items": scope.skills()}),
                List::Commands => json!({"items": scope.commands()}),
                List::McpServers => json!({"items": scope.mcp_servers()}),
                List::Channels => json!({"items": scope.channels()}),
                List::Providers => json!({"items": scope.providers()}),
            },
            Self { skill: Some(skill), .. } => {
                let skill = scope.load_skill(&skill).await?;
                json!({"text": skill.body, "skill": skill})
            }
            Self { render: Some(tool), view, .. } => {
                json!(scope.render_tool(&tool, &view.unwrap_or_default()).await?)
            }
            Self { rpc: Some(Rpc { plugin, method, session }), .. } => {
                json!({"data": scope.call_rpc(&plugin, session.as_deref().unwrap_or("cli"), &method, input).await?})
            }
            Self { watch: Some(plugin), .. } => handles.watch_ui_events(scope, plugin)?,
            Self { listen: Some(channel), .. } => handles.listen_to_channel(scope, &channel).await?,
            Self { send: Some(channel), .. } => handles.send_message(scope, &channel, input).await?,
            Self { edit: Some(handle), text, .. } => handles.edit_message(scope, handle, text).await?,
            Self { finish: Some(handle), text, .. } => handles.finish_message(scope, handle, text).await?,
            Self { complete: Some(name), pull: Some(true), .. } => {
                handles.open_completion(scope, &name, input).await?
            }
            Self { complete: Some(name), .. } => handles::collect_completion(scope, &name, input).await?,
            Self { next: Some(handle), .. } => handles.read_next_item(scope, handle).await?,
            Self { close: Some(handle), .. } => handles.close_handle(handle).await?,
            Self { settings: Some(id), .. } => {
                let Value::Object(values) = input else {
                    return Err(create_input_error("input must be a JSON object"));
                };
                scope.configure(&id, Change { values, ..Change::default() }).await?;
                json!(scope.settings(&id).await?)
            }
            Self { reload: Some(id), .. } => scope.reload(&id).await.map(|_| json!({}))?,
            Self { unload: Some(id), .. } => scope.unload(&id).await.map(|()| json!({}))?,
            // A `cancel` request, which `Server::start_request` has already applied.
            _ => json!({}),
        };
        Ok(Body::Other(body))
    }
}
