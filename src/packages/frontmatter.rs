//! The YAML frontmatter of a `SKILL.md`, as JSON in which every scalar keeps the author's text.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{NonFiniteFloatPolicy, Options};

/// The limits on the frontmatter, with its aliases expanded.
const MAX_NODE_COUNT: usize = 20_000;
const MAX_SCALAR_BYTES: usize = 1 << 20;

/// The fields that the Agent Skills specification defines as strings, and the usual `version`.
const STRING_FIELDS: [&str; 5] = ["name", "description", "license", "compatibility", "version"];
const BOOLEAN_FIELDS: [&str; 2] = ["user-invocable", "disable-model-invocation"];

/// Splits the `text` of a `SKILL.md` into its frontmatter and its body.
pub fn parse_skill(text: &str) -> Result<(Map<String, Value>, String), String> {
    let mut lines = text.trim_start().lines();
    let is_fence = |line: &&str| line.trim_end() == "---";
    if !lines.next().is_some_and(|first| is_fence(&first)) || !lines.clone().any(|line| is_fence(&line)) {
        return Err("the file must start with `name:` and `description:` between two lines of ---".into());
    }
    // An empty line replaces the opening fence, so that YAML's line numbers are the file's.
    let yaml: Vec<_> = [""].into_iter().chain(lines.by_ref().take_while(|line| !is_fence(line))).collect();
    let frontmatter = parse_yaml(&(yaml.join("\n") + "\n")).map_err(|error| {
        let message = error.to_string();
        let message = message.lines().next().unwrap_or_default();
        format!(
            "the frontmatter is not valid YAML: {message:.512}; put quotes around a value that holds a colon"
        )
    })?;
    Ok((frontmatter, lines.collect::<Vec<_>>().join("\n").trim().to_owned()))
}

/// The first pass finds the structure and the types, and the second the text of each scalar.
fn parse_yaml(yaml: &str) -> Result<Map<String, Value>, serde_saphyr::Error> {
    let mut document = match serde_saphyr::from_str_with_options(yaml, create_options())? {
        TypedValue(Value::Null) => return Ok(Map::new()),
        TypedValue(document @ Value::Object(_)) => document,
        TypedValue(_) => return Err(Error::custom("the frontmatter must be a map of fields")),
    };
    serde_saphyr::with_deserializer_from_str_with_options(yaml, create_options(), |deserializer| {
        TextRestorer { value: &mut document, rule: Rule::Document }.deserialize(deserializer)
    })?;
    Ok(document.as_object_mut().map(std::mem::take).unwrap_or_default())
}

fn create_options() -> Options {
    let mut options = serde_saphyr::options! { non_finite_float_policy: NonFiniteFloatPolicy::AsString };
    let budget = options.budget.get_or_insert_default();
    budget.max_nodes = MAX_NODE_COUNT;
    budget.max_total_scalar_bytes = MAX_SCALAR_BYTES;
    options.alias_limits.max_total_replayed_events = MAX_NODE_COUNT;
    options
}

/// YAML with the types that the parser infers. Unlike `Value`, it accepts an integer of any size.
struct TypedValue(Value);

impl<'de> Deserialize<'de> for TypedValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TypedVisitor).map(Self)
    }
}

struct TypedVisitor;

/// Defines visitor methods that convert their argument into a `Value`.
macro_rules! visit_scalars {
    ($($method:ident($scalar:ty) => $convert:expr),+ $(,)?) => {$(
        fn $method<E: Error>(self, scalar: $scalar) -> Result<Value, E> {
            Ok($convert(scalar))
        }
    )+};
}

impl<'de> Visitor<'de> for TypedVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can represent")
    }

    visit_scalars! {
        visit_bool(bool) => Value::from,
        visit_i64(i64) => Value::from,
        visit_u64(u64) => Value::from,
        visit_f64(f64) => Value::from,
        visit_str(&str) => Value::from,
        visit_i128(i128) => convert_to_string,
        visit_u128(u128) => convert_to_string,
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<TypedValue>().transpose());
        items.map(|item| Ok(item?.0)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let fields = std::iter::from_fn(|| fields.next_entry::<String, TypedValue>().transpose());
        fields.map(|field| field.map(|(key, value)| (key, value.0))).collect()
    }
}

fn convert_to_string(integer: impl ToString) -> Value {
    integer.to_string().into()
}

/// How a value is read, by its position.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Document,
    /// A map from strings to strings.
    Metadata,
    String,
    /// `yes` and `no` count too.
    Boolean,
    /// A number or a boolean only if JSON writes it the same way: `1.5` is a number, and `1.10` a string.
    Lossless,
}

impl Rule {
    fn get_field_rule(self, key: &str) -> Self {
        match self {
            Self::Document if key == "metadata" => Self::Metadata,
            Self::Document if STRING_FIELDS.contains(&key) => Self::String,
            Self::Document if BOOLEAN_FIELDS.contains(&key) => Self::Boolean,
            Self::Metadata => Self::String,
            _ => Self::Lossless,
        }
    }
}

/// Replaces scalars in `value` with their text in the YAML that it was parsed from.
struct TextRestorer<'a> {
    value: &'a mut Value,
    rule: Rule,
}

impl<'de> DeserializeSeed<'de> for TextRestorer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.value {
            Value::Object(_) | Value::Array(_) => deserializer.deserialize_any(self),
            Value::Null => serde::de::IgnoredAny::deserialize(deserializer).map(drop),
            _ => {
                let text = String::deserialize(deserializer)?;
                let keeps_type = match self.rule {
                    Rule::String => false,
                    Rule::Boolean => true,
                    _ => !self.value.is_string() && self.value.to_string().eq_ignore_ascii_case(&text),
                };
                if !keeps_type {
                    *self.value = text.into();
                }
                Ok(())
            }
        }
    }
}

impl<'de> Visitor<'de> for TextRestorer<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map or a sequence")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            let value =
                self.value.get_mut(&key).ok_or_else(|| A::Error::custom("a key is not a plain string"))?;
            fields.next_value_seed(TextRestorer { value, rule: self.rule.get_field_rule(&key) })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for value in self.value.as_array_mut().into_iter().flatten() {
            items.next_element_seed(TextRestorer { value, rule: Rule::Lossless })?;
        }
        // This consumes the end of the sequence.
        items.next_element::<serde::de::IgnoredAny>().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_keep_their_text() {
        let text = "---\nname: 42\nratio: 1.5\nrelease: 1.10\nmetadata:\n  count: 3\n---\n\nBody\n";
        let (frontmatter, body) = parse_skill(text).unwrap();
        let expected = json!({"name": "42", "ratio": 1.5, "release": "1.10", "metadata": {"count": "3"}});
        assert_eq!(Value::Object(frontmatter), expected);
        assert_eq!(body, "Body");
    }

    #[test]
    fn frontmatter_must_be_a_fenced_map() {
        for text in ["name: a\n", "---\nname: a\n", "---\n- a\n---\n"] {
            assert!(parse_skill(text).is_err(), "{text:?}");
        }
    }
}
