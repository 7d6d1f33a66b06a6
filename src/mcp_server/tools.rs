//! A scope's tools, as MCP tools.

use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ProgressNotificationParam,
    Resource, ResourceContents, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::Server;
use super::admission::{RequestGroup, measure_fields};
use super::approval::ApprovalPrompt;
use crate::dispatch::registry::Registry;
use crate::engine::Scope;
use crate::types::skills::Skill;
use crate::types::tools::{Attachment, Progress, Risk, ToolOutput, ToolSpec};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::json::escaping::unescape_fields;
use crate::util::json::from_json;
use crate::util::text::truncate_with_ellipsis;

/// The tool that calls skills' private tools, which MCP cannot express. It hides a plugin's tool of this
/// name.
pub const SKILL_TOOL: &str = "call_skill_tool";

/// A longer progress message is truncated, as a client that reads slowly makes them queue.
const MAX_PROGRESS_MESSAGE_BYTES: usize = 16 << 10;

pub async fn list_tools(scope: &Scope) -> Result<Vec<Tool>> {
    let mut tools = scope.tools_for_model().await?;
    tools.retain(|tool| tool.name != SKILL_TOOL);
    let has_tools = |skill: &Skill| !skill.tools.is_empty() || !skill.mcp_servers.is_empty();
    if scope.skills().iter().any(has_tools) {
        tools.push(create_skill_tool_spec());
    }
    let registry = scope.registry();
    Ok(tools.into_iter().map(|tool| to_mcp_tool(tool, &registry)).collect())
}

fn create_skill_tool_spec() -> ToolSpec {
    let text = json!({"type": "string"});
    let object = json!({"type": "object"});
    ToolSpec {
        name: SKILL_TOOL.into(),
        plugin: None,
        description: "Calls one of the tools that a skill lists after its instructions.".into(),
        input_schema: json!({
            "type": "object",
            "properties": {"skill": text, "tool": text, "arguments": object},
            "required": ["skill", "tool"],
        }),
        risk: None,
        is_assessed_per_call: true,
    }
}

fn to_mcp_tool(spec: ToolSpec, registry: &Registry) -> Tool {
    let annotations = create_annotations(&spec, registry.server_tools.has_listed_name(&spec.name));
    let schema = if let Value::Object(schema) = spec.input_schema { schema } else { Map::new() };
    let mut tool = Tool::new(spec.name, spec.description, Arc::new(schema));
    tool.annotations = annotations;
    tool
}

/// Clients skip their own approval on `readOnlyHint: true` and `destructiveHint: false`, so those are
/// given only if they hold for every call. A hint that is left out means the opposite.
fn create_annotations(spec: &ToolSpec, is_from_mcp_server: bool) -> Option<ToolAnnotations> {
    let annotations = ToolAnnotations::new();
    match spec.risk? {
        Risk::Execute | Risk::Destructive => Some(annotations.read_only(false).destructive(true)),
        _ if spec.is_assessed_per_call => None,
        Risk::Read => Some(annotations.read_only(true).destructive(false)),
        // Only from an MCP server does this risk mean that updates are additive.
        Risk::Write if is_from_mcp_server => Some(annotations.read_only(false).destructive(false)),
        Risk::Write => Some(annotations.read_only(false)),
    }
}

/// Only an unknown tool is a protocol error. Every other error becomes a tool result, which the model can
/// read.
pub async fn call_tool(
    scope: &Scope,
    server: &Server,
    CallToolRequestParams { name, arguments, input_responses, .. }: CallToolRequestParams,
    request: &RequestContext<RoleServer>,
) -> Result<CallToolResponse> {
    let prompt = ApprovalPrompt::new(server, request, input_responses);
    let mut context = prompt.attach_to_context(scope.context().clone());
    let (progress_sender, updates) = mpsc::channel(Progress::MAX_BACKLOG_COUNT);
    if request.meta.get_progress_token().is_some() {
        let progress_sender = progress_sender.clone();
        context = context
            .on_progress(move |progress| drop(progress_sender.try_send(Some(truncate_progress(progress)))));
    }
    let mut arguments = arguments.unwrap_or_default();
    unescape_fields(&mut arguments);
    let group = RequestGroup::from_plugin_id(find_plugin_id(scope, &name, &arguments));
    let running = async {
        // The permit does not cover `forward_progress`, which waits for the client.
        let outcome = match server.admission.acquire_permit(group, measure_fields(&arguments)) {
            Ok(_permit) => execute_tool(&scope.with(context), &name, arguments.into()).await,
            Err(error) => Err(error),
        };
        let _ = progress_sender.send(None).await;
        outcome
    };
    let (outcome, ()) = tokio::join!(running, forward_progress(updates, request));
    Ok(match (outcome, prompt.create_input_request(&name)) {
        (_, Ok(Some(input_request))) => input_request,
        (Err(error), _) if error.kind() == ErrorKind::NotFound && !error.may_have_run() => return Err(error),
        (_, Err(error)) | (Err(error), _) => to_error_result(&error).into(),
        (Ok(output), _) => to_success_result(output).into(),
    })
}

