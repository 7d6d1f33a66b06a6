//! Checks the limits of a plugin's arguments, and parses its results.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::util::error::{Result, bail, error};
use crate::util::limits::MAX_DEPTH;

/// Refuses a value that nests too deeply, or whose keys, text and numbers take over `limit` bytes.
pub fn check_size(value: &Value, limit: usize) -> Result<()> {
    fn count_bytes(value: &Value, depth: usize) -> Result<usize> {
        let bytes = match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => {
                bail!(LimitExceeded, "the value is nested deeper than the limit of {MAX_DEPTH} levels")
            }
            Value::Array(items) => {
                items.iter().map(|item| count_bytes(item, depth + 1)).sum::<Result<_>>()?
            }
            Value::Object(fields) => {
                let count_field_bytes =
                    |(key, item): (&String, _)| Ok(key.len() + count_bytes(item, depth + 1)?);
                fields.iter().map(count_field_bytes).sum::<Result<_>>()?
            }
            Value::String(text) => text.len(),
            Value::Number(_) => 8,
            Value::Null | Value::Bool(_) => 1,
        };
        Ok(bytes.max(1))
    }
    let bytes = count_bytes(value, 0)?;
    if bytes > limit {
        bail!(LimitExceeded, "the arguments take {bytes} bytes, past the limit of {limit}");
    }
    Ok(())
}

/// Refuses `arguments` for JavaScript if they hold an integer that it would round.
pub fn check_integers(arguments: &Value) -> Result<()> {
    let Some((mut path, integer)) = super::find_inexact_integer(arguments) else { return Ok(()) };
    path.reverse();
    bail!(
        InvalidInput,
        "invalid arguments: {}: JavaScript would round the integer {integer}; the plugin must take it as a string",
        path.join(".")
    )
}

/// Reads JSON from a plugin. The parser refuses more than 128 levels.
pub fn parse_output<T: DeserializeOwned>(json: &str) -> Result<T> {
    super::from_str(json).map_err(|parse_error| {
        // Tracking the path is slower, so it is done only after an error.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let reason = parse_error.to_string();
        let reason = reason.split(" at line ").next().unwrap_or_default();
        match tracked.err().map(|error| error.path().to_string()) {
            _ if reason.starts_with("recursion limit") => {
                error!(LimitExceeded, "the value is nested deeper than the limit of 127 levels")
            }
            Some(path) if path != "." => error!(InvalidOutput, "{path}: {reason}"),
            _ => error!(InvalidOutput, "{reason}"),
        }
    })
}
