//! Passes keys that serde_json reserves through a library that does its own parsing, by prefixing
//! them with a NUL character.

use std::borrow::Cow;

use serde_json::{Map, Value};

/// How an object with such a first key starts in compact JSON. Inside a string, the quote is escaped.
const RESERVED_OBJECT: &str = r#"{"$serde_json::private::"#;
const ESCAPED_OBJECT: &str = r#"{"\u0000$serde_json::private::"#;
const ESCAPED_KEY: &str = "\0$serde_json::private::";

/// Returns `json` unchanged if it is invalid or has no reserved key.
pub fn escape_reserved_keys(json: &str) -> Cow<'_, str> {
    // A key may also spell its printable ASCII characters as escapes.
    let is_ascii_escape = |rest: &str| rest.starts_with(['2', '3', '5', '6', '7']);
    if !json.contains("$serde_json::") && !json.split(r"\u00").skip(1).any(is_ascii_escape) {
        return json.into();
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let compact = serde_json::to_string(&serde_transcode::Transcoder::new(&mut deserializer));
    match compact {
        Ok(compact) if compact.contains(RESERVED_OBJECT) && deserializer.end().is_ok() => {
            compact.replace(RESERVED_OBJECT, ESCAPED_OBJECT).into()
        }
        _ => json.into(),
    }
}

/// Reverses [`escape_reserved_keys`] in compact `json`.
pub fn unescape_json(json: String) -> String {
    if json.contains(ESCAPED_OBJECT) { json.replace(ESCAPED_OBJECT, RESERVED_OBJECT) } else { json }
}

/// Reverses [`escape_reserved_keys`] in parsed `fields`.
pub fn unescape_fields(fields: &mut Map<String, Value>) {
    fn unescape_value(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(unescape_value),
            Value::Object(fields) => unescape_fields(fields),
            _ => {}
        }
    }
    if let Some(key) = fields.keys().next().filter(|key| key.starts_with(ESCAPED_KEY)).cloned()
        && let Some(value) = fields.shift_remove(&key)
    {
        fields.shift_insert(0, key[1..].to_owned(), value);
    }
    fields.values_mut().for_each(unescape_value);
}
