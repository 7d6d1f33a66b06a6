//! The definition of a setting, and the validation of its values.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::util::schema::Schema;

/// The definition of a setting, with the fields that a form needs to render it.
#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Definition {
    /// The setting's key in the plugin's configuration.
    pub key: String,
    /// The type of the value.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Whether the value is global or per workspace.
    #[serde(rename = "scope")]
    pub level: Level,
    /// The display name.
    pub label: String,
    /// The help text.
    pub help: Option<String>,
    /// Whether calls fail while the setting has no value. The default is `false`.
    #[serde(default)]
    pub required: bool,
    /// The value that applies until one is saved.
    #[serde(default, deserialize_with = "deserialize_nullable")]
    pub default: Option<Value>,
    /// The inclusive minimum of a number.
    pub minimum: Option<f64>,
    /// The inclusive maximum of a number.
    pub maximum: Option<f64>,
    /// A regular expression that must match somewhere in a string value.
    pub pattern: Option<String>,
    /// The options of a [`Kind::Select`].
    #[serde(default)]
    pub options: Vec<Choice>,
    /// The environment variable to suggest for a secret. It is read only after the user selects that source.
    pub environment: Option<String>,
    #[serde(skip)]
    schema: OnceLock<Result<Schema, String>>,
}

/// The type of a setting's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Any string.
    String,
    /// A URL with a scheme and a host.
    Url,
    /// A number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// The value of one of [`Definition::options`].
    Select,
    /// A secret string, which is never saved in the settings or displayed.
    Secret,
}

/// The level at which a setting's value is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// One value applies to all workspaces.
    Global,
    /// Each workspace has its own value.
    Workspace,
}

/// One option of a [`Kind::Select`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// The value that the plugin receives.
    pub value: String,
    /// The label that the user sees.
    pub label: String,
}

impl Definition {
    /// The definition for an `id` in `permissions.secrets`, in a format that has no settings.
    pub(crate) fn from_secret_id(id: &str) -> Self {
        let definition = json!({"key": id, "type": Kind::Secret, "scope": Level::Global, "label": id});
        serde_json::from_value(definition).expect("the JSON has every required field")
    }

    /// Whether this is a [`Kind::Secret`].
    pub fn is_secret(&self) -> bool {
        self.kind == Kind::Secret
    }

    /// Validates `value` against this definition. The error message does not contain `value`.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.schema()?.check(value)?;
        let Some(text) = value.as_str() else { return Ok(()) };
        let is_url = || deno_core::url::Url::parse(text).is_ok_and(|url| url.has_host());
        match self.kind {
            _ if self.required && text.trim().is_empty() => {
                Err("the value is required, so it cannot be blank".into())
            }
            Kind::Url if !text.is_empty() && !is_url() => {
                Err("the value must be a URL with a scheme and a host, such as https://example.com".into())
            }
            Kind::Select if !self.options.iter().any(|option| option.value == text) => {
                let values: Vec<_> = self.options.iter().map(|option| option.value.as_str()).collect();
                Err(format!("the value must be one of {}", values.join(", ")))
            }
            _ => Ok(()),
        }
    }

    /// The schema of the type, the bounds and the pattern. It is compiled on first use.
    pub(crate) fn schema(&self) -> Result<&Schema, String> {
        let compiled = self.schema.get_or_init(|| {
            let kind = match self.kind {
                Kind::Number => "number",
                Kind::Boolean => "boolean",
                Kind::String | Kind::Url | Kind::Select | Kind::Secret => "string",
            };
            let Self { minimum, maximum, pattern, .. } = self;
            let mut schema =
                json!({"type": kind, "minimum": minimum, "maximum": maximum, "pattern": pattern});
            if let Value::Object(keywords) = &mut schema {
                keywords.retain(|_, value| !value.is_null());
            }
            Schema::compile_linear(&schema)
        });
        compiled.as_ref().map_err(String::clone)
    }
}

/// Checks the name of an environment variable.
pub fn check_variable_name(name: &str) -> Result<(), &'static str> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_name {
        Ok(())
    } else {
        Err("the value must be the name of an environment variable, such as API_KEY")
    }
}

/// Deserializes a JSON null as `Some`, which distinguishes it from a missing field.
fn deserialize_nullable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}
