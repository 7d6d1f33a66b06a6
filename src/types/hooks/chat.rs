//! Hooks on requests to the model. The agent runs these.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Nothing, hook};

hook! {
    /// adds HTTP headers. Run it before each request to the model.
    ChatHeaders("chat.headers"): ChatRequest => Headers {
        const MAY_DENY: bool = false;
        const CARRIES_CREDENTIALS: bool = true;

        fn check(output: &Headers) -> Result<(), String> {
            let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            let is_value_byte = |byte: u8| byte == b'\t' || !byte.is_ascii_control();
            let is_invalid = |(name, value): &(&String, &String)| {
                name.is_empty() || !name.bytes().all(is_name_byte) || !value.bytes().all(is_value_byte)
            };
            match output.headers.iter().find(is_invalid) {
                Some((name, _)) => Err(format!("headers: {name:?} or its value is not valid in HTTP")),
                None => Ok(()),
            }
        }
    }
}

hook! {
    /// changes the request's parameters. Run it after [`ChatHeaders`].
    ChatParams("chat.params"): ChatRequest => Params { const MAY_DENY: bool = false; }
}

hook! {
    /// shows plugins the visible text of a task that has gone idle.
    TaskReview("task.review"): Conversation => Nothing { const GATES: bool = false; }
}

/// A request that the agent is about to send to the model.
#[derive(Clone, Debug, Default)]
pub struct ChatRequest {
    /// The model that receives the request.
    pub model: Option<Model>,
}

impl ChatRequest {
    /// Creates a request to the model that its provider identifies by `name`.
    pub fn to_model(name: impl Into<String>) -> Self {
        Self { model: Some(Model { model_name: Some(name.into()), ..Model::default() }) }
    }
}

impl Serialize for ChatRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("ChatRequest", 2)?;
        if let Some(model) = &self.model {
            // Plugins for older hosts read the alias at the top level.
            if let Some(alias) = &model.model_alias {
                fields.serialize_field("modelAlias", alias)?;
            }
            fields.serialize_field("model", model)?;
        }
        fields.end()
    }
}

/// The description of a model. Every field is optional.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    /// The alias that the user has given the model.
    pub model_alias: Option<String>,
    /// The provider's name for the model.
    pub model_name: Option<String>,
    /// The type of the model: `chat` or `embedding`.
    pub model_type: Option<String>,
    /// The provider that serves the model.
    pub provider: Option<Provider>,
}

/// The service behind a [`Model`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    /// The base URL of the provider's API.
    pub base_url: Option<String>,
    /// The type of the API: `openai` or `anthropic`.
    pub provider_type: Option<String>,
    /// The name that the user has given the provider.
    pub provider_name: Option<String>,
}

/// The output of [`ChatHeaders`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers {
    /// The header values by name. After a callback's edit, both are valid in HTTP.
    pub headers: BTreeMap<String, String>,
}

/// The output of [`ChatParams`].
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    /// The reasoning effort to request.
    pub reasoning_effort: Option<ReasoningEffort>,
    /// The maximum number of tokens that the model may generate.
    #[serde(deserialize_with = "deserialize_non_null")]
    pub max_completion_tokens: Option<NonZeroU64>,
}

/// Rejects null: `NaN` is serialized as null, and must not remove the limit.
fn deserialize_non_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroU64>, D::Error> {
    NonZeroU64::deserialize(deserializer).map(Some)
}

/// The amount of reasoning to request from the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names are the levels")]
pub enum ReasoningEffort {
    /// The provider's default applies.
    #[serde(rename = "")]
    Unset,
    None,
    Low,
    Medium,
    High,
    Max,
}

/// The input of [`TaskReview`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct Conversation {
    /// The conversation's messages, oldest first.
    pub messages: Vec<Message>,
}

/// The visible text of one message.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
pub enum Message {
    /// A message from the user.
    User(String),
    /// A message from the model.
    Assistant(String),
}
