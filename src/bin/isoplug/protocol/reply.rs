//! The replies of the line protocol.

use isoplug::commands::CommandOutput;
use isoplug::tools::ToolOutput;
use isoplug::{Error, ErrorKind};
use serde::Serialize;
use serde_json::{Value, json};

/// The fields of a reply other than `id`, `status` and `error`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Body {
    Tool(ToolOutput),
    Command(CommandOutput),
    Other(Value),
}

impl From<ToolOutput> for Body {
    fn from(output: ToolOutput) -> Self {
        Self::Tool(output)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Reply {
    pub id: Option<Value>,
    status: &'static str,
    error: Option<Error>,
    #[serde(flatten)]
    body: Option<Body>,
}

impl Reply {
    pub fn new(id: Option<Value>, outcome: isoplug::Result<Body>) -> Self {
        let error = match outcome {
            Ok(body) => return Self { id, status: "ok", error: None, body: Some(body) },
            Err(error) => error,
        };
        let status = match error.kind() {
            _ if error.is_denial() => "denied",
            ErrorKind::Aborted => "aborted",
            _ => "error",
        };
        let body = error.data().map(|data| Body::Other(json!({"data": data})));
        Self { id, status, error: Some(error), body }
    }
}
