//! The public methods of a scope. Each delegates to [`Dispatcher`] or to a sibling module.
//!
//! The methods that call plugins return the dispatcher's future as it is. An `async fn` would wrap it in
//! another state machine, with another copy of the arguments.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{loading, settings, validation};
use crate::configuration::{Change, Current, workspace_id};
#[cfg(feature = "mcp")]
use crate::dispatch::registry::Registry;
use crate::dispatch::services::{Completion, Inbound, MessageHandle};
use crate::dispatch::{DispatchConfig, Dispatcher};
use crate::packages::{Interface, Validation};
use crate::policy::{Load, Trust};
use crate::supervisor::{PluginInfo, PluginTable, SupervisorConfig};
use crate::types::commands::{CommandOutput, CommandSpec};
use crate::types::context::CallContext;
use crate::types::hooks::{Hook, TurnEvent};
use crate::types::mcp::McpServer;
use crate::types::services::{Message, ServiceSpec};
use crate::types::settings::Level;
use crate::types::skills::Skill;
use crate::types::tools::rendering::{Rendering, ToolView};
use crate::types::tools::{ToolOutput, ToolSpec};
use crate::util::error::Result;
use crate::util::log::file::LogFile;

/// A set of running plugins that shares no isolates, data or quarantine with any other scope.
///
/// A `Scope` is a handle that is cheap to clone. It also carries the [`CallContext`] of the calls that
/// are made through it. Dropping the future of any call cancels that call.
///
/// The errors named below are values of [`ErrorKind`](crate::ErrorKind). Any call that reaches a plugin
/// can also fail with `Threw`, `Timeout`, `Aborted`, `Crashed`, `OutOfMemory`, `LimitExceeded` or `Unavailable`.
#[derive(Clone)]
pub struct Scope {
    pub(super) dispatcher: Dispatcher,
}

/// # Context and directories
impl Scope {
    /// Returns a handle to the same scope that makes its calls in `context`.
    #[must_use]
    pub fn with(&self, context: CallContext) -> Self {
        Self { dispatcher: self.dispatcher.with_context(context) }
    }

    /// Returns the context in which this handle makes its calls.
    pub fn context(&self) -> &CallContext {
        self.dispatcher.context()
    }

    /// Returns the canonical path of this scope's workspace directory.
    pub fn workspace(&self) -> &Path {
        self.dispatcher.workspace()
    }

    /// Returns the id by which plugins identify this scope's workspace.
    pub fn workspace_id(&self) -> String {
        workspace_id(self.workspace())
    }

    /// Returns the engine's directory for plugins' data and the code cache.
    pub fn home(&self) -> &Path {
        &self.config().home
    }
}

/// # Plugins
impl Scope {
    /// Loads and activates the plugin whose directory or single file is at `path`. `trust` determines its grants.
    ///
    /// If the activation fails, the error is returned, and the plugin stays listed with that error and can be
    /// [reloaded](Self::reload). A closed scope returns `Unavailable`.
    pub async fn load(&self, path: impl AsRef<Path>, trust: Trust) -> Result<PluginInfo> {
        self.load_with(Load::new(path, trust)).await
    }

    /// Loads a plugin like [`Scope::load`], with the options, limits and grants that `load` sets.
    pub async fn load_with(&self, load: Load) -> Result<PluginInfo> {
        self.load_all([load]).await.remove(0)
    }

    /// Loads plugins in parallel, and returns one result for each of `loads`, in the same order.
    ///
    /// That order is also the order of their hooks, and decides conflicts over ids and names. A plugin that
    /// fails does not stop the others.
    pub async fn load_all(&self, loads: impl IntoIterator<Item = Load>) -> Vec<Result<PluginInfo>> {
        loading::start_plugins(&self.dispatcher, loads.into_iter().map(|load| (load, None)).collect()).await
    }

    /// Loads each plugin that is directly inside `directory` with `trust`, in order of file name.
    ///
    /// The outer result is an error if `directory` cannot be read. If several plugins have the same id, each
    /// of them fails with `Conflict`.
    pub async fn load_folder(
        &self,
        directory: impl AsRef<Path>,
        trust: Trust,
    ) -> Result<Vec<Result<PluginInfo>>> {
        loading::load_directory(&self.dispatcher, directory.as_ref().to_owned(), trust).await
    }

    /// Reads the plugin `id` and all its modules again, and replaces the running version. This also ends a
    /// quarantine.
    ///
    /// Calls wait during the reload. If the new version fails, its error is returned and the old version is
    /// restarted. An unknown `id` returns `NotFound`.
    pub async fn reload(&self, id: &str) -> Result<PluginInfo> {
        self.plugin_table().find_plugin(id)?.reload().await
    }

