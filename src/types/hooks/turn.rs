//! The events of one turn of the agent's loop. Plugins observe them, and change nothing.

use serde::Serialize;
use serde_json::Value;

/// The token usage of one request to a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// The number of input tokens.
    pub input_tokens: u64,
    /// The number of output tokens.
    pub output_tokens: u64,
}

/// Declares the enum and the hooks' names together, so that they cannot differ.
macro_rules! turn_events {
    ($($(#[$doc:meta])* $name:literal => $variant:ident $({ $($fields:tt)* })?,)*) => {
        /// An event of a turn. Report it with [`Scope::observe`](crate::Scope::observe).
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "type", rename_all_fields = "camelCase")]
        #[non_exhaustive]
        pub enum TurnEvent {
            $($(#[$doc])* #[serde(rename = $name)] $variant $({ $($fields)* })?,)*
        }

        impl TurnEvent {
            pub(crate) const NAMES: &[&str] = &[$($name),*];

            /// Returns the name of the hook whose callbacks receive this event.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $name,)* }
            }
        }
    };
}

turn_events! {
    /// The agent has started a turn.
    "turn-start" => TurnStart,
    /// The agent is about to send a request to the model.
    "iteration-start" => IterationStart {
        /// The number of the request within the turn, starting at 1.
        iteration: u32,
    },
    /// The model generated a fragment of its response.
    "text" => Text {
        /// The text of the fragment.
        text: String,
    },
    /// The model generated a fragment of its reasoning.
    "reasoning" => Reasoning {
        /// The text of the fragment.
        text: String,
    },
    /// A tool is about to run.
    "tool-start" => ToolStart {
        /// The tool's listed name.
        tool: String,
        /// The call's arguments.
        input: Value,
    },
    /// A running tool reported progress.
    "tool-progress" => ToolProgress {
        /// The tool's listed name.
        tool: String,
        /// The progress message.
        text: String,
    },
    /// A tool call has finished.
    "tool-finish" => ToolFinish {
        /// The tool's listed name.
        tool: String,
        /// Whether the call failed or was denied.
        is_error: bool,
        /// The result's text, or the error's message.
        text: String,
    },
    /// A tool call is waiting for the user's approval.
    "approval-required" => ApprovalRequired {
        /// The tool's listed name.
        tool: String,
        /// The summary that the user is shown.
        summary: String,
    },
    /// The conversation was compacted to fit the model's context window.
    "compacted" => Compacted,
    /// The token usage of a request to the model is known.
    "usage" => Usage {
        /// The token counts.
        usage: Usage,
    },
    /// An error occurred during the turn.
    "error" => Error {
        /// The error's message.
        message: String,
    },
    /// The agent has finished the turn.
    "turn-finish" => TurnFinish,
}
