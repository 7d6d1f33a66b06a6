//! The input and the output of [`Scope::render_tool`](crate::Scope::render_tool).

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A tool call that the agent is about to display.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolView {
    /// The status of the call. The default is [`CallStatus::Pending`].
    pub status: CallStatus,
    /// The call's arguments. The default is an empty object.
    pub args: Value,
    /// The text of the result so far.
    pub result: Option<String>,
    /// The structured result so far.
    pub result_object: Option<Value>,
    /// The available terminal width in columns. The default is 80.
    pub width: u16,
}

impl Default for ToolView {
    fn default() -> Self {
        Self {
            status: CallStatus::Pending,
            args: serde_json::json!({}),
            result: None,
            result_object: None,
            width: 80,
        }
    }
}

/// The status of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the stages")]
pub enum CallStatus {
    Pending,
    Running,
    Success,
    Error,
}

/// The output of a tool's renderers. For each field that is `None`, use the agent's default display.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rendering {
    /// The content for a graphical interface. It is plain text, so escape it before inserting it into markup.
    pub gui: Option<Block>,
    /// The lines for a terminal, with control characters replaced.
    pub cli: Option<Vec<String>>,
    /// The labels for both kinds of interface.
    pub presentation: Option<Presentation>,
}

/// An element of a graphical interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Block {
    /// A paragraph of plain text.
    Text {
        /// The text to display.
        text: String,
    },
    /// Source code.
    Code {
        /// The code to display.
        code: String,
        /// The programming language of the code.
        #[serde(skip_serializing_if = "Option::is_none")]
        language: Option<String>,
    },
    /// A table of two columns.
    KeyValue {
        /// The table's rows.
        items: Vec<Item>,
    },
}

/// A row of a [`Block::KeyValue`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// The label of the value.
    pub label: String,
    /// The value, which is usually a string.
    pub value: Value,
}

/// Labels for a tool call. Each is a string, or `{"key", "params"}` for the agent to translate.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Presentation {
    /// The tool's display name.
    pub display_name: Value,
    /// A short summary of the call.
    pub summary: Option<Value>,
    /// A description of the current activity.
    pub activity: Option<Value>,
    /// The resource that the call concerns, as `{"type": "preview" | "changes" | "url", "value"}`.
    pub resource: Option<Value>,
    /// The mode of the detail view: `resource` or `custom`.
    pub detail_mode: Option<String>,
    /// The format of the result's text: `plain` or `markdown`.
    pub result_format: Option<String>,
}
