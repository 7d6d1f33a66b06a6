//! Compares a value with what a scenario expects of it.
//!
//! An expected object needs only its own fields to match. An array matches item by item, and
//! anything else by equality. Two objects are special:
//!
//! - `{"$contains": TEXT}` or `{"$contains": [TEXT, ...]}`: a string with these in it, in order.
//! - `{"$absent": true}`: no such field.

use serde::Serialize;
use serde_json::Value;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Mismatch {
    pub path: String,
    pub expected: Value,
    pub found: Option<Value>,
}

/// Lists each JSON path at which `actual` differs from `expected`. `path` is the path of the root.
pub fn find_mismatches(expected: &Value, actual: Option<&Value>, path: &str) -> Vec<Mismatch> {
    let matches = match (expected, actual) {
        _ if expected["$absent"] == true => actual.is_none(),
        _ if !expected["$contains"].is_null() => {
            actual.and_then(Value::as_str).is_some_and(|text| contains_in_order(text, &expected["$contains"]))
        }
        (Value::Object(fields), Some(Value::Object(actual))) => {
            let compare = |(key, field)| find_mismatches(field, actual.get(key), &format!("{path}.{key}"));
            return fields.iter().flat_map(compare).collect();
        }
        (Value::Array(items), Some(Value::Array(actual))) if items.len() == actual.len() => {
            let compare =
                |(index, item)| find_mismatches(item, actual.get(index), &format!("{path}[{index}]"));
            return items.iter().enumerate().flat_map(compare).collect();
        }
        // JavaScript has one kind of number, and writes 1.0 as 1.
        (Value::Number(expected), Some(Value::Number(actual))) if expected.is_f64() || actual.is_f64() => {
            expected.as_f64() == actual.as_f64()
        }
        _ => Some(expected) == actual,
    };
    let mismatch = || Mismatch { path: path.into(), expected: expected.clone(), found: actual.cloned() };
    Vec::from_iter((!matches).then(mismatch))
}

fn contains_in_order(text: &str, parts: &Value) -> bool {
    let parts = parts.as_array().map_or(std::slice::from_ref(parts), Vec::as_slice);
    let parts: Option<Vec<_>> = parts.iter().map(Value::as_str).collect();
    parts.is_some_and(|parts| find_first_missing(text, parts).is_none())
}

/// The first of `parts` that does not follow the earlier ones in `text`.
pub fn find_first_missing<'a>(text: &str, parts: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    parts.into_iter().try_fold(text, |rest, part| Ok(rest.split_once(part).ok_or(part)?.1)).err()
}
