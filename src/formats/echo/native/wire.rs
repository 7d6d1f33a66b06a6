//! The wire format of `echo-jsonrpc-1`: one JSON-RPC 2.0 object on each line.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::util::text::truncate_with_ellipsis;

pub const PROTOCOL: &str = "echo-jsonrpc-1";

/// The limit applies in both directions.
pub const MAX_LINE_BYTES: usize = 8 << 20;

const MAX_ERROR_BYTES: usize = 16 << 10;

/// A parsed line from the backend.
pub enum Incoming<'a> {
    /// The result of the request with this id, or its error message.
    Response(u64, Result<&'a str, String>),
    UiEvent(&'a str),
    /// A blank line, or a notification that this host does not know.
    Ignored,
}

#[derive(Deserialize)]
struct Message<'a> {
    jsonrpc: Option<String>,
    #[serde(default, borrow, deserialize_with = "deserialize_including_null")]
    id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "deserialize_including_null")]
    result: Option<&'a RawValue>,
    error: Option<ErrorObject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorObject {
    code: i64,
    message: String,
}

/// The error describes how `line` violates the protocol.
pub fn parse_line(line: &str) -> Result<Incoming<'_>, String> {
    let line = line.trim_start_matches('\u{feff}').trim();
    // The quoted line comes last, because the redactor detects a truncated secret only at the end of a message.
    let format_violation =
        |rule: &str| format!("{rule}; the backend wrote: {}", truncate_with_ellipsis(line, 200));
    if line.is_empty() {
        return Ok(Incoming::Ignored);
    }
    // Serde would also deserialize the struct from an array.
    let message = line.starts_with('{').then(|| serde_json::from_str(line));
    let Message { jsonrpc, id, method, params, result, error } = match message {
        Some(Ok(message)) => message,
        Some(Err(error)) if error.is_data() => {
            return Err(format_violation("jsonrpc and method must be strings, and an error {code, message}"));
        }
        _ => {
            return Err(format_violation(
                "each line on stdout must be one JSON-RPC object, so log to stderr",
            ));
        }
    };
    if jsonrpc.as_deref() != Some("2.0") {
        return Err(format_violation("each message must have \"jsonrpc\": \"2.0\""));
    }
    let Some(id) = id else {
        let is_event = matches!(method.as_deref(), Some("echo.uiEvent" | "echo.ui.event"));
        return Ok(params
            .filter(|_| is_event)
            .map_or(Incoming::Ignored, |json| Incoming::UiEvent(json.get())));
    };
    let digits = Some(id.get().trim_matches('"')).filter(|text| !text.starts_with('+'));
    let id = digits
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| format_violation("an id must be that of a request"))?;
    let outcome = match (error, result) {
        (Some(ErrorObject { code, message }), _) => {
            Err(format!("backend error {code}: {}", truncate_with_ellipsis(&message, MAX_ERROR_BYTES)))
        }
        (None, Some(result)) => Ok(result.get()),
        (None, None) => Err("the backend's response has neither a result nor an error".to_owned()),
    };
    Ok(Incoming::Response(id, outcome))
}

/// Encodes a request or, with no `id`, a notification. `params` is JSON on one line.
pub fn encode_line(id: Option<u64>, method: &str, params: &str) -> String {
    let id = id.map(|id| format!("\"id\":{id},")).unwrap_or_default();
    format!("{{\"jsonrpc\":\"2.0\",{id}\"method\":{},\"params\":{params}}}\n", Value::from(method))
}

fn deserialize_including_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn response_may_have_a_string_id_and_a_null_result() {
        let parsed = parse_line("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"7\",\"result\":null}\r");
        assert!(matches!(parsed, Ok(Incoming::Response(7, Ok("null")))));
    }

    #[test]
    fn only_known_notifications_are_forwarded() {
        let [known, unknown] = ["echo.uiEvent", "other"].map(|method| encode_line(None, method, "{}"));
        assert!(matches!(parse_line(&known), Ok(Incoming::UiEvent("{}"))));
        assert!(matches!(parse_line(&unknown), Ok(Incoming::Ignored)));
    }

    #[test]
    fn protocol_violations_are_errors() {
        let lines = [
            "ready",
            r#"["2.0"]"#,
            r#"{"id":1}"#,
            r#"{"jsonrpc":"2.0","id":null}"#,
            r#"{"jsonrpc":"2.0","id":"+1"}"#,
        ];
        for line in lines {
            assert!(parse_line(line).is_err_and(|error| error.ends_with(line)), "{line}");
        }
    }
}
