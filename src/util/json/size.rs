//! Estimates the memory of parsed JSON from its text, so that input can be refused before it is parsed.

use serde_json::Value;

/// A slot in an array or an object.
const ITEM_BYTES: usize = 80;
/// The smallest allocation of a non-empty array, and of a non-empty object.
const ARRAY_BYTES: usize = 300;
const OBJECT_BYTES: usize = 450;
/// A key and its hash.
const KEY_BYTES: usize = 50;

/// Estimates how many bytes `json` takes as a [`Value`], which can be a hundred times
/// its length. It allocates nothing, and `json` need not be valid.
pub fn estimate_parsed_size(json: &[u8]) -> usize {
    let (mut size, mut previous_token) = (json.len(), b' ');
    let mut remaining = json;
    while let Some((&byte, tail)) = remaining.split_first() {
        remaining = if byte == b'"' { skip_string(tail) } else { tail };
        if byte.is_ascii_whitespace() {
            continue;
        }
        size = size.saturating_add(match (previous_token, byte) {
            (b'[', b']') | (b'{', b'}') => 0,
            (b'[', _) => ARRAY_BYTES,
            (b'{', _) => OBJECT_BYTES,
            (b',', _) => ITEM_BYTES,
            (b':', _) => KEY_BYTES,
            _ => 0,
        });
        previous_token = byte;
    }
    size
}

/// Estimates how many bytes `value` takes.
pub fn estimate_value_size(value: &Value) -> usize {
    let content_bytes = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => ARRAY_BYTES + items.iter().map(estimate_value_size).sum::<usize>(),
        Value::Object(fields) => {
            let field_sizes =
                fields.iter().map(|(key, item)| KEY_BYTES + key.len() + estimate_value_size(item));
            OBJECT_BYTES + field_sizes.sum::<usize>()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    ITEM_BYTES + content_bytes
}

/// Returns what follows the closing quote. `text` starts after the opening one.
pub(super) fn skip_string(mut text: &[u8]) -> &[u8] {
    while let Some(index) = text.iter().position(|byte| matches!(byte, b'"' | b'\\')) {
        if text[index] == b'"' {
            return &text[index + 1..];
        }
        text = text.get(index + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn punctuation_counts_only_outside_strings() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String = (0..random.usize(..20))
                .filter_map(|_| random.choice(*b"[]{},:\"\\ a"))
                .map(char::from)
                .collect();
            let json = format!("{:#}", json!({&text: [&text, [], {}]}));
            let overhead = OBJECT_BYTES + KEY_BYTES + ARRAY_BYTES + 2 * ITEM_BYTES;
            assert_eq!(estimate_parsed_size(json.as_bytes()), json.len() + overhead, "{json}");
            assert!(estimate_parsed_size(text.as_bytes()) >= text.len());
        }
    }
}
