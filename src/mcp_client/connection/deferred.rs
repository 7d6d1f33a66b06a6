//! Carries a result of many values through rmcp as text. rmcp would parse it several times, on the
//! I/O thread that all plugins share, and before the result's limit is checked.

use rmcp::model::{CustomResult, RequestId, ServerJsonRpcMessage, ServerResult};
use serde_json::Value;

use crate::util::json::escaping::unescape_json;

/// Distinguishes such a text from a result that is a string.
const PREFIX: &str = "\0deferred:";

pub fn wrap_result(json: &str, request_id: RequestId) -> ServerJsonRpcMessage {
    let result = ServerResult::CustomResult(CustomResult([PREFIX, json].concat().into()));
    ServerJsonRpcMessage::response(result, request_id)
}

/// The compact JSON of `result`, whether or not [`wrap_result`] created it.
pub fn serialize_result(result: &ServerResult) -> serde_json::Result<String> {
    if let ServerResult::CustomResult(CustomResult(Value::String(text))) = result
        && let Some(json) = text.strip_prefix(PREFIX)
    {
        return serde_json::to_string(&serde_transcode::Transcoder::new(
            &mut serde_json::Deserializer::from_str(json),
        ))
        .map(unescape_json);
    }
    serde_json::to_string(result).map(unescape_json)
}
