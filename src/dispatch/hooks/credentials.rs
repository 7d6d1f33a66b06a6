//! Restores secrets at the end of a hook chain, for the hooks whose outputs carry credentials.
//!
//! Later callbacks see redacted values. A value gets its secret back only if it reaches the end
//! unchanged and in the same field, so no callback can move a secret to where it could read it.

use std::collections::HashMap;

use serde_json::Value;

use crate::util::error::Result;
use crate::util::json::values;

/// The redacted and the unredacted value of each field that contains a secret, by JSON pointer.
#[derive(Default)]
pub struct RedactedFields(HashMap<String, (Value, Value)>);

impl RedactedFields {
    /// Records the fields in which one callback's `unredacted` output differs from its `redacted` copy.
    pub fn record_differences(&mut self, redacted: &str, unredacted: &str) -> Result<()> {
        self.compare_values(
            String::new(),
            &values::parse_output(redacted)?,
            &values::parse_output(unredacted)?,
        );
        Ok(())
    }

    fn compare_values(&mut self, pointer: String, redacted: &Value, unredacted: &Value) {
        match redacted {
            Value::Object(fields) => {
                for (key, field) in fields {
                    let escaped = key.replace('~', "~0").replace('/', "~1");
                    if let Some(unredacted) = unredacted.get(key) {
                        self.compare_values(format!("{pointer}/{escaped}"), field, unredacted);
                    }
                }
            }
            _ if redacted != unredacted => {
                self.0.insert(pointer, (redacted.clone(), unredacted.clone()));
            }
            _ => {}
        }
    }

    /// Returns the chain's final `output` with the secrets restored, or `None` if no field was redacted.
    pub fn restore_secrets(self, output: &str) -> Result<Option<String>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut output: Value = values::parse_output(output)?;
        for (pointer, (redacted, unredacted)) in self.0 {
            if let Some(field) = output.pointer_mut(&pointer).filter(|field| **field == redacted) {
                *field = unredacted;
            }
        }
        Ok(Some(output.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restores_a_secret_only_in_its_unchanged_field() {
        let mut fields = RedactedFields::default();
        fields
            .record_differences(
                r#"{"a/b":"[REDACTED]","edited":"[REDACTED]"}"#,
                r#"{"a/b":"one","edited":"two"}"#,
            )
            .unwrap();
        let output =
            fields.restore_secrets(r#"{"a/b":"[REDACTED]","copy":"[REDACTED]","edited":"x[REDACTED]"}"#);
        assert_eq!(output.unwrap().unwrap(), r#"{"a/b":"one","copy":"[REDACTED]","edited":"x[REDACTED]"}"#);
    }
}
