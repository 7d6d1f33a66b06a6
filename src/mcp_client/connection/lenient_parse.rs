//! Parses the responses that rmcp rejects. Skipping one would leave its call pending until the deadline.

use std::fmt;

use rmcp::model::{ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::protocol::json_rpc::Envelope;

/// The code of [`create_stream_error`], outside the range that servers use.
pub const STREAM_FAILED: ErrorCode = ErrorCode(i32::MIN);

/// The code of [`create_too_large_error`].
pub const TOO_LARGE: ErrorCode = ErrorCode(i32::MIN + 1);

/// Parses `text` as a response. A malformed response becomes an error response with the same id. Returns
/// `None` if `text` is not a response or has no id.
pub fn parse_response(text: &str) -> Option<ServerJsonRpcMessage> {
    // Requests are never batched, so a batch holds one response.
    let text = text.strip_prefix('[').unwrap_or(text);
    let (envelope, syntax) = Envelope::parse(text);
    // A log line may quote a message after a prefix, so require `{` at the start.
    let is_malformed_object = syntax.is_err() && text.starts_with('{');
    let trailing_json =
        is_malformed_object.then(|| find_trailing_members(text)).flatten().unwrap_or_default();
    let (trailing_envelope, _) = Envelope::parse(&trailing_json);
    let has = |name| envelope.has_member(name) || trailing_envelope.has_member(name);
    let has_outcome = has("result") || has("error");
    // A JSON log line may also have an `id`, but has members that a response does not.
    let is_response = if has("jsonrpc") {
        has_outcome || !has("method")
    } else {
        has_outcome && !has("method") && !envelope.has_unknown_member
    };
    let id = envelope.id().or(trailing_envelope.id()).filter(|_| is_response)?;
    let error_data = match (syntax, envelope.get_member_json("error"), envelope.get_member_json("result")) {
        (Err(error), ..) => create_parse_error(error),
        _ if !has("jsonrpc") => create_parse_error("the response lacks the member \"jsonrpc\""),
        (_, Some(error), _) => {
            let fields: Value = serde_json::from_str(error).unwrap_or_default();
            let message = fields.as_str().or(fields["message"].as_str()).unwrap_or(error);
            ErrorData::internal_error(message.to_owned(), None)
        }
        (_, None, Some(result)) => match serde_json::from_str(result) {
            Ok(result) => return Some(ServerJsonRpcMessage::response(result, id)),
            Err(error) => create_parse_error(error),
        },
        (_, None, None) => create_parse_error("the response has neither a result nor an error"),
    };
    Some(ServerJsonRpcMessage::error(error_data, Some(id)))
}

/// The last two members of a malformed object, or the last one, as JSON. Many servers put the `id` there.
fn find_trailing_members(text: &str) -> Option<String> {
    let suffixes = text.rmatch_indices(',').take(2).map(|(comma, _)| format!("{{{}", &text[comma + 1..]));
    suffixes.filter(|json| serde_json::from_str::<IgnoredAny>(json).is_ok()).last()
}

/// Makes `message`, which arrived in the HTTP response to `request_id`, complete that request. A response
/// with another id is replaced with an error. Returns `false` if `message` is not a response.
pub fn bind_to_request(message: &mut ServerJsonRpcMessage, request_id: &RequestId) -> bool {
    let id = match message {
        JsonRpcMessage::Response(response) => &response.id,
        JsonRpcMessage::Error(response) => response.id.get_or_insert_with(|| request_id.clone()),
        _ => return false,
    };
    // Compare as text, as rmcp treats the id `"1"` as equal to `1`.
    if id.to_string() != request_id.to_string() {
        let error = create_parse_error(format!("the response has the id {id} in place of {request_id}"));
        *message = ServerJsonRpcMessage::error(error, Some(request_id.clone()));
    }
    true
}

/// Creates the error response to `request_id` for an HTTP response that ended without a JSON-RPC response.
pub fn create_missing_response_error(request_id: RequestId) -> ServerJsonRpcMessage {
    let error = ErrorData::new(ErrorCode::PARSE_ERROR, "the server's HTTP response holds no answer", None);
    ServerJsonRpcMessage::error(error, Some(request_id))
}

/// Creates the error response to `request_id` for an event stream that failed with `error`.
pub fn create_stream_error(request_id: RequestId, error: impl fmt::Display) -> ServerJsonRpcMessage {
    let error = ErrorData::new(STREAM_FAILED, format!("the server's HTTP response broke off: {error}"), None);
    ServerJsonRpcMessage::error(error, Some(request_id))
}

/// Replaces a response to `request_id` that would take more than `max_parsed_size` bytes once parsed.
pub fn create_too_large_error(request_id: RequestId, max_parsed_size: usize) -> ServerJsonRpcMessage {
    let message = format!(
        "the server's answer has so many values that it would take more than {max_parsed_size} bytes of memory"
    );
    ServerJsonRpcMessage::error(ErrorData::new(TOO_LARGE, message, None), Some(request_id))
}

fn create_parse_error(error: impl fmt::Display) -> ErrorData {
    ErrorData::new(ErrorCode::PARSE_ERROR, format!("the server's answer cannot be read: {error}"), None)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_to_json(text: &str) -> Value {
        json!(parse_response(text))
    }

    #[test]
    fn a_batched_response_or_one_with_a_method_keeps_its_result() {
        for text in [
            r#"[{"jsonrpc":"2.0","id":7,"result":{}}]"#,
            r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","result":{}}"#,
            r#"{"jsonrpc":"2.0","id":7,"error":null,"result":{}}"#,
        ] {
            let response = parse_to_json(text);
            assert_eq!(response["id"], 7, "{text}");
            assert!(response["result"].is_object(), "{text}");
        }
    }

    #[test]
    fn a_nonstandard_error_keeps_its_message() {
        for error in [json!("denied"), json!({"message": "denied"})] {
            let text = json!({"jsonrpc": "2.0", "id": 7, "error": error}).to_string();
            assert_eq!(parse_to_json(&text)["error"]["message"], "denied", "{text}");
        }
    }

    #[test]
    fn a_malformed_response_fails_its_request() {
        for text in [
            r#"{"jsonrpc":"2.0","id":7}"#,
            r#"{"id":7,"result":{}}"#,
            r#"{"jsonrpc":"2.0","id":7,"result":{"value":NaN}}"#,
            r#"{"result":{"value":NaN},"jsonrpc":"2.0","id":7}"#,
        ] {
            let response = parse_to_json(text);
            assert_eq!(response["id"], 7, "{text}");
            assert_eq!(response["error"]["code"], ErrorCode::PARSE_ERROR.0, "{text}");
        }
    }

    #[test]
    fn log_lines_and_requests_are_not_responses() {
        for text in [
            "Server started",
            r#"sending {"result":{},"jsonrpc":"2.0","id":7}"#,
            r#"{"level":"info","id":7,"result":"ok"}"#,
            r#"{"jsonrpc":"2.0","id":7,"method":"ping"}"#,
            r#"{"jsonrpc":"2.0","result":{}}"#,
        ] {
            assert!(parse_response(text).is_none(), "{text}");
        }
    }

    #[test]
    fn any_text_after_the_id_still_completes_the_request() {
        let fragments = ["{", "}", "[", "]", ",", ":", "\"", "\\", "1", "null", "\"result\"", "é"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let suffix: String =
                (0..rng.usize(..12)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
            let text = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{suffix}"#);
            assert_eq!(parse_to_json(&text)["id"], 7, "{text}");
        }
    }

    #[test]
    fn a_response_with_another_id_fails_the_request() {
        let mut message = parse_response(r#"{"jsonrpc":"2.0","id":"7","result":{}}"#).unwrap();
        assert!(bind_to_request(&mut message, &RequestId::Number(7)));
        assert!(matches!(message, JsonRpcMessage::Response(_)));
        assert!(bind_to_request(&mut message, &RequestId::Number(8)));
        assert!(matches!(message, JsonRpcMessage::Error(_)));
        assert_eq!(json!(message)["id"], 8);
    }
}
