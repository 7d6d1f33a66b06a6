//! Untrusted JSON: parses it without changing a value, and estimates its parsed size.

#[cfg(feature = "mcp")]
pub mod escaping;
mod numbers;
mod size;
pub mod values;
mod verbatim;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Result;
#[cfg(feature = "mcp")]
pub use numbers::check_integer_literals;
pub use numbers::{find_inexact_integer, is_exact_as_double, is_same_in_javascript, parse_request};
pub use size::{estimate_parsed_size, estimate_value_size};
pub use verbatim::{from_str, from_value};

/// Reads a `T` from `json`. The error names the invalid field.
pub fn from_json<T: DeserializeOwned>(json: &Value) -> Result<T, String> {
    from_value(json).map_err(|error| match error.path().to_string() {
        path if path == "." => error.into_inner().to_string(),
        path => format!("{path}: {}", error.into_inner()),
    })
}
