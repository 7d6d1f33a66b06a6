//! The description, the risk and the result of a tool.

pub mod approval;
mod data;
pub mod rendering;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use approval::{ApprovalConfig, Prompt};
pub use approval::{ApprovalMode, ApprovalRequest, Decision, PermissionRequest};
pub use data::Data;

/// The description of a tool, in the form that a model needs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolSpec {
    /// The name to pass to [`Scope::call_tool`](crate::Scope::call_tool).
    pub name: String,
    /// The id of the plugin that provides the tool, or `None` for the agent's own.
    pub plugin: Option<String>,
    /// The tool's description.
    pub description: String,
    /// The JSON Schema of the tool's arguments, which always describes an object.
    pub input_schema: Value,
    /// The risk of a call, if the tool declares one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
    /// Whether one call may have another risk than `risk`, or declare permissions.
    #[serde(skip)]
    pub(crate) is_assessed_per_call: bool,
}

/// The risk level of a tool, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    /// The tool has no side effects.
    Read,
    /// The tool modifies data.
    Write,
    /// The tool runs code or programs.
    Execute,
    /// The tool may make irreversible changes.
    Destructive,
}

impl Risk {
    /// A tool that declares no risk is assumed to modify data.
    pub(crate) fn from_declared(declared: Option<Self>) -> Self {
        declared.unwrap_or(Self::Write)
    }
}

/// The result of a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The text that the model receives.
    pub text: String,
    /// The structured result, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Data>,
    /// The parts that are not text, such as images. Hooks do not see them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

/// A part of a tool's result that is not text.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Attachment {
    /// An image, a sound or another file, with its bytes.
    File {
        /// The media type, such as `image/png`.
        mime_type: String,
        /// The file's bytes in Base64.
        base64: String,
        /// The URI of the file's source.
        uri: Option<String>,
    },
    /// A link to an external resource.
    Link {
        /// The URI of the resource.
        uri: String,
        /// The display name of the resource.
        name: Option<String>,
        /// The media type of the resource.
        mime_type: Option<String>,
    },
    /// A part of any other kind.
    Other {
        /// The part's JSON, as the tool returned it.
        value: Value,
    },
}

impl ToolOutput {
    /// Creates a result with only `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Sets the structured result to `data`.
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// Returns the text or, if the text is empty, the data as JSON. Use it for a model that accepts only
    /// text.
    pub fn into_text(self) -> String {
        self.data.filter(|_| self.text.is_empty()).map_or(self.text, |data| data.to_string())
    }

    /// Appends `attachment` to the result.
    #[must_use]
    pub fn with_attachment(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }
}

/// The plugins' tools that a mode of the agent offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginTools {
    /// All tools of plugins are offered.
    #[default]
    All,
    /// No tool of a plugin is offered, as in a planning mode.
    None,
    /// Only the plugins' tools with these listed names are offered.
    Only(Vec<String>),
}

impl PluginTools {
    pub(crate) fn is_offered(&self, tool: &ToolSpec) -> bool {
        match self {
            Self::All => true,
            Self::None => tool.plugin.is_none(),
            Self::Only(names) => tool.plugin.is_none() || names.contains(&tool.name),
        }
    }
}

/// An update from a running tool: a change to its partial result, or its completion status.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Progress {
    /// Text to append to the partial result.
    Append(String),
    /// Text that replaces the partial result's text.
    Replace(String),
    /// A value that replaces the structured result.
    Data(Value),
    /// The tool's completion status.
    Step {
        /// The amount of completed work, in a unit that the tool chooses.
        done: f64,
        /// The total amount of work, in the same unit, if it is known.
        total: Option<f64>,
        /// A description of the current step.
        message: Option<String>,
    },
}

impl Progress {
    /// How many updates a receiver may fall behind before further ones are dropped.
    pub(crate) const MAX_BACKLOG_COUNT: usize = 1024;
}
