//! Calls to the methods that a manifest declares, from a tool or from a view.
//!
//! The engine checks the values and supplies the settings, so that a backend implements only its methods,
//! whether it is a program or a module.

use std::sync::Arc;

use serde_json::Value;

use super::Dispatcher;
use super::call::try_call;
use super::operation::Operation;
use super::rebind::{create_raised_risk_error, create_unregistered_error};
use super::registry::Entry;
use super::retry::{AttemptError, RetryableCall, call_with_retry};
use crate::configuration::workspace_id;
use crate::packages::{DeclaredTool, Interface, Invocation, Method, Package};
use crate::protocol::messages::{BuiltinCallback, CallArgument, Input, Reply, Request};
use crate::supervisor::Instance;
use crate::supervisor::contributions::Tool;
use crate::types::state::State;
use crate::types::tools::ToolOutput;
use crate::util::error::{Result, error};
use crate::util::json::values;
use crate::util::schema::BoundedSchema;
use crate::util::time::Timestamp;

/// The origin of a call, and its arguments.
enum Caller<'a> {
    Tool { tool: &'a DeclaredTool, arguments: &'a Value },
    View { session: &'a str, method: &'a str, params: &'a Value },
}

impl Caller<'_> {
    /// Finds the method, and the tool if it is one, in `package`. Fails if a reload has raised the
    /// tool's risk above the risk that was approved.
    fn find_method<'p>(
        &self,
        package: &'p Package,
        plugin_id: &str,
    ) -> Result<(&'p Method, Option<&'p DeclaredTool>)> {
        let Interface { tools, rpc, .. } = &*package.interface;
        match self {
            Self::Tool { tool: DeclaredTool { spec, .. }, .. } => {
                match tools.iter().find(|candidate| candidate.spec.name == spec.name) {
                    Some(candidate) if candidate.spec.risk <= spec.risk => {
                        Ok((&candidate.method, Some(&**candidate)))
                    }
                    Some(_) => Err(create_raised_risk_error(&spec.name)),
                    None => Err(create_unregistered_error(&format!("tool \"{}\"", spec.name), plugin_id)),
                }
            }
            Self::View { method, .. } => rpc
                .iter()
                .find(|candidate| candidate.name == *method)
                .map(|candidate| (candidate, None))
                .ok_or_else(|| error!(NotFound, "\"{method:.128}\" is not among the plugin's rpc methods")),
        }
    }
}

impl Dispatcher {
    /// Calls the `rpc` method `method` of `plugin` for the view that has this `session`.
    pub async fn call_rpc(&self, plugin: &str, session: &str, method: &str, params: Value) -> Result<Value> {
        let plugin = self.plugin_table().find_plugin(plugin)?;
        values::check_size(&params, plugin.limits.arguments)?;
        let (state, Some(instance)) = plugin.get_state_and_instance() else {
            return Err(plugin.create_unavailable_error());
        };
        let is_listed = matches!(state, State::Active | State::Restarting);
        let entry = Entry { plugin, instance, item: Arc::new(()), is_listed };
        invoke_method(&Operation::new(self), &entry, &Caller::View { session, method, params: &params }).await
    }
}

pub async fn call_tool(
    operation: &Operation<'_>,
    entry: &Entry<Tool>,
    tool: &DeclaredTool,
    arguments: Value,
) -> Result<ToolOutput> {
    values::check_size(&arguments, entry.plugin.limits.arguments)?;
    Ok(match invoke_method(operation, entry, &Caller::Tool { tool, arguments: &arguments }).await? {
        Value::String(text) => ToolOutput::new(text),
        data => ToolOutput::new(data.to_string()).with_data(data),
    })
}

pub async fn check_arguments(
    operation: &Operation<'_>,
    tool: &DeclaredTool,
    arguments: &Value,
    deadline: Timestamp,
) -> Result<()> {
    let validation =
        operation.wait_for("the check of the arguments", deadline, tool.input.check(arguments)).await?;
    validation.map_err(|message| error!(InvalidInput, "invalid arguments: {message}"))
}

