//! A plugin's `config.json`, which the operator owns. The engine only adds missing keys to it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, iter};

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{files, parse_object, read_text};
use crate::util::error::{Error, ErrorKind, Result, bail, error};
use crate::util::text;

type Object = Map<String, Value>;

const MAX_REPORTED_KEY_COUNT: usize = 20;
/// The most bytes of a key, description or example that an error quotes.
const MAX_QUOTED_BYTES: usize = 256;
/// Indentation multiplies the size of a default by its depth, so a deeper one is written on one line.
const MAX_INDENTED_DEPTH: usize = 4;

/// The settings of one version of a plugin.
#[derive(Debug)]
pub struct Settings {
    /// A JSON Schema. Only the plugin's isolate evaluates it, because evaluation may not terminate.
    pub schema: Option<Value>,
    /// Read once, so that a respawn runs with the values that the version started with.
    loaded: OnceLock<(String, Value)>,
}

impl Settings {
    /// The text that is equivalent to a missing file.
    pub const EMPTY_FILE: &str = "{}\n";

    pub(crate) fn new(schema: Option<Value>) -> Self {
        Self { schema, loaded: OnceLock::new() }
    }

    /// The values from [`Settings::set_values`].
    pub fn values(&self) -> Option<&Value> {
        self.loaded.get().map(|(_, values)| values)
    }

    /// The origin of the values, as text for an error message.
    pub fn source(&self) -> Option<&str> {
        self.loaded.get().map(|(source, _)| source.as_str())
    }

    /// The required keys for which neither `file` nor a default has a value. It blocks.
    #[cfg(feature = "store")]
    pub fn list_missing_keys(&self, file: &Path) -> Vec<String> {
        let schema = self.schema.as_ref().unwrap_or(&Value::Null);
        let text = read_text(file).ok().filter(|text| parse_object(file, text).is_ok());
        let values = parse_object(file, &insert_defaults(text.as_deref().unwrap_or("{}"), schema, "\n"))
            .unwrap_or_default();
        list_required_keys(schema).filter(|key| values.get(key).is_none()).map(String::from).collect()
    }

    /// Returns the values in `file`, with the schema's defaults for the keys that it lacks. It blocks.
    pub fn read_values(&self, file: &Path) -> Result<Value> {
        let completed = self.add_defaults(file, Self::read_file(file)?.as_deref())?;
        parse_object(file, &completed).map_err(into_input_error)
    }

    /// Keeps `values`, which come from `file` and, if `has_overrides`, from options. It fails if a
    /// required key is missing.
    pub fn set_values(&self, file: &Path, values: Value, has_overrides: bool) -> Result<()> {
        let schema = self.schema.as_ref().unwrap_or(&Value::Null);
        let mut missing = Vec::new();
        describe_missing_keys(schema, &values, "", &mut missing);
        if !missing.is_empty() {
            bail!(InvalidInput, "{}: {}", file.display(), missing.join("; "));
        }
        let suffix = if has_overrides { ", with the options over it," } else { "" };
        self.loaded.get_or_init(|| (format!("{}{suffix}", file.display()), values));
        Ok(())
    }

    /// Adds the defaults that `file` lacks to it. If the file is invalid, it does nothing, and
    /// [`Settings::read_values`] reports why. It blocks.
    pub fn save_defaults(&self, file: &Path) -> Result<()> {
        let Ok(saved) = Self::read_file(file) else { return Ok(()) };
        let Ok(completed) = self.add_defaults(file, saved.as_deref()) else { return Ok(()) };
        if self.schema.is_none() || saved.as_ref() == Some(&completed) {
            return Ok(());
        }
        let result = if completed.len() as u64 > files::MAX_MANIFEST_BYTES {
            Err(io::Error::other(format!(
                "the file would exceed the limit of {} bytes",
                files::MAX_MANIFEST_BYTES
            )))
        } else {
            Self::write_file(file, &completed)
        };
        result.map_err(|error| error!(Io, "cannot write the defaults to {}: {error}", file.display()))
    }

