//! The steps of every tool call, whether the tool is the agent's, a plugin's or an MCP server's.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use serde_json::Value;

use super::CompiledAgentTool;
use super::approval::request_approval;
use super::servers::execute_on_server;
use crate::dispatch::Dispatcher;
use crate::dispatch::hooks::{ChainResult, run_hook_chain};
use crate::dispatch::invocation;
use crate::dispatch::operation::Operation;
use crate::dispatch::rebind::{create_raised_risk_error, create_redeclared_error};
use crate::dispatch::registry::{Entry, Registry};
use crate::dispatch::retry::call_contribution;
use crate::mcp_client::ServerTool;
use crate::protocol::input;
use crate::protocol::messages::Reply;
use crate::supervisor::contributions::Tool;
use crate::types::hooks::{
    Arguments, Definition, Deny, Hook, Outcome, Shell, ShellExecuteAfter, ShellExecuteBefore, Status,
    ToolCall, ToolDefinition, ToolExecuteAfter, ToolExecuteBefore, ToolIdentity, ToolValidateBefore, Veto,
};
use crate::types::tools::approval::{Assessment, to_single_line};
use crate::types::tools::{ApprovalRequest, Data, ToolOutput, ToolSpec};
use crate::util::error::{Error, ErrorKind, Result, bail, error};
use crate::util::json::values;
use crate::util::limits::Limits;

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Agent(&'a CompiledAgentTool),
    Plugin(&'a Entry<Tool>),
    Server(&'a Entry<ServerTool>),
}

/// Calls `target` through the hooks, the schema check and the approval.
///
/// Not `async`, which would store another copy of `arguments` in the future of every call.
pub fn run_pipeline<'a>(
    dispatcher: &'a Dispatcher,
    registry: &'a Registry,
    target: Target<'a>,
    arguments: Value,
) -> Result<impl Future<Output = Result<ToolOutput>>> {
    if !dispatcher.context().plugin_tools.is_offered(target.spec()) {
        bail!(PermissionDenied, "the tool \"{}\" is not offered in this mode", target.spec().name);
    }
    check_required_plugins(registry)?;
    Ok(match target {
        // Without hooks or approval, the plugin validates the arguments and runs the tool in one round trip.
        Target::Plugin(entry) if !registry.has_tool_hooks && !entry.item.may_need_approval => {
            execute_in_plugin(Operation::new(dispatcher), entry, arguments).left_future()
        }
        _ => {
            Box::pin(
                async move { run_all_steps(&assign_call_ids(dispatcher), registry, target, arguments).await },
            )
            .right_future()
        }
    })
}

async fn run_all_steps(
    dispatcher: &Dispatcher,
    registry: &Registry,
    target: Target<'_>,
    mut arguments: Value,
) -> Result<ToolOutput> {
    let mut operation = Operation::new(dispatcher);
    let spec = target.spec();
    operation.tool = Some(spec);
    let call = ToolCall { tool: spec.name.clone(), ..ToolCall::default() };
    let shell_call = target.shell().map(|shell| ToolCall { shell_type: Some(shell), ..call.clone() });
    let has_listeners = |name| !registry.get_hook_listeners(name).is_empty();

    values::check_size(&arguments, target.limits(dispatcher).arguments)?;
    arguments = run_arguments_hook::<ToolValidateBefore>(&operation, &call, arguments).await?;
    if let Some(shell_call) = &shell_call {
        arguments = run_arguments_hook::<ShellExecuteBefore>(&operation, shell_call, arguments).await?;
    }

    // A plugin may change the description of the agent's or a server's tool, but not the schema that validates it.
    if has_listeners(ToolDefinition::NAME) && matches!(target, Target::Plugin(_)) {
        let ChainResult { output: Definition { parameters, .. }, replaced_outputs, .. } =
            run_definition_hook(&operation, spec).await?;
        let mut plugin_context = dispatcher.context.plugin_context.clone();
        let serialize_schema = |schema: &Value| (*schema != spec.input_schema).then(|| schema.to_string());
        if replaced_outputs.is_empty() {
            plugin_context.parameters = serialize_schema(&parameters);
        } else {
            // An edit without the `intercept` grant cannot remove a constraint that an earlier callback added.
            let mut schemas = Vec::from_iter(serialize_schema(&parameters));
            for json in &replaced_outputs {
                schemas.extend(serialize_schema(&values::parse_output::<Definition>(json)?.parameters));
            }
            plugin_context.extra_parameters = Some(schemas);
        }
        operation.context_json = Cow::Owned(plugin_context.to_json());
    }
    let Assessment { requests, risk, summary } =
        target.assess_call(&operation, &arguments, has_listeners(ToolExecuteBefore::NAME)).await?;
    let risk = risk.or(spec.risk);
    if !requests.is_empty() || dispatcher.config().approval_mode.asks_about(risk) {
        let request = ApprovalRequest {
            risk,
            summary: to_single_line(&summary.unwrap_or_else(|| format!("{} {arguments}", spec.name))),
            plugin: spec.plugin.clone(),
            arguments: arguments.clone(),
            scope: dispatcher.plugin_table().scope.to_string(),
            context: dispatcher.context().clone(),
            ..ApprovalRequest::new(&spec.name, requests)
        };
        request_approval(&mut operation, request).await?;
    }
    let veto = run_hook_chain::<ToolExecuteBefore>(&operation, &call, Veto::default()).await?;
    check_not_denied(&call, veto.output.deny, veto.finalized_by)?;
    // During the earlier steps, the scope may have closed or a required plugin may have stopped.
    dispatcher.check_open()?;
    check_required_plugins(&dispatcher.registry())?;

    let has_after_hooks = has_listeners(ToolExecuteAfter::NAME) || shell_call.is_some();
    let args = has_after_hooks.then(|| arguments.clone());
    let result = target.execute_call(&operation, arguments).await;
    if !has_after_hooks
        || result.as_ref().is_err_and(|error| !error.may_have_run() || error.kind() == ErrorKind::Aborted)
    {
        return result;
    }
    let call = ToolCall { args, ..call };
    let result = run_after_hook::<ToolExecuteAfter>(&operation, &call, result).await;
    let Some(ToolCall { shell_type, .. }) = shell_call else { return result };
    let data = result.as_ref().map_or_else(Error::data, |output| output.data.as_deref());
    let return_code = Some(data.and_then(|data| data["exitCode"].as_i64()).into());
    run_after_hook::<ShellExecuteAfter>(&operation, &ToolCall { shell_type, return_code, ..call }, result)
        .await
}

/// Returns the description and the schema of a tool after the `tool.definition` hook.
pub async fn run_definition_hook(
    operation: &Operation<'_>,
    spec: &ToolSpec,
) -> Result<ChainResult<Definition>> {
    let identity = ToolIdentity { tool: spec.name.clone(), plugin_id: spec.plugin.clone() };
    let original =
        Definition { description: spec.description.clone(), parameters: spec.input_schema.clone() };
    run_hook_chain::<ToolDefinition>(operation, &identity, original).await
}

/// Denies the call unless every required plugin is active.
fn check_required_plugins(registry: &Registry) -> Result<()> {
    let to_denial = |error: Error| error.context("a required plugin is not active").into_denial();
    for plugin in &registry.required_plugins {
        plugin.require_active().map_err(to_denial)?;
    }
    if let Some(id) = registry.missing_required_ids.first() {
        let error = error!(Unavailable, "plugin \"{id}\" is not loaded; load or enable it");
        return Err(to_denial(error.with_plugin_id(id)));
    }
    Ok(())
}

/// Returns a handle whose context has a `task_id` and a `call_id`, so that hooks can correlate one call.
fn assign_call_ids(dispatcher: &Dispatcher) -> Dispatcher {
    static NEXT_CALL_NUMBER: AtomicU64 = AtomicU64::new(1);
    let mut context = dispatcher.context().clone();
    context.task_id.get_or_insert_default();
    context.call_id.get_or_insert_with(|| format!("call-{}", NEXT_CALL_NUMBER.fetch_add(1, Relaxed)));
    dispatcher.with_context(context)
}

async fn run_arguments_hook<H>(operation: &Operation<'_>, call: &ToolCall, args: Value) -> Result<Value>
where
    H: Hook<Input = ToolCall, Output = Arguments>,
{
    let hook_result = run_hook_chain::<H>(operation, call, Arguments { args, deny: None }).await?;
    check_not_denied(call, hook_result.output.deny, hook_result.finalized_by)?;
    Ok(hook_result.output.args)
}

/// Fails if the plugin `finalized_by` has set `deny`.
fn check_not_denied(call: &ToolCall, deny: Option<Deny>, finalized_by: Option<Arc<str>>) -> Result<()> {
    let Some((Deny { message, metadata }, plugin_id)) = deny.zip(finalized_by) else { return Ok(()) };
    let message = message
        .filter(|message| !message.trim().is_empty())
        .unwrap_or_else(|| format!("plugin \"{plugin_id}\" denied this call of {}", call.tool));
    Err(Error::new(ErrorKind::PermissionDenied, message).with_plugin_id(&plugin_id).with_data(metadata))
}

/// Lets an after hook change a result, even from a failure to a success or back.
async fn run_after_hook<H>(
    operation: &Operation<'_>,
    call: &ToolCall,
    result: Result<ToolOutput>,
) -> Result<ToolOutput>
where
    H: Hook<Input = ToolCall, Output = Outcome>,
{
    let (outcome, attachments, original_error) = match result {
        Ok(ToolOutput { text, data, attachments }) => (
            Outcome { status: Status::Success, result: text, result_object: data.map(Value::from) },
            attachments,
            None,
        ),
        Err(error) if operation.check_not_cancelled().is_err() => return Err(error),
        Err(error) => {
            let result = error.message().to_owned();
            let result_object = error.data().cloned();
            (Outcome { status: Status::Error, result, result_object }, Vec::new(), Some(error))
        }
    };
    let hook_result =
        run_hook_chain::<H>(operation, call, outcome).await.map_err(|error| error.with_may_have_run(true))?;
    let Outcome { status, result, result_object } = hook_result.output;
    if status == Status::Success {
        return Ok(ToolOutput { text: result, data: result_object.map(Data::from), attachments });
    }
    let original_error =
        original_error.unwrap_or_else(|| Error::new(ErrorKind::Threw, "").with_may_have_run(true));
    Err(original_error.with_message(result).with_data(result_object))
}

impl<'a> Target<'a> {
    fn spec(self) -> &'a ToolSpec {
        match self {
            Self::Agent(tool) => &tool.spec,
            Self::Plugin(entry) => &entry.item.spec,
            Self::Server(entry) => &entry.item.spec,
        }
    }

    fn shell(self) -> Option<Shell> {
        match self {
            Self::Agent(tool) => tool.shell,
            Self::Plugin(_) | Self::Server(_) => None,
        }
    }

    fn limits(self, dispatcher: &'a Dispatcher) -> &'a Limits {
        match self {
            Self::Agent(_) => &dispatcher.config().limits,
            Self::Plugin(entry) => &entry.plugin.limits,
            Self::Server(entry) => &entry.plugin.limits,
        }
    }

    /// Validates `arguments`, and returns the call's permission requests and risk. A plugin also validates
    /// when it executes, so it is called here only if the tool may need approval or `needs_check` is set.
    async fn assess_call(
        self,
        operation: &Operation<'_>,
        arguments: &Value,
        needs_check: bool,
    ) -> Result<Assessment> {
        let to_input_error = |message| error!(InvalidInput, "invalid arguments: {message}");
        match self {
            Self::Agent(tool) => {
                tool.schema.check(arguments).map_err(to_input_error)?;
                let requests = tool.permissions.as_ref().map(|declare| declare(arguments));
                Ok(Assessment { requests: requests.unwrap_or_default(), ..Assessment::default() })
            }
            Self::Plugin(entry) if let Some(declared) = &entry.item.declared => {
                let deadline = operation.deadline_within(entry.plugin.limits.hook);
                let checked = invocation::check_arguments(operation, declared, arguments, deadline).await;
                checked
                    .map(|()| Assessment::default())
                    .map_err(|error| error.with_plugin_id(&entry.plugin.id()))
            }
            Self::Plugin(entry) if needs_check || entry.item.may_need_approval => {
                let limits = &entry.plugin.limits;
                let input = input::to_arguments(arguments.clone(), limits.arguments)?;
                let deadline = operation.deadline_within(limits.hook);
                let select_callback = |tool: &Tool| {
                    tool.prepare_callback().ok_or_else(|| create_redeclared_error(&tool.spec.name))
                };
                let reply = call_contribution(operation, entry, select_callback, input, deadline).await;
                let json = reply.map_err(|error| error.with_may_have_run(false))?.json.unwrap_or_default();
                values::parse_output(&json).map_err(|error| {
                    error.context("the tool's declared permissions").with_plugin_id(&entry.plugin.id())
                })
            }
            Self::Plugin(_) => Ok(Assessment::default()),
            Self::Server(entry) => {
                let checked = entry.item.simplified_schema.check(arguments).map(|()| Assessment::default());
                checked.map_err(|message| to_input_error(message).with_plugin_id(&entry.plugin.id()))
            }
        }
    }

    async fn execute_call(self, operation: &Operation<'a>, arguments: Value) -> Result<ToolOutput> {
        match self {
            Self::Agent(tool) => {
                operation.check_not_cancelled()?;
                let deadline = operation.deadline_or(operation.dispatcher.config().limits.call);
                let running = (tool.handler)(arguments, operation.dispatcher.clone());
                operation
                    .wait_for("the tool", deadline, running)
                    .await
                    .flatten()
                    .map_err(|error| error.with_may_have_run(true))
            }
            Self::Plugin(entry) => execute_in_plugin(operation.clone(), entry, arguments).await,
            Self::Server(entry) => execute_on_server(operation, entry, arguments).await,
        }
    }
}

async fn execute_in_plugin<'a>(
    mut operation: Operation<'a>,
    entry: &'a Entry<Tool>,
    arguments: Value,
) -> Result<ToolOutput> {
    let Entry { plugin, item: tool, .. } = entry;
    if !arguments.is_object() {
        bail!(InvalidInput, "the arguments of {} must be a JSON object", tool.spec.name);
    }
    if let Some(declared) = &tool.declared {
        return Box::pin(invocation::call_tool(&operation, entry, declared, arguments)).await;
    }
    let input = input::to_arguments(arguments, plugin.limits.arguments)?;
    let deadline = operation.deadline_or(plugin.limits.call);
    let _serial_lock = if tool.is_serial {
        Some(
            Box::pin(operation.wait_for(
                "the plugin's other serial calls",
                deadline,
                plugin.serial_call_lock.lock(),
            ))
            .await?,
        )
    } else {
        None
    };
    // The wait for the lock does not count toward `limits.call`.
    let deadline = if tool.is_serial { operation.deadline_or(plugin.limits.call) } else { deadline };
    operation.progress_tool_name = Some(&tool.spec.name);
    // The approval was for `tool`, so it does not cover a reloaded version that needs more.
    let select_callback = |current: &Tool| {
        let is_approved =
            !current.may_need_approval || tool.may_need_approval && current.spec.risk <= tool.spec.risk;
        if !is_approved {
            return Err(create_raised_risk_error(&tool.spec.name));
        }
        current.execute_callback().ok_or_else(|| create_redeclared_error(&tool.spec.name))
    };
    let Reply { text, json, .. } =
        match call_contribution(&operation, entry, select_callback, input, deadline).await {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                return Err(error.with_may_have_run(false));
            }
            reply => reply?,
        };
    let mut output = ToolOutput::new(text.unwrap_or_default());
    let to_output_error = |error: Error| error.with_plugin_id(&plugin.id()).with_may_have_run(true);
    match json {
        None => {}
        Some(json) if tool.returns_attachments => {
            output.attachments = values::parse_output(&json).map_err(to_output_error)?
        }
        Some(json) => output.data = Some(Data::from_json(json).map_err(to_output_error)?),
    }
    Ok(output)
}
