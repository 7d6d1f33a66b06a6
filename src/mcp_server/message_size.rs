//! The size limits of a client's message, which both transports check before rmcp parses it.

use crate::protocol::json_rpc::Envelope;
use crate::util::json::estimate_parsed_size;

/// Bytes in one message from a client. `Limits::arguments` also applies to the arguments in it.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

/// Bytes that an `initialize` request may take once parsed, as its session keeps it.
const MAX_INITIALIZE_PARSED_BYTES: usize = 256 << 10;

/// Checks a client's `message` without parsing it to a tree. The error names the limit that is exceeded.
pub fn check_message_size(message: &[u8], max_parsed_size: usize) -> Result<(), String> {
    if message.len() > MAX_REQUEST_BYTES {
        return Err(format!("the message is longer than the limit of {MAX_REQUEST_BYTES} bytes"));
    }
    let parsed_size = estimate_parsed_size(message);
    let is_initialize = || {
        let text = String::from_utf8_lossy(message);
        let method = Envelope::parse(&text).0.get_member_json("method").map(serde_json::from_str::<String>);
        method.is_some_and(|method| method.is_ok_and(|method| method == "initialize"))
    };
    let limit = if parsed_size > MAX_INITIALIZE_PARSED_BYTES && is_initialize() {
        MAX_INITIALIZE_PARSED_BYTES
    } else {
        max_parsed_size
    };
    if parsed_size > limit {
        return Err(format!(
            "parsing the message would take more than the limit of {limit} bytes of memory; send fewer values"
        ));
    }
    crate::util::json::check_integer_literals(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_request(method: &str, text_length: usize) -> Vec<u8> {
        let text = "x".repeat(text_length);
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"text":"{text}"}}}}"#).into()
    }

    #[test]
    fn only_initialize_has_the_lower_limit() {
        let text_length = MAX_INITIALIZE_PARSED_BYTES + 1;
        assert_eq!(check_message_size(&create_request("tools/call", text_length), usize::MAX), Ok(()));
        let message = check_message_size(&create_request("initialize", text_length), usize::MAX).unwrap_err();
        assert!(message.contains(&MAX_INITIALIZE_PARSED_BYTES.to_string()), "{message}");
    }

    #[test]
    fn the_error_names_the_parsed_size_limit() {
        let message = check_message_size(&create_request("tools/call", 2000), 1000).unwrap_err();
        assert!(message.contains("limit of 1000 bytes"), "{message}");
    }
}