    fn add_defaults(&self, file: &Path, saved: Option<&str>) -> Result<String> {
        let text = saved.unwrap_or(Self::EMPTY_FILE);
        parse_object(file, text).map_err(into_input_error)?;
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        Ok(insert_defaults(text, self.schema.as_ref().unwrap_or(&Value::Null), line_end))
    }

    /// The text of `file`, if it exists.
    pub fn read_file(file: &Path) -> Result<Option<String>> {
        file.exists().then(|| read_text(file)).transpose().map_err(into_input_error)
    }

    /// Replaces `file` atomically. It follows symbolic links, and preserves the file's permissions.
    pub fn write_file(file: &Path, text: &str) -> io::Result<()> {
        let file = crate::util::paths::resolve_real_path(file);
        let directory = file.parent().unwrap_or(&file);
        fs::create_dir_all(directory)?;
        let mut temporary_file = tempfile::NamedTempFile::new_in(directory)?;
        temporary_file.write_all(text.as_bytes())?;
        temporary_file.as_file().sync_all()?;
        match fs::metadata(&file).map(|old| old.permissions()) {
            Ok(permissions) if permissions.readonly() => {
                return Err(io::Error::other("the file is read-only"));
            }
            Ok(permissions) => temporary_file
                .as_file()
                .set_permissions(permissions)
                .map(|()| temporary_file.persist(&file))??,
            Err(_) => temporary_file.persist_noclobber(&file)?,
        };
        Ok(())
    }
}

/// An error in `config.json` is the operator's invalid input, not a defect of the plugin.
fn into_input_error(error: Error) -> Error {
    error.with_kind(ErrorKind::InvalidInput)
}

