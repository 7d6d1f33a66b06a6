//! Connects the MCP servers that plugins define, and calls their tools.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;

use super::pipeline::{self, Target};
use crate::dispatch::Dispatcher;
use crate::dispatch::call::report_progress;
use crate::dispatch::operation::Operation;
use crate::dispatch::registry::Entry;
use crate::dispatch::retry::{AttemptError, RetryableCall, call_with_retry};
use crate::mcp_client::{
    ClientHost, ConnectReason, McpClient, ServerTool, Unregistered, is_valid_model_tool_name,
};
use crate::supervisor::Instance;
use crate::supervisor::contributions::SkillWithTools;
use crate::types::tools::{Progress, ToolOutput};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::json::values;
use crate::util::time::Timestamp;

/// Calls the tool `name`, which no plugin has registered. If no server has listed it yet, this first connects
/// the servers whose prefix `name` has or, if there is none, all servers.
pub async fn call_server_tool(dispatcher: &Dispatcher, name: &str, arguments: Value) -> Result<ToolOutput> {
    let operation = Operation::new(dispatcher);
    let mut registry = dispatcher.registry();
    let mut connect_error = None;
    if !registry.server_tools.has_listed_name(name) {
        let has_prefix = |server: &&Entry<McpClient>| {
            name.starts_with(&ServerTool::format_name_prefix(&server.item.definition.name))
        };
        let matching_servers: Vec<_> = registry.mcp_servers.entries().filter(has_prefix).collect();
        if matching_servers.is_empty() {
            connect_servers(&operation, registry.mcp_servers.listed(), ConnectReason::List).await?;
        } else {
            connect_error = connect_servers(&operation, matching_servers, ConnectReason::Call).await?;
        }
        registry = dispatcher.registry();
    }
    if !registry.server_tools.has_any_name(name) {
        return Err(connect_error.unwrap_or_else(|| {
            registry.tools.create_not_found_error(name, registry.server_tools.listed_names())
        }));
    }
    let target = Target::Server(registry.server_tools.find(name)?);
    pipeline::run_pipeline(&operation.to_nested_dispatcher(), &registry, target, arguments)?.await
}

/// Calls the tool `name` of one of the private servers of `skill`.
pub async fn call_skill_server_tool(
    operation: &Operation<'_>,
    skill: &Entry<SkillWithTools>,
    name: &str,
    arguments: Value,
) -> Result<ToolOutput> {
    let (tools, connect_error) = connect_skill_servers(operation, skill, ConnectReason::Call).await?;
    let Some(tool) = tools.iter().find(|tool| tool.item.spec.name == name) else {
        let skill_name = &skill.item.skill.name;
        return Err(connect_error
            .unwrap_or_else(|| error!(NotFound, "the skill \"{skill_name}\" has no tool named \"{name}\"")));
    };
    let dispatcher = operation.to_nested_dispatcher();
    pipeline::run_pipeline(&dispatcher, &dispatcher.registry(), Target::Server(tool), arguments)?.await
}

/// Connects `servers` in parallel, and returns the first connection error. The clients log every error.
pub async fn connect_servers<'e>(
    operation: &Operation<'_>,
    servers: impl IntoIterator<Item = &'e Entry<McpClient>>,
    reason: ConnectReason,
) -> Result<Option<Error>> {
    let mut connections = Vec::new();
    for server in servers {
        let call = ConnectCall { server: server.clone(), reason, restart_deadline: Timestamp::NEVER };
        connections.push(call_with_retry(operation, call));
    }
    if connections.is_empty() {
        return Ok(None);
    }
    // Each connection has its own timeouts, so only the caller's deadline applies here.
    let deadline = operation.deadline_within(Duration::MAX);
    let results = operation.wait_for("MCP servers", deadline, join_all(connections)).await?;
    Ok(results.into_iter().find_map(Result::err))
}

/// Connects the private servers of `skill`, and returns their tools and the first connection error.
pub async fn connect_skill_servers(
    operation: &Operation<'_>,
    skill: &Entry<SkillWithTools>,
    reason: ConnectReason,
) -> Result<(Vec<Entry<ServerTool>>, Option<Error>)> {
    let connect_error = connect_servers(operation, &skill.list_servers(), reason).await?;
    // The plugin may have restarted while its servers connected.
    let tools = operation.dispatcher.registry().skills.find(&skill.item.skill.name)?.list_server_tools();
    Ok((tools, connect_error))
}

/// The pipeline's execution step for the tool of an MCP server.
pub async fn execute_on_server(
    operation: &Operation<'_>,
    entry: &Entry<ServerTool>,
    arguments: Value,
) -> Result<ToolOutput> {
    let plugin = &entry.plugin;
    let tool = &*entry.item;
    let limits = &plugin.limits;
    values::check_size(&arguments, limits.arguments)?;
    operation.check_not_cancelled()?;
    let start_time = Timestamp::now();
    // Each progress notification resets the timeout, up to `max_deadline`. The caller's deadline is never extended.
    let max_deadline = operation.deadline_or(limits.longest_call.max(limits.call));
    let compute_deadline = || operation.deadline_or(limits.call).min(max_deadline);
    let deadline = Mutex::new(compute_deadline());
    let has_started = AtomicBool::new(false);
    let on_progress = |progress| {
        *deadline.lock() = compute_deadline();
        report_progress(operation, &tool.spec.name, plugin, progress);
    };
    let call = async {
        let client = tool.client.upgrade().ok_or_else(|| create_disposed_error(&tool.server))?;
        let call = ServerToolCall {
            server: entry.with_item(client),
            tool,
            arguments: &arguments,
            deadline: &deadline,
            on_progress: &on_progress,
            has_started: &has_started,
            restart_deadline: Timestamp::NEVER,
        };
        call_with_retry(operation, call).await
    };
    let description = format!("MCP server \"{}\"", tool.server);
    let result = wait_with_extendable_deadline(operation, &description, &deadline, call)
        .await
        .map_err(|error| error.with_may_have_run(has_started.load(Relaxed)))
        .flatten();
    plugin.record_call(Timestamp::now().since(start_time), result.is_err());
    result.map_err(|error| error.with_plugin_id(&plugin.id()))
}

