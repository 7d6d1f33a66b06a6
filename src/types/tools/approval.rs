//! The types with which a call is approved or denied.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Risk;
use crate::types::context::CallContext;

/// A resource that a tool declares that a call will access. It only informs the approver: the plugin's grants
/// are what restrict the plugin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionRequest {
    /// The type of the resource: `file`, `network`, `skill`, `plugin` or `*`.
    pub resource_type: String,
    /// The kind of access: `read`, `write`, `execute`, `access` or `*`.
    pub action: String,
    /// The path, address or name of the resource.
    pub resource_path: String,
}

/// The lowest [`Risk`] at which a call needs approval. A call that declares permissions always needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum ApprovalMode {
    /// Ask about every call that changes anything.
    Cautious,
    /// Ask about calls that execute or destroy.
    #[default]
    Standard,
    /// Ask about destructive calls.
    Permissive,
    /// Never ask because of a call's risk.
    Unattended,
}

impl ApprovalMode {
    /// Returns whether a call with this `risk` needs approval. `None` counts as [`Risk::Write`].
    pub fn asks_about(self, risk: Option<Risk>) -> bool {
        let threshold = match self {
            Self::Cautious => Risk::Write,
            Self::Standard => Risk::Execute,
            Self::Permissive => Risk::Destructive,
            Self::Unattended => return false,
        };
        Risk::from_declared(risk) >= threshold
    }
}

/// A tool's assessment of one call, before the call runs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Assessment {
    pub requests: Vec<PermissionRequest>,
    /// Overrides the tool's declared risk.
    pub risk: Option<Risk>,
    pub summary: Option<String>,
}

/// A call that waits for approval. Its arguments cannot change any more.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The tool's listed name.
    pub tool: String,
    /// The resources that the call declares that it will access.
    pub requests: Vec<PermissionRequest>,
    /// The risk of this call, if the tool declares one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    /// A one-line summary for the user: the tool's own summary, or else its name and its arguments.
    #[serde(skip)]
    pub summary: String,
    /// The id of the plugin that provides the tool, or `None` for the agent's own.
    #[serde(skip)]
    pub plugin: Option<String>,
    /// The call's arguments.
    #[serde(skip)]
    pub arguments: Value,
    /// The name of the call's scope.
    #[serde(skip)]
    pub scope: String,
    /// The call's context.
    #[serde(skip)]
    pub context: CallContext,
}

impl ApprovalRequest {
    /// Creates a request for `tool`, with which the agent can run
    /// [`PermissionAsk`](crate::hooks::PermissionAsk) outside the tool pipeline.
    pub fn new(tool: impl Into<String>, requests: Vec<PermissionRequest>) -> Self {
        Self { tool: tool.into(), requests, ..Self::default() }
    }
}

/// Formats the request for the user. Line breaks and control characters from a plugin or a model are
/// replaced, so they cannot forge a line or control a terminal.
impl fmt::Display for ApprovalRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} needs approval", to_single_line(&self.tool))?;
        if let Some(risk) = self.risk {
            write!(f, " (risk: {})", format!("{risk:?}").to_lowercase())?;
        }
        write!(f, "\n> {}", to_single_line(&self.summary))?;
        self.requests.iter().try_for_each(|PermissionRequest { action, resource_type, resource_path }| {
            write!(f, "\n- {}", to_single_line(&format!("{action} {resource_type} {resource_path}")))
        })
    }
}

/// The decision on a call that needs approval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Defers to the next step: the `permission.ask` hook, then the user.
    #[default]
    Ask,
    /// Allows the call.
    Allow,
    /// Denies the call.
    Deny,
}

type Rules = Box<dyn Fn(&ApprovalRequest) -> Decision + Send + Sync>;
pub type Prompt = Arc<dyn Fn(ApprovalRequest) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Default)]
pub struct ApprovalConfig {
    pub mode: ApprovalMode,
    pub rules: Option<Rules>,
    pub prompt: Option<Prompt>,
}

/// Truncates `text`, and replaces its line breaks, tabs and terminal control characters.
pub fn to_single_line(text: &str) -> String {
    const MAX_LINE_LENGTH: usize = 1000;
    let truncated = format!("{text:.MAX_LINE_LENGTH$}");
    let ellipsis = if truncated.len() < text.len() { "..." } else { "" };
    crate::util::text::printable(&truncated).replace(['\n', '\t'], " ") + ellipsis
}