    /// Unregisters all contributions of the plugin `id`, runs its clean-up, and terminates its isolate. An
    /// unknown `id` returns `NotFound`.
    pub async fn unload(&self, id: &str) -> Result<()> {
        self.plugin_table().find_plugin(id)?.unload().await;
        Ok(())
    }

    /// From now on, denies every tool call in this scope unless a plugin with this `id` is active.
    ///
    /// Unlike [`Load::required`], this also applies to a plugin that is never loaded, or is loaded from a
    /// directory or the store. If several plugins claim `id`, calls are denied, as either may be an impostor.
    pub fn require_plugin(&self, id: &str) {
        self.plugin_table().add_required_id(id);
    }

    /// Lists all plugins, active or not, in hook order.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        self.plugin_table().plugins().iter().map(|plugin| plugin.get_info()).collect()
    }

    /// Returns the plugin with this `id`, or `NotFound`.
    pub fn plugin(&self, id: &str) -> Result<PluginInfo> {
        Ok(self.plugin_table().find_plugin(id)?.get_info())
    }

    /// Returns the log file of the plugin with the id `plugin`, whether or not that plugin is loaded.
    pub fn log_file(&self, plugin: &str) -> LogFile {
        LogFile::new(self.home(), &self.plugin_table().scope, plugin)
    }

    /// Checks the plugin at `path` without running any of its code. Every error is returned as a finding.
    ///
    /// Its modules and their dependencies are parsed with the engine's isolation, within
    /// [`Limits::activation`](crate::Limits::activation). A permission that is used and not declared is a
    /// warning, as is one that is declared and not used.
    pub async fn validate(&self, path: impl AsRef<Path>) -> Validation {
        validation::validate_on_engine(self.config().clone(), path.as_ref()).await
    }
}

/// # Tools
impl Scope {
    /// Lists the tools that the context's agent may call, with their original descriptions: first the agent's
    /// own, then those of plugins in load order, then those of connected MCP servers, then those of the
    /// context's skills.
    ///
    /// [`Scope::tools_for_model`] also connects the servers, and lets plugins rewrite the descriptions.
    pub fn tools(&self) -> Vec<ToolSpec> {
        self.dispatcher.list_tools()
    }

    /// Lists the same tools as [`Scope::tools`], each passed through the `tool.definition` hook.
    ///
    /// This first connects the plugins' MCP servers. A server that fails is reported as an event and omitted.
    pub fn tools_for_model(&self) -> impl Future<Output = Result<Vec<ToolSpec>>> {
        self.dispatcher.list_tools_for_model()
    }

    /// Runs a tool through the pipeline: the validate hook, the schema check, approval, the before hook, the
    /// tool itself, and the after hook.
    ///
    /// `name` is the listed name or, if that is unambiguous, the name that the plugin registered. The timeout
    /// is the context's, and defaults to [`Limits::call`](crate::Limits::call).
    ///
    /// # Errors
    ///
    /// It fails with `NotFound` if `name` is unknown or ambiguous, with `InvalidInput` if `arguments` do not
    /// match the tool's schema, and with `PermissionDenied` if a hook, the agent's rules or the user deny the call.
    pub fn call_tool(&self, name: &str, arguments: Value) -> impl Future<Output = Result<ToolOutput>> {
        self.dispatcher.call_tool(name, arguments)
    }

    /// Runs the renderers of the tool `name` on `view`. A renderer that fails is logged and omitted, so the
    /// only error is `NotFound` for an unknown tool.
    pub fn render_tool(&self, name: &str, view: &ToolView) -> impl Future<Output = Result<Rendering>> {
        self.dispatcher.render_tool(name, view)
    }

    /// Returns the id of the plugin that provides the tool `name`, directly or through a connected MCP server.
    /// `name` is resolved as in [`Scope::call_tool`]. The agent's own tools have no plugin.
    pub fn find_tool_plugin(&self, name: &str) -> Option<String> {
        self.dispatcher.find_tool_plugin(name)
    }

    /// Lists the MCP servers that plugins define.
    pub fn mcp_servers(&self) -> Vec<McpServer> {
        self.dispatcher.list_mcp_servers()
    }
}

