//! The data of chat channels and model providers.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An inbound or outbound message of a channel.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Message {
    /// The message's text.
    pub text: String,
    /// The id of the chat, room or thread that the message belongs to.
    pub conversation_id: Option<String>,
    /// The id of the sender.
    pub sender_id: Option<String>,
    /// Additional fields that are specific to the platform.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Message {
    /// Creates a message with only `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Creates a message with `text` and the same `conversation_id`.
    #[must_use]
    pub fn reply(&self, text: impl Into<String>) -> Self {
        Self { conversation_id: self.conversation_id.clone(), ..Self::new(text) }
    }
}

/// A channel or a provider, as it is listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ServiceSpec {
    /// The name of the channel or the provider.
    pub name: String,
    /// The id of the plugin that registered the service.
    pub plugin: String,
}
