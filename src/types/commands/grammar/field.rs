//! One positional argument or option of a command.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::util::json::is_exact_as_double;

/// The arguments of one call to the plugin's command builder.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldDeclaration {
    role: Role,
    flags: String,
    description: Option<String>,
    #[serde(rename = "type")]
    kind: Option<Kind>,
    choices: Option<Vec<Value>>,
    default_value: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Role {
    Argument,
    Option,
    RequiredOption,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    String,
    Number,
    Boolean,
}

/// Whether a field takes a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    None,
    Required,
    Optional,
}

pub struct Field {
    /// As declared, such as `-n, --count <n>`.
    pub flags: String,
    /// The field's key in the object that `execute` receives.
    pub key: String,
    /// The option's switches, such as `-n` and `--count`. It is empty for a positional argument.
    pub switches: Vec<String>,
    pub arity: Arity,
    pub variadic: bool,
    pub required: bool,
    /// `--no-color` sets `color`, which is otherwise true, to false.
    negated: bool,
    is_number: bool,
    description: String,
    choices: Option<Vec<Value>>,
    /// The [`to_choice_key`] of each choice.
    choice_keys: HashSet<String>,
    default: Option<Value>,
}

impl Field {
    pub fn new(declared: FieldDeclaration) -> Result<Self, String> {
        let flags = declared.flags.trim().to_owned();
        Self::parse_declaration(flags.clone(), declared).map_err(|message| format!("\"{flags}\": {message}"))
    }

    fn parse_declaration(flags: String, declared: FieldDeclaration) -> Result<Self, &'static str> {
        let FieldDeclaration { role, description, kind, choices, default_value: default, .. } = declared;
        let parts = flags.split([' ', ',', '|']).filter(|part| !part.is_empty());
        let (switches, placeholders): (Vec<_>, Vec<_>) = parts.partition(|part| part.starts_with('-'));
        let strip_brackets =
            |text: &'_ str, open, close| text.strip_prefix(open)?.strip_suffix(close).map(String::from);
        let (arity, placeholder) = match placeholders[..] {
            [] => (Arity::None, String::new()),
            [placeholder] => {
                match (strip_brackets(placeholder, '<', '>'), strip_brackets(placeholder, '[', ']')) {
                    (Some(name), _) => (Arity::Required, name),
                    (_, Some(name)) => (Arity::Optional, name),
                    _ if role == Role::Argument => (Arity::Required, placeholder.to_owned()),
                    _ => return Err("write the value as <name> or [name]"),
                }
            }
            _ => return Err("there can be only one value"),
        };