/// # Hooks and events
impl Scope {
    /// Runs the callbacks of hook `H` in sequence on `input` and `output`, and returns the final output.
    ///
    /// Each callback edits a copy, which is kept only if the callback succeeds. A fail-open callback that
    /// fails is skipped, unless it had denied the operation. If a fail-closed callback of a gating hook
    /// fails, the error is a [denial](crate::Error::is_denial). Edits to the call of a tool that the plugin
    /// does not own need the [`intercept`](field@crate::Grants::intercept) grant.
    pub fn run_hook<H: Hook>(
        &self,
        input: &H::Input,
        output: H::Output,
    ) -> impl Future<Output = Result<H::Output>> {
        self.dispatcher.run_hook::<H>(input, output)
    }

    /// Runs a hook like [`Scope::run_hook`], but selects it by `name` at run time.
    ///
    /// The callbacks receive `input` unchanged. Fields that are missing from `output` get their defaults, and
    /// unknown fields are kept.
    ///
    /// # Errors
    ///
    /// It fails with `NotFound` if `name` is unknown, and with `InvalidInput` if `input` or `output` is not an
    /// object or `output` is invalid for the hook.
    pub fn run_hook_json(
        &self,
        name: &str,
        input: Value,
        output: Value,
    ) -> impl Future<Output = Result<Value>> {
        self.dispatcher.run_hook_json(name, input, output)
    }

    /// Sends the `event` of `application`, with `args`, to the plugins that listen, and does not wait for them.
    ///
    /// Each plugin receives it before any later call. A listener's failure is reported as an
    /// [`EventKind::Failure`](crate::EventKind::Failure). The call fails if the event exceeds
    /// [`Limits::arguments`](crate::Limits::arguments).
    pub fn emit(&self, application: &str, event: &str, args: Vec<Value>) -> Result<()> {
        self.dispatcher.emit_event(application, event, args)
    }

    /// Sends an `event` of a turn to the hooks that observe it. Like [`Scope::emit`], this does not wait, so no
    /// plugin can delay the turn. If a plugin observes the event, the call fails when the event exceeds
    /// [`Limits::result`](crate::Limits::result).
    pub fn observe(&self, event: &TurnEvent) -> Result<()> {
        self.dispatcher.notify_observers(event)
    }
}

/// # Commands and skills
impl Scope {
    /// Lists the plugins' commands, in load order.
    pub fn commands(&self) -> Vec<CommandSpec> {
        self.dispatcher.list_commands()
    }

    /// Runs a command with the `text` that the user typed after its name.
    ///
    /// `name` is the listed name or, if that is unambiguous, the name that the plugin registered. It may start
    /// with `/`.
    ///
    /// # Errors
    ///
    /// It fails with `NotFound` if `name` is unknown or ambiguous, and with `InvalidInput` if `text` does not
    /// match the command's arguments.
    pub fn run_command(&self, name: &str, text: &str) -> impl Future<Output = Result<CommandOutput>> {
        self.dispatcher.run_command(name, text)
    }

    /// Lists the plugins' skills, in load order.
    pub fn skills(&self) -> Vec<Skill> {
        self.dispatcher.list_skills()
    }

    /// Returns the skill `name` as it is listed, or `NotFound`. To use the skill, [load](Scope::load_skill) it.
    pub fn skill(&self, name: &str) -> Result<Skill> {
        self.dispatcher.find_skill(name)
    }

    /// Loads the skill `name` for the model or the user.
    ///
    /// This connects its private MCP servers, and adds their tools to [`Skill::tools`]. To offer those tools
    /// to the model, add `name` to [`CallContext::skills`].
    ///
    /// # Errors
    ///
    /// It fails with `NotFound` if `name` is unknown, and with `PermissionDenied` if a `skill.load.before` hook
    /// denies the load.
    pub fn load_skill(&self, name: &str) -> impl Future<Output = Result<Skill>> {
        self.dispatcher.load_skill(name)
    }

    /// Runs the private `tool` of `skill`, with the same pipeline and errors as [`Scope::call_tool`].
    pub fn call_skill_tool(
        &self,
        skill: &str,
        tool: &str,
        arguments: Value,
    ) -> impl Future<Output = Result<ToolOutput>> {
        self.dispatcher.call_skill_tool(skill, tool, arguments)
    }
}

/// # Channels and providers
impl Scope {
    /// Lists the plugins' channels, in load order.
    pub fn channels(&self) -> Vec<ServiceSpec> {
        self.dispatcher.list_channels()
    }