/// Calls the method in the plugin's current version, with retries.
async fn invoke_method<T>(operation: &Operation<'_>, entry: &Entry<T>, caller: &Caller<'_>) -> Result<Value> {
    let plugin = &entry.plugin;
    let invocation = async {
        if !entry.is_listed {
            plugin.require_active()?;
        }
        let deadline = match caller.find_method(&*entry.instance.package()?, &plugin.id())?.0.timeout {
            Some(timeout) => operation.deadline_within(timeout.min(plugin.limits.longest_call)),
            None => operation.deadline_or(plugin.limits.call),
        };
        call_with_retry(operation, MethodCall { entry: entry.clone(), caller, deadline }).await
    };
    invocation.await.map_err(|error| error.with_plugin_id(&plugin.id()))
}

/// Each attempt looks the method up and validates the arguments again, as a reload may change the manifest.
struct MethodCall<'a, T> {
    entry: Entry<T>,
    caller: &'a Caller<'a>,
    deadline: Timestamp,
}

impl<T> RetryableCall for MethodCall<'_, T> {
    type Item = T;
    type Output = Value;

    fn entry(&self) -> &Entry<T> {
        &self.entry
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.deadline
    }

    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<Value, AttemptError> {
        let Self { ref entry, caller, deadline } = *self;
        let plugin = &entry.plugin;
        let package = entry.instance.package()?;
        let (method, tool) = caller.find_method(&package, &plugin.id())?;
        if let (Some(tool), Caller::Tool { arguments, .. }) = (tool, caller) {
            check_arguments(operation, tool, arguments, deadline).await?;
        }
        let (arguments, view_session) = match *caller {
            Caller::Tool { arguments, .. } => (arguments, None),
            Caller::View { session, params, .. } => (params, Some(session)),
        };
        if package.program.is_none() {
            values::check_integers(arguments)?;
        }
        let settings = operation
            .wait_for("the plugin's settings", deadline, plugin.resolve_settings(&package))
            .await??;
        let workspace_directory = operation.dispatcher.workspace();
        let params = package.format.encode_invocation(Invocation {
            arguments,
            view_session,
            workspace_id: &workspace_id(workspace_directory),
            workspace_directory,
            exposes_workspace_path: plugin.has_workspace_access(&package),
            deadline,
            settings,
        });
        let request = Request {
            target: BuiltinCallback::Invoke.into(),
            input: Input { json: params.to_string(), ..Input::default() }.into(),
            argument: CallArgument::Method(method.name.as_str().into()),
            reply_limit: plugin.limits.result,
        };
        let reply = try_call(operation, entry, request, deadline, None).await??;
        let schema = tool.and_then(|tool| tool.output.as_ref());
        let result =
            operation.wait_for("the check of the result", deadline, read_result(reply, schema)).await;
        Ok(result.flatten().map_err(|error| error.with_may_have_run(true))?)
    }

    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()> {
        self.entry.instance = instance;
        Ok(())
    }
}

/// Parses the result. `schema` applies to the value that the backend returned, before redaction.
async fn read_result(
    Reply { json, unredacted_json, .. }: Reply,
    schema: Option<&BoundedSchema>,
) -> Result<Value> {
    let result = values::parse_output(json.as_deref().unwrap_or("null"))?;
    let Some(schema) = schema else { return Ok(result) };
    let validation = match unredacted_json {
        None => schema.check(&result).await,
        Some(original) if schema.check(&values::parse_output(&original)?).await.is_ok() => Ok(()),
        // A validation error for the unredacted value could quote a key that is a secret.
        Some(_) => schema.check(&result).await.and(Err("a value that holds a secret".into())),
    };
    let to_error =
        |message| error!(InvalidOutput, "the result does not fit the tool's outputSchema: {message}");
    validation.map(|()| result).map_err(to_error)
}
