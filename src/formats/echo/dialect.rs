//! Echo's subset of JSON Schema, and its translation to an equivalent standard schema.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::pattern::PatternBudget;
use super::rules::{FieldResult, check_max_count, check_rule};
use crate::util::schema::BoundedSchema;

const MAX_DEPTH: usize = 32;
const TYPES: [&str; 8] = ["object", "array", "string", "number", "integer", "boolean", "null", "any"];
const BOUNDS: [&str; 6] = ["minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];

/// The engine holds each pattern compiled, outside the plugin's memory limit.
const MAX_PATTERN_COUNT: usize = 256;

/// Compiles the schemas of one manifest.
#[derive(Default)]
pub struct SchemaCompiler {
    pattern_count: usize,
    pub pattern_budget: PatternBudget,
    /// Serializes validation against all schemas of the manifest.
    validation_lock: Arc<Mutex<()>>,
}

impl SchemaCompiler {
    /// Returns the standard form of `schema`, for models, and its compiled form.
    pub fn compile(&mut self, field: &str, schema: &Value) -> FieldResult<(Value, BoundedSchema)> {
        let standard = self.translate(field, schema, 0)?;
        // Keyword values follow the standard, so `BoundedSchema::compile` validates them.
        let compiled = BoundedSchema::compile(&standard, self.validation_lock.clone())
            .map_err(|error| format!("{field}: {error}"))?;
        Ok((standard, compiled))
    }

    fn translate(&mut self, field_path: &str, schema: &Value, depth: usize) -> FieldResult<Value> {
        check_rule(depth <= MAX_DEPTH, field_path, format_args!("schemas may nest only {MAX_DEPTH} deep"))?;
        let keywords =
            schema.as_object().ok_or_else(|| format!("{field_path}: a schema must be an object"))?;
        let kind =
            keywords.get("type").map_or(Some("any"), Value::as_str).filter(|kind| TYPES.contains(kind));
        let kind =
            kind.ok_or_else(|| format!("{field_path}.type: the value must be one of {}", TYPES.join(", ")))?;

        let mut standard = Map::new();
        for (keyword, value) in keywords {
            let field_path = &format!("{field_path}.{keyword:.64}");
            let require_type = |expected| {
                check_rule(
                    kind == expected,
                    field_path,
                    format_args!("the keyword needs \"type\": \"{expected}\""),
                )
            };
            let mut value = value.clone();
            match keyword.as_str() {
                // Echo applies no bound without a type, and the standard has no `any`.
                name if kind == "any" && (name == "type" || BOUNDS.contains(&name)) => continue,
                name if BOUNDS.contains(&name) => {}
                "type" | "title" | "description" | "default" => {}
                "enum" => drop(check_list(field_path, &mut value, 256)?),
                "oneOf" => {
                    for (index, choice) in check_list(field_path, &mut value, 16)?.iter_mut().enumerate() {
                        *choice = self.translate(&format!("{field_path}[{index}]"), choice, depth + 1)?;
                    }
                }
                "properties" => {
                    require_type("object")?;
                    for (name, property) in value.as_object_mut().into_iter().flatten() {
                        check_rule(
                            (1..=128).contains(&name.len()),
                            field_path,
                            "a name must have 1 to 128 bytes",
                        )?;
                        *property = self.translate(&format!("{field_path}.{name}"), property, depth + 1)?;
                    }
                }
                "required" => {
                    require_type("object")?;
                    check_rule(
                        value.as_array().into_iter().flatten().all(|name| name != ""),
                        field_path,
                        "a name is empty",
                    )?;
                }
                "additionalProperties" => {
                    require_type("object")?;
                    check_rule(value.is_boolean(), field_path, "the value must be true or false")?;
                }
                "items" => {
                    require_type("array")?;
                    value = self.translate(field_path, &value, depth + 1)?;
                }
                "pattern" => {
                    require_type("string")?;
                    self.pattern_count += 1;
                    let rule =
                        format_args!("a manifest's tools may have {MAX_PATTERN_COUNT} patterns in all");
                    check_rule(self.pattern_count <= MAX_PATTERN_COUNT, field_path, rule)?;
                    if let Value::String(pattern) = &mut value {
                        *pattern = self
                            .pattern_budget
                            .add_pattern(pattern)
                            .map_err(|error| format!("{field_path}: {error}"))?;
                    }
                }
                _ => return Err(format!("{field_path}: Echo's schemas do not have this keyword; remove it")),
            }
            standard.insert(keyword.clone(), value);
        }
        Ok(standard.into())
    }
}

fn check_list<'a>(
    field_path: &str,
    value: &'a mut Value,
    max_count: usize,
) -> FieldResult<&'a mut Vec<Value>> {
    let list = value.as_array_mut().filter(|list| !list.is_empty());
    let list =
        list.ok_or_else(|| format!("{field_path}: the value must be a list with at least one entry"))?;
    check_max_count(field_path, list.len(), max_count).map(|()| list)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn translate_schema(schema: &Value) -> FieldResult<Value> {
        SchemaCompiler::default().translate("schema", schema, 0)
    }

    #[test]
    fn bounds_apply_only_with_a_type() {
        assert_eq!(translate_schema(&json!({"type": "any", "minimum": 1})), Ok(json!({})));
        let typed = json!({"type": "integer", "minimum": 1});
        assert_eq!(translate_schema(&typed), Ok(typed));
    }

    #[test]
    fn errors_start_with_the_path_of_the_keyword() {
        let schema = json!({"type": "object", "properties": {"city": {"$ref": "#"}}});
        assert!(translate_schema(&schema).unwrap_err().starts_with("schema.properties.city.$ref: "));
    }

    #[test]
    fn nesting_is_limited() {
        let nest_arrays =
            |depth| (0..depth).fold(json!({}), |items, _| json!({"type": "array", "items": items}));
        assert!(translate_schema(&nest_arrays(MAX_DEPTH)).is_ok());
        assert!(translate_schema(&nest_arrays(MAX_DEPTH + 1)).is_err());
    }
}