fn list_properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn list_required_keys(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Returns the `default` of `schema`, extended with the defaults of its properties. Without a `default`,
/// returns the properties' defaults if there are any and they cover every required key.
fn compute_default(schema: &Value) -> Option<Value> {
    let explicit_default = schema.get("default").filter(|value| !value.is_null() || allows_null(schema));
    let mut value = explicit_default.cloned();
    if let Value::Object(group) = value.get_or_insert_with(|| json!({})) {
        for (key, property) in list_properties(schema) {
            if let Some(default) = compute_default(property) {
                group.entry(key).or_insert(default);
            }
        }
    }
    let is_complete =
        |group: &Object| !group.is_empty() && list_required_keys(schema).all(|key| group.contains_key(key));
    value.filter(|value| explicit_default.is_some() || value.as_object().is_some_and(is_complete))
}

/// A default of null often only marks a setting as optional. In the file, it would fail validation.
fn allows_null(schema: &Value) -> bool {
    match &schema["type"] {
        Value::Array(types) => types.iter().any(|name| name == "null"),
        name => name.is_null() || name == "null",
    }
}

/// Inserts the missing defaults into the JSON `text`, and preserves the formatting of the rest.
fn insert_defaults(text: &str, schema: &Value, line_end: &str) -> String {
    let Ok(present) = serde_json::from_str::<HashMap<String, &RawValue>>(text) else { return text.into() };
    let (body, tail) = text.split_at(text.rfind('}').unwrap_or_default());
    let kept = body.trim_end();
    let get_indentation = |line: &'_ str| line[..line.len() - line.trim_start().len()].to_owned();
    let indent = kept.lines().skip(1).find(|line| line.trim_start().starts_with('"')).map(get_indentation);
    let new_line = format!("{line_end}{}", indent.as_deref().unwrap_or("  "));

    let mut groups = Vec::new();
    let mut added = Vec::new();
    for (key, property) in list_properties(schema) {
        match present.get(key).map(|raw| raw.get()) {
            Some(raw) => groups.push((raw.as_ptr().addr() - text.as_ptr().addr(), raw, property)),
            None => {
                let value = schema["default"].get(key).cloned().or_else(|| compute_default(property));
                if let Some(value) = value {
                    added.push(format!("\n{}: {}", json!(key), format_default(&value)));
                }
            }
        }
    }
    groups.sort_unstable_by_key(|(start, ..)| *start);
    let mut completed = String::new();
    let mut copied_length = 0;
    for (start, raw, property) in groups {
        completed.extend([&text[copied_length..start], &insert_defaults(raw, property, line_end)]);
        copied_length = start + raw.len();
    }
    if added.is_empty() {
        return completed + &text[copied_length..];
    }
    let comma = if present.is_empty() { "" } else { "," };
    let before_brace = Some(&body[kept.len()..]).filter(|space| space.contains('\n')).unwrap_or(line_end);
    completed.extend([
        &kept[copied_length..],
        comma,
        &added.join(",").replace('\n', &new_line),
        before_brace,
        tail,
    ]);
    completed
}

fn format_default(value: &Value) -> String {
    fn fits_depth(value: &Value, depth: usize) -> bool {
        match value {
            Value::Array(items) => depth > 0 && items.iter().all(|item| fits_depth(item, depth - 1)),
            Value::Object(fields) => depth > 0 && fields.values().all(|field| fits_depth(field, depth - 1)),
            _ => true,
        }
    }
    if fits_depth(value, MAX_INDENTED_DEPTH) { format!("{value:#}") } else { value.to_string() }
}

/// Appends the name and an example of each required key that `values` lacks to `messages`.
fn describe_missing_keys(schema: &Value, values: &Value, group: &str, messages: &mut Vec<String>) {
    let Some(values) = values.as_object() else { return };
    let quote = |text: &str| text::truncate_with_ellipsis(text, MAX_QUOTED_BYTES);
    let remaining_count = MAX_REPORTED_KEY_COUNT - messages.len();
    for key in list_required_keys(schema).filter(|key| !values.contains_key(*key)).take(remaining_count) {
        let property = &schema["properties"][key];
        let key = quote(key);
        let description = property["description"].as_str().map(|text| format!(" ({})", quote(text)));
        let description = description.unwrap_or_default();
        let example = quote(&format_example(property));
        messages.push(format!("{group}{key} is required{description}; add {}: {example}", json!(key)));
    }
    for (key, property) in list_properties(schema) {
        if let Some(value) = values.get(key).filter(|value| value.is_object()) {
            describe_missing_keys(property, value, &format!("{}{}.", quote(group), quote(key)), messages);
        }
    }
}

fn format_example(schema: &Value) -> String {
    let explicit_example =
        iter::once(&schema["examples"][0]).chain([&schema["enum"][0]]).find(|value| !value.is_null());
    let by_type = match schema["type"].as_str() {
        Some("number" | "integer") => "<a number>",
        Some("boolean") => "<true or false>",
        Some("array") => "[...]",
        Some("object") => "{...}",
        _ => "\"...\"",
    };
    explicit_example.map_or_else(|| by_type.into(), Value::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_inserted_with_the_existing_formatting() {
        let schema = json!({"properties": {"days": {"default": 3}, "city": {"default": "Oslo"}}});
        let text = "{\r\n\t\"days\" : 1.50\r\n}\r\n";
        let completed = insert_defaults(text, &schema, "\r\n");
        assert_eq!(completed, "{\r\n\t\"days\" : 1.50,\r\n\t\"city\": \"Oslo\"\r\n}\r\n");
        assert_eq!(insert_defaults(&completed, &schema, "\r\n"), completed);
    }

    #[test]
    fn null_is_a_default_only_if_the_type_allows_it() {
        assert_eq!(compute_default(&json!({"type": "string", "default": null})), None);
        assert_eq!(compute_default(&json!({"type": ["string", "null"], "default": null})), Some(Value::Null));
    }

    #[test]
    fn object_has_a_default_only_if_its_required_keys_do() {
        let mut schema = json!({"properties": {"port": {"default": 80}, "host": {}}});
        assert_eq!(compute_default(&schema), Some(json!({"port": 80})));
        schema["required"] = json!(["host"]);
        assert_eq!(compute_default(&schema), None);
    }
}