fn find_plugin_id(scope: &Scope, name: &str, arguments: &Map<String, Value>) -> Option<String> {
    if name == SKILL_TOOL {
        scope.registry().skills.find_plugin_id(arguments.get("skill")?.as_str()?)
    } else {
        scope.find_tool_plugin(name)
    }
}

/// Keeps only what a progress notification carries.
fn truncate_progress(progress: Progress) -> Progress {
    let truncate = |text: String| truncate_with_ellipsis(&text, MAX_PROGRESS_MESSAGE_BYTES);
    match progress {
        Progress::Append(text) => Progress::Append(truncate(text)),
        Progress::Replace(text) => Progress::Replace(truncate(text)),
        Progress::Data(_) => Progress::Data(Value::Null),
        Progress::Step { done, total, message } => {
            Progress::Step { done, total, message: message.map(truncate) }
        }
    }
}

async fn execute_tool(scope: &Scope, name: &str, arguments: Value) -> Result<ToolOutput> {
    #[derive(Deserialize)]
    struct SkillCall {
        skill: String,
        tool: String,
        #[serde(default)]
        arguments: Map<String, Value>,
    }
    if name != SKILL_TOOL {
        return scope.call_tool(name, arguments).await;
    }
    let call: SkillCall =
        from_json(&arguments).map_err(|message| error!(InvalidInput, "invalid arguments: {message}"))?;
    scope.call_skill_tool(&call.skill, &call.tool, call.arguments.into()).await
}

/// Sends `updates` to the client as progress notifications, until the first `None`.
async fn forward_progress(
    mut updates: mpsc::Receiver<Option<Progress>>,
    request: &RequestContext<RoleServer>,
) {
    let Some(token) = request.meta.get_progress_token() else { return };
    let mut last_done = None;
    while let Some(Some(update)) = updates.recv().await {
        let next_done = last_done.unwrap_or(0.0) + 1.0;
        let (done, total, message) = match update {
            Progress::Step { done, total, message } => (done, total, message),
            Progress::Append(text) | Progress::Replace(text) => (next_done, None, Some(text)),
            _ => (next_done, None, None),
        };
        // MCP requires the progress value to increase with each notification.
        if last_done.is_none_or(|last_done| done > last_done) {
            last_done = Some(done);
            let mut notification = ProgressNotificationParam::new(token.clone(), done);
            notification.total = total;
            notification.message = message;
            let _ = request.peer.notify_progress(notification).await;
        }
    }
}

fn to_success_result(mut output: ToolOutput) -> CallToolResult {
    let attachments = std::mem::take(&mut output.attachments);
    let data = if output.text.is_empty() { output.data.clone() } else { output.data.take() };
    let text = output.into_text();
    let text = (!text.is_empty() || attachments.is_empty()).then(|| ContentBlock::text(text));
    let mut result = CallToolResult::success(
        text.into_iter().chain(attachments.into_iter().map(to_content_block)).collect(),
    );
    result.structured_content = data.map(|data| to_structured_content(data.into()));
    result
}

fn to_error_result(error: &Error) -> CallToolResult {
    let mut result = CallToolResult::error(vec![ContentBlock::text(error.to_string())]);
    result.structured_content = error.data().cloned().map(to_structured_content);
    result
}

/// Wraps `data` in an object unless it is one, as clients reject other structured content.
fn to_structured_content(data: Value) -> Value {
    if data.is_object() { data } else { Value::from_iter([("result", data)]) }
}

fn to_content_block(attachment: Attachment) -> ContentBlock {
    match attachment {
        Attachment::File { mime_type, base64, uri } => match (uri, mime_type.split('/').next()) {
            (None, Some("image")) => ContentBlock::image(base64, mime_type),
            (None, Some("audio")) => ContentBlock::audio(base64, mime_type),
            (uri, _) => {
                let uri = uri.unwrap_or_else(|| "attachment:file".into());
                ContentBlock::resource(ResourceContents::blob(base64, uri).with_mime_type(mime_type))
            }
        },
        Attachment::Link { uri, name, mime_type } => {
            let mut link = Resource::new(&uri, name.as_ref().unwrap_or(&uri));
            link.mime_type = mime_type;
            ContentBlock::resource_link(link)
        }
        Attachment::Other { value } => {
            ContentBlock::deserialize(&value).unwrap_or_else(|_| ContentBlock::text(value.to_string()))
        }
    }
}
