//! The agent's own tools, which go through the same pipeline as those of plugins.

use serde_json::Value;

use super::Scope;
use crate::dispatch::tools::{CompiledAgentTool, PermissionsCallback, ToolHandler};
use crate::types::hooks::Shell;
use crate::types::tools::{PermissionRequest, Risk, ToolOutput, ToolSpec};
use crate::util::error::{Result, error};
use crate::util::schema::{self, Schema};

/// A tool that is written in Rust. Plugins' hooks see its calls, and may change or deny them.
#[must_use]
pub struct AgentTool {
    spec: ToolSpec,
    handler: ToolHandler,
    permissions: Option<PermissionsCallback>,
    shell: Option<Shell>,
}

impl AgentTool {
    /// Creates a tool whose arguments are validated against the JSON Schema `input_schema`, which must
    /// describe an object.
    ///
    /// `handler` runs in the caller's task, and its future is dropped at the deadline or on cancellation.
    /// It receives the arguments, and a scope that carries the [call's context](Scope::context).
    pub fn new<F>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        handler: impl Fn(Value, Scope) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ToolOutput>> + Send + 'static,
    {
        Self {
            spec: ToolSpec {
                name: name.into(),
                plugin: None,
                description: description.into(),
                input_schema,
                risk: None,
                is_assessed_per_call: false,
            },
            handler: Box::new(move |arguments, dispatcher| {
                Box::pin(handler(arguments, Scope { dispatcher }))
            }),
            permissions: None,
            shell: None,
        }
    }

    /// Sets the function that lists the resources that a call with the given arguments will access. A call
    /// with a non-empty list needs approval. By default, the list is empty.
    pub fn permissions(
        self,
        declare: impl Fn(&Value) -> Vec<PermissionRequest> + Send + Sync + 'static,
    ) -> Self {
        Self {
            permissions: Some(Box::new(declare)),
            spec: ToolSpec { is_assessed_per_call: true, ..self.spec },
            ..self
        }
    }

    /// Sets the `risk` of a call, which by default is undeclared. The [mode](crate::tools::ApprovalMode)
    /// decides whether that risk needs approval.
    pub fn risk(mut self, risk: Risk) -> Self {
        self.spec.risk = Some(risk);
        self
    }

    /// Declares that the tool runs `shell`, so that the `shell.execute` hooks also see its calls.
    /// They read the exit code from `exitCode` in the result's data.
    pub fn shell(self, shell: Shell) -> Self {
        Self { shell: Some(shell), ..self }
    }

    pub(super) fn compile_schema(self) -> Result<CompiledAgentTool> {
        let Self { spec, handler, permissions, shell } = self;
        let schema = schema::require_object(&spec.input_schema)
            .and_then(|()| Schema::compile(&spec.input_schema))
            .map_err(|message| error!(InvalidInput, "the schema of tool \"{}\": {message}", spec.name))?;
        Ok(CompiledAgentTool { spec, schema, handler, permissions, shell })
    }
}
