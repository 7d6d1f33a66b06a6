//! Hooks on tool calls. The engine's pipeline runs all of these but [`ShellEnv`].

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{deserialize_lenient_text, hook};
use crate::types::tools::{ApprovalRequest, Decision};
use crate::util::schema;

hook! {
    /// may change how a tool is described to the model.
    ToolDefinition("tool.definition"): ToolIdentity => Definition {
        const GATES: bool = false;

        fn check(definition: &Definition) -> Result<(), String> {
            if definition.description.trim().is_empty() {
                return Err("description: the text must not be blank".into());
            }
            schema::require_object(&definition.parameters).map_err(|message| format!("parameters: {message}"))
        }
    }
}

hook! {
    /// may change a call's arguments before they are checked, or deny the call.
    ToolValidateBefore("tool.validate.before"): ToolCall => Arguments {
        fn is_final(output: &Arguments) -> bool {
            output.deny.is_some()
        }
    }
}

hook! {
    /// has the same effect as [`ToolValidateBefore`] and runs after it, for tools that run a shell.
    ShellExecuteBefore("shell.execute.before"): ToolCall => Arguments {
        fn is_final(output: &Arguments) -> bool {
            output.deny.is_some()
        }
    }
}

hook! {
    /// may approve or deny a call before the user is prompted.
    PermissionAsk("permission.ask"): ApprovalRequest => Answer {
        fn is_final(answer: &Answer) -> bool {
            answer.decision == Decision::Deny
        }
    }
}

hook! {
    /// may deny a call just before it runs. The arguments can no longer change.
    ToolExecuteBefore("tool.execute.before"): ToolCall => Veto {
        fn is_final(output: &Veto) -> bool {
            output.deny.is_some()
        }
    }
}

hook! {
    /// may change the environment of a shell. The agent's shell tool runs it just before spawning.
    ShellEnv("shell.env"): ShellCommand => Environment {
        const MAY_DENY: bool = false;
        const CARRIES_CREDENTIALS: bool = true;

        fn check(output: &Environment) -> Result<(), String> {
            let is_invalid = |(name, value): &(&String, &String)| {
                // Windows has names that start with `=`.
                name.is_empty() || name.contains('\0') || name.rfind('=') > Some(0) || value.contains('\0')
            };
            match output.env.iter().find(is_invalid) {
                Some((name, _)) => Err(format!("env: {name:?} or its value is not valid in an environment")),
                None => Ok(()),
            }
        }
    }
}

hook! {
    /// may change a call's result.
    ToolExecuteAfter("tool.execute.after"): ToolCall => Outcome { const GATES: bool = false; }
}

hook! {
    /// has the same effect as [`ToolExecuteAfter`] and runs after it, for tools that run a shell.
    ShellExecuteAfter("shell.execute.after"): ToolCall => Outcome { const GATES: bool = false; }
}

/// The input of [`ToolDefinition`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolIdentity {
    /// The tool's listed name.
    pub tool: String,
    /// The id of the plugin that provides the tool, or `None` for the agent's own.
    pub plugin_id: Option<String>,
}

/// The definition of a tool that the model receives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The tool's description. It must not be blank.
    pub description: String,
    /// The JSON Schema of the tool's arguments. It must describe an object.
    pub parameters: Value,
}

/// The input of the hooks that run for a tool call.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    /// The tool's listed name.
    pub tool: String,
    /// The arguments that the tool ran with. This is set only for the after hooks.
    pub args: Option<Value>,
    /// The shell that the tool runs. This is set only for the shell hooks.
    pub shell_type: Option<Shell>,
    /// For [`ShellExecuteAfter`], the result's `exitCode`, or null.
    pub return_code: Option<Value>,
}

/// The kinds of shell that hooks know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the shells")]
pub enum Shell {
    Bash,
    Zsh,
    PowerShell,
}

/// A call's arguments, and whether it is denied.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arguments {
    /// The call's arguments.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub args: Value,
    /// Set to deny the call.
    #[serde(deserialize_with = "deserialize_denial")]
    pub deny: Option<Deny>,
}

/// Whether a call is denied.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Veto {
    /// Set to deny the call.
    #[serde(deserialize_with = "deserialize_denial")]
    pub deny: Option<Deny>,
}

/// A callback's denial of a call.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deny {
    /// The reason for the denial, which the model receives.
    #[serde(deserialize_with = "deserialize_lenient_text")]
    pub message: Option<String>,
    /// The structured data of the denial's error.
    pub metadata: Option<Value>,
}

/// Deserializes every truthy JavaScript value as a denial, so that `output.deny = true` denies the call.
fn deserialize_denial<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Deny>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::Null | Value::Bool(false) => None,
        falsy if falsy == "" || falsy == 0 => None,
        Value::String(message) => Some(Deny { message: Some(message), metadata: None }),
        other => Some(Deny::deserialize(other).unwrap_or_default()),
    })
}

/// The output of [`PermissionAsk`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The decision. If it stays at the default, [`Decision::Ask`], the user is prompted.
    pub decision: Decision,
}

/// The input of [`ShellEnv`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShellCommand {
    /// The shell's executable.
    pub shell: String,
    /// The command line that the shell will run.
    pub command: String,
    /// The kind of the shell.
    pub shell_type: Option<Shell>,
}

/// The output of [`ShellEnv`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// The child's whole environment. A plugin without the `intercept` grant sees only the
    /// variables that it is granted, and its edit makes the hook fail with a denial.
    pub env: BTreeMap<String, String>,
}

/// The result of a tool call, as the after hooks receive it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcome {
    /// Whether the call succeeded.
    pub status: Status,
    /// The result's text, or the error's message.
    pub result: String,
    /// The structured result.
    pub result_object: Option<Value>,
}

/// Whether a tool call succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The call succeeded.
    #[default]
    Success,
    /// The call failed.
    Error,
}