    /// Starts `channel`, and returns the stream of its inbound messages. It fails if `channel` is unknown or
    /// already has a listener.
    ///
    /// ```no_run
    /// # async fn echo(engine: isoplug::Engine) -> isoplug::Result<()> {
    /// let mut inbound = engine.listen("chat").await?;
    /// while let Some(message) = inbound.next().await.transpose()? {
    ///     if let Some(reply) = engine.send("chat", message.reply("...")).await? {
    ///         reply.edit("You said").await?;
    ///         reply.finish(format!("You said {}", message.text)).await?;
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn listen(&self, channel: &str) -> impl Future<Output = Result<Inbound>> {
        self.dispatcher.start_channel(channel)
    }

    /// Sends `message` on `channel`, and returns its handle if the channel can edit sent messages. An unknown
    /// `channel` returns `NotFound`.
    pub fn send(
        &self,
        channel: &str,
        message: Message,
    ) -> impl Future<Output = Result<Option<MessageHandle>>> {
        self.dispatcher.send_message(channel, message)
    }

    /// Lists the plugins' model providers, in load order.
    pub fn providers(&self) -> Vec<ServiceSpec> {
        self.dispatcher.list_providers()
    }

    /// Requests a completion from `provider`. The engine does not interpret `request`, whose shape the agent
    /// and the provider agree on. An unknown `provider` returns `NotFound`.
    ///
    /// The context's timeout covers the whole completion. Without one, each event has a timeout of
    /// [`Limits::call`](crate::Limits::call).
    ///
    /// ```no_run
    /// # use isoplug::services::CompletionEvent;
    /// # async fn print_completion(engine: isoplug::Engine) -> isoplug::Result<()> {
    /// let request = serde_json::json!({"messages": [{"role": "user", "content": "Hello"}]});
    /// let mut completion = engine.complete("local-model", request).await?;
    /// while let Some(event) = completion.next().await {
    ///     if let CompletionEvent::Text { text } = event? {
    ///         print!("{text}");
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn complete(&self, provider: &str, request: Value) -> impl Future<Output = Result<Completion>> {
        self.dispatcher.start_completion(provider, request)
    }
}

/// # Settings and views
///
/// `plugin` is a plugin's id. Each method returns `NotFound` if no plugin has that id.
impl Scope {
    /// Returns the views, methods and settings of the version of `plugin` that last became active.
    pub fn interface(&self, plugin: &str) -> Result<Arc<Interface>> {
        Ok(self.plugin_table().find_plugin(plugin)?.package()?.interface.clone())
    }

    /// Returns the values of the plain settings of `plugin`, the sources of its secrets, and which secrets are
    /// missing.
    pub async fn settings(&self, plugin: &str) -> Result<Current> {
        settings::read_settings(self.plugin_table(), plugin).await
    }

    /// Validates and saves a `change` to the settings of `plugin`, and notifies the plugin. If any part of
    /// `change` is invalid, it fails and saves nothing.
    pub async fn configure(&self, plugin: &str, change: Change) -> Result<()> {
        settings::apply_change(self.plugin_table(), plugin, change).await
    }

    /// Calls `method`, one of the [`rpc`](Interface::rpc) methods of `plugin`, with `params` for the view that
    /// has this `session`. It returns the result with secrets redacted, or `NotFound` for an undeclared method.
    ///
    /// The backend can send the session [events](crate::EventKind::Ui), during the call or later.
    pub fn call_rpc(
        &self,
        plugin: &str,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value>> {
        self.dispatcher.call_rpc(plugin, session, method, params)
    }
}

// For the layers above the engine.
impl Scope {
    pub(super) fn new(
        config: Arc<SupervisorConfig>,
        dispatch_config: Arc<DispatchConfig>,
        name: &str,
        workspace: PathBuf,
    ) -> Self {
        Self { dispatcher: Dispatcher::new(PluginTable::new(config, name, workspace), dispatch_config) }
    }

    pub(crate) fn plugin_table(&self) -> &Arc<PluginTable> {
        self.dispatcher.plugin_table()
    }

    pub(crate) fn config(&self) -> &Arc<SupervisorConfig> {
        self.dispatcher.config()
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn registry(&self) -> Arc<Registry> {
        self.dispatcher.registry()
    }

    /// Returns a receiver that is notified when the lists of tools, skills or commands may have changed.
    #[cfg(feature = "mcp")]
    pub(crate) fn subscribe_to_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.plugin_table().changes.subscribe()
    }

    /// Notifies the plugin `id` and the event subscribers that its settings at `level` have changed.
    pub(crate) fn notify_settings_changed(&self, id: &str, level: Level) {
        settings::notify_settings_changed(self.plugin_table(), id, level);
    }
}