        let long = switches.iter().find_map(|switch| switch.strip_prefix("--"));
        let negated = long.and_then(|long| long.strip_prefix("no-")).filter(|_| arity == Arity::None);
        let name = match (role, &switches[..]) {
            (Role::Argument, []) => placeholder.trim_end_matches("..."),
            (Role::Argument, _) => return Err("an argument has no flags; use option()"),
            (_, []) => return Err("an option needs a flag, such as --name"),
            _ if switches.iter().any(|switch| !switch.starts_with("--") && switch.len() != 2) => {
                return Err("a short flag is one letter");
            }
            (_, [first, ..]) => negated.or(long).unwrap_or(&first[1..]),
        };
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_name_char) {
            return Err("the name must start with a letter, and hold only letters, digits, _ and -");
        }
        if kind.is_some_and(|kind| (kind == Kind::Boolean) != (arity == Arity::None)) {
            return Err("a flag without a value is of type boolean, and nothing else is");
        } else if kind == Some(Kind::Number) && arity == Arity::Optional && role != Role::Argument {
            return Err("a number option needs its value; write it as <name>");
        }

        let field = Self {
            key: if role == Role::Argument { name.to_owned() } else { to_camel_case(name) },
            switches: switches.iter().map(|switch| (*switch).to_owned()).collect(),
            arity,
            variadic: placeholder.ends_with("..."),
            required: role == Role::RequiredOption || role == Role::Argument && arity == Arity::Required,
            negated: negated.is_some(),
            is_number: kind == Some(Kind::Number),
            description: description.unwrap_or_default(),
            choice_keys: choices.iter().flatten().map(to_choice_key).collect(),
            choices,
            default,
            flags: flags.clone(),
        };
        let mut defaults = field
            .default
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        if defaults.all(|default| field.is_allowed(default)) {
            Ok(field)
        } else {
            Err("the default is not among the choices")
        }
    }

    fn is_allowed(&self, value: &Value) -> bool {
        self.choices.is_none() || self.choice_keys.contains(&to_choice_key(value))
    }

    /// Converts the `words` of one occurrence of this field, and stores them in `values`.
    pub fn store_words(&self, words: Vec<String>, values: &mut Map<String, Value>) -> Result<(), String> {
        let mut parsed_values =
            words.into_iter().map(|word| self.parse_value(word)).collect::<Result<Vec<_>, _>>()?;
        let slot = values.entry(&self.key).or_insert(Value::Null);
        match slot {
            _ if parsed_values.is_empty() && self.arity == Arity::Required => {
                return Err(format!("{} needs a value", self.flags));
            }
            Value::Array(existing_values) => existing_values.append(&mut parsed_values),
            _ if parsed_values.is_empty() => *slot = (!self.negated).into(),
            _ if self.variadic => *slot = parsed_values.into(),
            _ => *slot = parsed_values.remove(0),
        }
        Ok(())
    }

    fn parse_value(&self, word: String) -> Result<Value, String> {
        let value = if self.is_number { self.parse_number(&word)? } else { word.as_str().into() };
        if !self.is_allowed(&value) {
            return Err(format!("{} cannot be \"{word}\"; choose from {}", self.flags, self.list_choices()));
        }
        Ok(value)
    }

    fn parse_number(&self, word: &str) -> Result<Value, String> {
        if word.trim().parse().is_ok_and(|integer| !is_exact_as_double(integer)) {
            return Err(format!("{} cannot take {word}, which JavaScript would round", self.flags));
        }
        let number = word.trim().parse().ok().and_then(serde_json::Number::from_f64);
        number.map(Value::Number).ok_or_else(|| format!("{} needs a number, not \"{word}\"", self.flags))
    }

    /// Inserts the default value if `values` lacks this field. Fails if the field is required and has no
    /// default.
    pub fn insert_default(&self, values: &mut Map<String, Value>) -> Result<(), String> {
        if values.contains_key(&self.key) {
            return Ok(());
        }
        let value = match &self.default {
            Some(default) => default.clone(),
            None if self.required => return Err(format!("{} is missing", self.flags)),
            None if self.arity == Arity::None => self.negated.into(),
            None if self.variadic && self.switches.is_empty() => Value::Array(Vec::new()),
            None => return Ok(()),
        };
        values.insert(self.key.clone(), value);
        Ok(())
    }

    pub fn format_help(&self) -> String {
        let choices = self.choices.as_ref().map(|_| format!(" (choices: {})", self.list_choices()));
        let default = self.default.as_ref().map(|default| format!(" (default: {default})"));
        let text =
            [Some(self.description.clone()), choices, default].into_iter().flatten().collect::<String>();
        text.trim().to_owned()
    }

    fn list_choices(&self) -> String {
        self.choices.iter().flatten().map(Value::to_string).collect::<Vec<_>>().join(", ")
    }
}

/// A key that is equal for equal values, including `1` and `1.0`.
fn to_choice_key(value: &Value) -> String {
    value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string())
}

fn to_camel_case(name: &str) -> String {
    let mut parts = name.split('-').filter(|part| !part.is_empty());
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |joined, part| joined + &part[..1].to_ascii_uppercase() + &part[1..])
}
