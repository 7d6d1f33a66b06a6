//! Parses the JSON of requests, arguments and scenario files.

use serde_json::Value;

/// Parses `bytes` as UTF-8 JSON, which may start with a byte-order mark.
pub fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    let text = str::from_utf8(bytes).map_err(<serde_json::Error as serde::de::Error>::custom)?;
    isoplug::parse_json_text(text.strip_prefix('\u{feff}').unwrap_or(text))
}
