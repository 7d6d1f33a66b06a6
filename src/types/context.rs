//! The ids, the timeout and the cancellation token of a call.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::tools::{ApprovalRequest, PluginTools, Progress, Prompt};

/// The ids, the timeout and the cancellation token of a call. Apply it with
/// [`Scope::with`](crate::Scope::with). It is passed to the plugin and to the agent's own callbacks.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CallContext {
    /// The id of the conversation or task that the call is part of.
    pub task_id: Option<String>,
    /// The model's id for a tool call. If it is `None`, the engine generates one for hooks.
    pub call_id: Option<String>,
    /// The id of the calling agent, for tools that are restricted to some agents.
    pub agent_id: Option<String>,
    /// Which of the plugins' tools are listed and may be called. The default is all. The agent's own tools
    /// are always available.
    pub plugin_tools: PluginTools,
    /// The names of the skills that the conversation has [loaded](crate::Scope::load_skill). Their private
    /// tools are listed and called like any others, unless another tool has the same name.
    pub skills: Vec<String>,
    /// The timeout of the whole call, including hooks and excluding the approval prompt. It replaces
    /// [`Limits::call`](crate::Limits::call) for tools and commands.
    pub timeout: Option<Duration>,
    /// A token that cancels the call, which then fails with [`Aborted`](crate::ErrorKind::Aborted).
    pub cancellation: Option<CancellationToken>,
    pub(crate) on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    pub(crate) prompt: Option<Prompt>,
}

impl CallContext {
    /// Creates a context with no ids, no timeout and no cancellation token.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`CallContext::task_id`].
    #[must_use]
    pub fn task(self, id: impl Into<String>) -> Self {
        Self { task_id: Some(id.into()), ..self }
    }

    /// Sets [`CallContext::call_id`].
    #[must_use]
    pub fn call(self, id: impl Into<String>) -> Self {
        Self { call_id: Some(id.into()), ..self }
    }

    /// Sets [`CallContext::agent_id`].
    #[must_use]
    pub fn agent(self, id: impl Into<String>) -> Self {
        Self { agent_id: Some(id.into()), ..self }
    }

    /// Sets [`CallContext::plugin_tools`].
    #[must_use]
    pub fn plugin_tools(self, plugin_tools: PluginTools) -> Self {
        Self { plugin_tools, ..self }
    }

    /// Sets [`CallContext::timeout`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets [`CallContext::cancellation`].
    #[must_use]
    pub fn cancellation(self, token: CancellationToken) -> Self {
        Self { cancellation: Some(token), ..self }
    }

    /// Sets the callback that receives a tool's progress. `receive` runs in the caller's task, before the
    /// call returns.
    #[must_use]
    pub fn on_progress(self, receive: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(receive)), ..self }
    }

    /// Sets the approval prompt for calls in this context. It overrides the engine's
    /// [prompt](crate::Builder::approval_prompt).
    #[must_use]
    pub fn approval_prompt<F>(self, prompt: impl Fn(ApprovalRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self { prompt: Some(Arc::new(move |request| Box::pin(prompt(request)))), ..self }
    }
}

impl fmt::Debug for CallContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("CallContext"))
            .field("task_id", &self.task_id)
            .field("call_id", &self.call_id)
            .field("agent_id", &self.agent_id)
            .field("plugin_tools", &self.plugin_tools)
            .field("skills", &self.skills)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// A [`CallContext`], with the fields that plugins receive already serialized in `json`.
pub struct Context {
    pub call_context: CallContext,
    pub plugin_context: PluginCallContext,
    pub json: Arc<str>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PluginCallContext {
    task_id: Option<String>,
    call_id: Option<String>,
    agent_id: Option<String>,
    workspace: String,
    /// The JSON Schema with which a hook has replaced the tool's own.
    pub parameters: Option<String>,
    /// JSON Schemas from hooks that the arguments must match in addition to the tool's own.
    pub extra_parameters: Option<Vec<String>>,
}

/// The input of a hook, as its callbacks see it.
#[derive(Serialize)]
pub struct HookInput<'a, T> {
    #[serde(flatten)]
    pub context: &'a PluginCallContext,
    #[serde(flatten)]
    pub input: &'a T,
}

impl Context {
    pub fn new(call_context: CallContext, workspace: &Path) -> Self {
        let plugin_context = PluginCallContext {
            task_id: call_context.task_id.clone(),
            call_id: call_context.call_id.clone(),
            agent_id: call_context.agent_id.clone(),
            workspace: workspace.to_string_lossy().into_owned(),
            parameters: None,
            extra_parameters: None,
        };
        Self { call_context, json: plugin_context.to_json(), plugin_context }
    }
}

impl PluginCallContext {
    pub fn to_json(&self) -> Arc<str> {
        serde_json::to_string(self).expect("strings always serialize").into()
    }
}
