//! Encodes the values that go to a plugin.

use std::sync::Arc;

use serde_json::Value;

use super::messages::Input;
use crate::util::error::Result;
use crate::util::json::values::{check_integers, check_size};

/// From this length in bytes, copying a string is faster than escaping and parsing it.
const MIN_LONG_FIELD_BYTES: usize = 512;

/// Like [`to_input`], but also rejects integers that JavaScript cannot represent exactly.
pub fn to_arguments(value: Value, limit: usize) -> Result<Arc<Input>> {
    check_size(&value, limit)?;
    check_integers(&value)?;
    Ok(encode_input(value))
}

/// Encodes `value`. Fails if it is larger than `limit` bytes.
pub fn to_input(value: Value, limit: usize) -> Result<Arc<Input>> {
    check_size(&value, limit)?;
    Ok(encode_input(value))
}

fn encode_input(mut value: Value) -> Arc<Input> {
    let mut long_fields = Vec::new();
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        if let Value::String(text) = field
            && text.len() >= MIN_LONG_FIELD_BYTES
        {
            long_fields.push((key.clone(), std::mem::take(text)));
        }
    }
    let json = serde_json::to_string(&value).expect("a `Value` always serializes");
    Arc::new(Input { json, long_fields })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_long_top_level_strings_are_separated() {
        let long = "x".repeat(MIN_LONG_FIELD_BYTES);
        let input = encode_input(json!({"long": long, "nested": [long], "short": long[1..]}));
        assert_eq!(input.long_fields, [("long".to_owned(), long.clone())]);
        let remainder: Value = serde_json::from_str(&input.json).unwrap();
        assert_eq!(remainder, json!({"long": "", "nested": [long], "short": long[1..]}));
    }
}