/// Like [`Operation::wait_for`], for a `future` that may extend `deadline` while it runs.
async fn wait_with_extendable_deadline<T>(
    operation: &Operation<'_>,
    description: &str,
    deadline: &Mutex<Timestamp>,
    future: impl Future<Output = T>,
) -> Result<T> {
    let mut future = pin!(future);
    loop {
        let current_deadline = *deadline.lock();
        match operation.wait_for(description, current_deadline, &mut future).await {
            Err(error) if error.kind() == ErrorKind::Timeout && *deadline.lock() > current_deadline => {}
            result => return result,
        }
    }
}

struct ConnectCall {
    server: Entry<McpClient>,
    reason: ConnectReason,
    /// Bounds the wait for a restart. Each attempt that does not start sets it.
    restart_deadline: Timestamp,
}

impl RetryableCall for ConnectCall {
    type Item = McpClient;
    type Output = ();

    fn entry(&self) -> &Entry<McpClient> {
        &self.server
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.restart_deadline
    }

    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<(), AttemptError> {
        match self.server.item.connect(&self.server.create_client_host(), self.reason).await {
            Ok(result) => Ok(result?),
            Err(Unregistered) => {
                self.restart_deadline = operation.deadline_within(self.server.plugin.limits.activation);
                Err(self.server.to_attempt_error())
            }
        }
    }

    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()> {
        self.server = self.server.find_in_instance(instance)?;
        Ok(())
    }
}

struct ServerToolCall<'a> {
    server: Entry<McpClient>,
    tool: &'a ServerTool,
    arguments: &'a Value,
    /// The deadline of the whole call. Progress extends it, and a restart does not.
    deadline: &'a Mutex<Timestamp>,
    on_progress: &'a (dyn Fn(Progress) + Sync),
    has_started: &'a AtomicBool,
    /// Bounds the wait for a restart. Each attempt that does not start sets it.
    restart_deadline: Timestamp,
}

impl RetryableCall for ServerToolCall<'_> {
    type Item = McpClient;
    type Output = ToolOutput;

    fn entry(&self) -> &Entry<McpClient> {
        &self.server
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.restart_deadline
    }

    async fn try_call(&mut self, _: &Operation<'_>) -> Result<ToolOutput, AttemptError> {
        let Self { ref server, tool, arguments, deadline, on_progress, has_started, .. } = *self;
        let on_start = || has_started.store(true, Relaxed);
        match server
            .item
            .call_tool(&server.create_client_host(), tool, arguments, deadline, on_progress, &on_start)
            .await
        {
            Ok(result) => Ok(result?),
            Err(Unregistered) => {
                self.restart_deadline = *deadline.lock();
                Err(server.to_attempt_error())
            }
        }
    }

    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()> {
        self.server = self.server.find_in_instance(instance)?;
        Ok(())
    }
}

impl Entry<SkillWithTools> {
    pub fn list_servers(&self) -> Vec<Entry<McpClient>> {
        self.item.servers.iter().map(|client| self.with_item(client.clone())).collect()
    }

    /// The tools that the skill's servers have listed so far, under their names within the skill.
    pub fn list_server_tools(&self) -> Vec<Entry<ServerTool>> {
        let SkillWithTools { tools, servers, .. } = &*self.item;
        let mut used_names: HashSet<_> = tools.iter().map(|tool| tool.spec.name.clone()).collect();
        let assign_name = |tool: Arc<ServerTool>| {
            let bare_name = (servers.len() == 1)
                .then_some(&tool.remote_name)
                .filter(|name| is_valid_model_tool_name(name));
            let unused_name = bare_name
                .into_iter()
                .chain([&tool.spec.name])
                .find(|name| used_names.insert(name.to_string()));
            self.with_item(Arc::new(
                unused_name.map_or_else(|| tool.with_digest_suffix(), |name| tool.with_name(name.clone())),
            ))
        };
        servers.iter().flat_map(|client| client.tools().to_vec()).map(assign_name).collect()
    }
}

impl Entry<McpClient> {
    fn create_client_host(&self) -> Arc<dyn ClientHost> {
        self.instance.create_client_host(&self.plugin)
    }

    /// Classifies an [`Unregistered`] result. A stopped instance keeps its contributions, so if the instance
    /// no longer has this client, the plugin disposed of the server and no restart will follow.
    fn to_attempt_error(&self) -> AttemptError {
        if self.instance.list_mcp_clients().iter().any(|client| Arc::ptr_eq(client, &self.item)) {
            AttemptError::NotStarted
        } else {
            AttemptError::Failed(create_disposed_error(&self.item.definition.name))
        }
    }
}

fn create_disposed_error(server_name: &str) -> Error {
    error!(NotFound, "MCP server \"{server_name}\" is no longer registered by its plugin")
}
