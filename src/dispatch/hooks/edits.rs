//! Separates a callback's edits from the side effects of passing its output through a plugin, which
//! rounds large integers and redacts that plugin's secrets.

use serde_json::Value;

use crate::util::json::is_same_in_javascript;

/// Whether `json` may hold an integer that a double cannot. Such an integer has at least 16 digits.
pub fn may_hold_large_integer(json: &str) -> bool {
    json.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= 16)
}

/// Resets each part of `redacted` that the callback did not change to its value in `original`.
/// `unredacted` is the same output as the callback left it.
pub fn restore_unchanged(original: &Value, unredacted: &Value, redacted: &mut Value) {
    if is_same_in_javascript(original, unredacted) {
        return redacted.clone_from(original);
    }
    match (original, unredacted, redacted) {
        (Value::Object(original), Value::Object(unredacted), Value::Object(redacted)) => {
            for (key, field) in redacted {
                if let Some((original, unredacted)) = original.get(key).zip(unredacted.get(key)) {
                    restore_unchanged(original, unredacted, field);
                }
            }
        }
        (Value::Array(original), Value::Array(unredacted), Value::Array(redacted)) => {
            for ((original, unredacted), item) in original.iter().zip(unredacted).zip(redacted) {
                restore_unchanged(original, unredacted, item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn detects_integers_of_16_digits() {
        assert!(may_hold_large_integer("[9007199254740993]"));
        assert!(!may_hold_large_integer("[900719925474099,3]"));
    }

    #[test]
    fn keeps_edits_and_undoes_rounding_and_redaction() {
        let original = json!({"id": 9007199254740993_u64, "list": ["secret", "old"], "removed": 1});
        let unredacted = json!({"id": 9007199254740992_u64, "list": ["secret", "new"], "added": "secret"});
        let mut output =
            json!({"id": 9007199254740992_u64, "list": ["[REDACTED]", "new"], "added": "[REDACTED]"});
        restore_unchanged(&original, &unredacted, &mut output);
        assert_eq!(
            output,
            json!({"id": 9007199254740993_u64, "list": ["secret", "new"], "added": "[REDACTED]"})
        );
    }
}
