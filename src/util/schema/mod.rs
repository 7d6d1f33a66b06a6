//! JSON Schema checks, worded for a model or a person who must correct a value.

mod bounded;

use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

pub use bounded::BoundedSchema;

/// A compiled schema. It never fetches a `$ref`.
#[derive(Debug)]
pub struct Schema(jsonschema::Validator);

impl Schema {
    /// The most bytes of JSON that a plugin's schema may take.
    pub const MAX_BYTES: usize = 256 << 10;

    /// The limits on one compiled pattern, and on the cache that matching fills for it.
    pub const MAX_PATTERN_BYTES: usize = 1 << 20;
    const MAX_PATTERN_CACHE_BYTES: usize = 32 << 10;

    pub fn compile(schema: &Value) -> Result<Self, String> {
        jsonschema::validator_for(schema).map(Self).map_err(|error| describe_schema_error(&error))
    }

    /// As [`Schema::compile`], with patterns that cannot backtrack, for checks outside an isolate.
    pub fn compile_linear(schema: &Value) -> Result<Self, String> {
        Self::compile_with_pattern_limit(schema, Self::MAX_PATTERN_BYTES)
    }

    /// As [`Schema::compile_linear`]. It fails if a compiled pattern takes more than `max_pattern_bytes`.
    pub fn compile_with_pattern_limit(schema: &Value, max_pattern_bytes: usize) -> Result<Self, String> {
        let patterns = jsonschema::PatternOptions::regex()
            .size_limit(max_pattern_bytes)
            .dfa_size_limit(Self::MAX_PATTERN_CACHE_BYTES);
        let validator = jsonschema::options().with_pattern_options(patterns).build(schema);
        validator.map(Self).map_err(|error| describe_schema_error(&error))
    }

    /// Lists the first five errors in `value`, each with its path.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        Err(join_errors(self.0.iter_errors(value)))
    }

    /// As [`Schema::check`], for some of an object's fields: only errors that no further field could fix.
    pub fn check_fields(&self, fields: &Value) -> Result<(), String> {
        let is_unconditional = |error: &jsonschema::ValidationError<'_>| {
            let is_in_field = !error.instance_path().as_str().is_empty()
                || matches!(error.kind(), ValidationErrorKind::AdditionalProperties { .. });
            let is_conditional =
                error.evaluation_path().as_str().split('/').any(|step| matches!(step, "then" | "else"));
            is_in_field && !is_conditional
        };
        let errors = join_errors(self.0.iter_errors(fields).filter(is_unconditional));
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }
}

fn join_errors<'a>(errors: impl Iterator<Item = jsonschema::ValidationError<'a>>) -> String {
    errors.take(5).map(|error| describe_error(&error)).collect::<Vec<_>>().join("; ")
}

/// Model APIs take only a schema whose root is an object.
pub fn require_object(schema: &Value) -> Result<(), String> {
    if schema["type"] == "object" {
        return Ok(());
    }
    Err(r#"the JSON Schema must have "type": "object""#.into())
}

/// Describes an error in the schema itself. For a misspelt type, the meta-schema only says that `anyOf` failed.
fn describe_schema_error(error: &jsonschema::ValidationError<'_>) -> String {
    if error.instance_path().as_str().ends_with("/type")
        && matches!(error.kind(), ValidationErrorKind::AnyOf { .. })
    {
        return format!(
            "{}: the type must be string, number, integer, boolean, object, array or null",
            format_instance_path(error)
        );
    }
    describe_error(error)
}

fn format_instance_path(error: &jsonschema::ValidationError<'_>) -> String {
    error.instance_path().as_str().trim_start_matches('/').replace('/', ".")
}

fn describe_error(error: &jsonschema::ValidationError<'_>) -> String {
    let path = format_instance_path(error);
    // The value is left out: it may be huge, and whoever sent it has it.
    let reason = error.masked_with("the value");
    if path.is_empty() { reason.to_string() } else { format!("{path}: {reason}") }
}
