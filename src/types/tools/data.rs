//! A tool's structured result.

use std::fmt;
use std::ops::Deref;
use std::sync::OnceLock;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_transcode::Transcoder;

use crate::util::error::Result;
use crate::util::json::values;

/// A tool's structured result. It dereferences to a [`Value`], and displays as JSON.
///
/// The `Value` is built on first use, as that takes several times longer than serializing the result or
/// [parsing](Data::parse) it into your own type.
#[derive(Clone)]
pub struct Data(Box<Representation>);

#[derive(Clone)]
enum Representation {
    /// JSON that is known to parse as a `Value`.
    Text(String, OnceLock<Value>),
    Tree(Value),
}

impl Data {
    /// Validates `json` from a plugin, without building a `Value` if possible.
    pub(crate) fn from_json(json: String) -> Result<Self> {
        match serde_json::from_str(&json) {
            Ok(ValidJson) => Ok(Self(Representation::Text(json, OnceLock::new()).into())),
            Err(_) => values::parse_output::<Value>(&json).map(Self::from),
        }
    }

    /// Deserializes the result as a `T`. It fails if the JSON does not have the shape of `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        match &*self.0 {
            Representation::Text(json, _) => serde_json::from_str(json),
            Representation::Tree(value) => T::deserialize(value),
        }
    }
}

fn parse_valid_json(json: &str) -> Value {
    serde_json::from_str(json).expect("`Data::from_json` validated the JSON")
}

impl Deref for Data {
    type Target = Value;

    fn deref(&self) -> &Value {
        match &*self.0 {
            Representation::Text(json, value) => value.get_or_init(|| parse_valid_json(json)),
            Representation::Tree(value) => value,
        }
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        Self(Representation::Tree(value).into())
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        match *data.0 {
            Representation::Text(json, value) => {
                value.into_inner().unwrap_or_else(|| parse_valid_json(&json))
            }
            Representation::Tree(value) => value,
        }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &*self.0 {
            // Binary formats need each length in advance, which only a `Value` has.
            Representation::Text(json, _) if serializer.is_human_readable() => {
                Transcoder::new(&mut serde_json::Deserializer::from_str(json)).serialize(serializer)
            }
            _ => Value::serialize(self, serializer),
        }
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Representation::Text(json, _) if !f.alternate() => f.write_str(json),
            _ => fmt::Display::fmt(&**self, f),
        }
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl PartialEq<Value> for Data {
    fn eq(&self, other: &Value) -> bool {
        **self == *other
    }
}

/// Accepts the same JSON as `Value`, and stores nothing. serde's `IgnoredAny` would also accept unlimited
/// depth, lone surrogates, and numbers out of range.
struct ValidJson;

impl<'de> Deserialize<'de> for ValidJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! impl_scalar_visits {
    ($($visit:ident($($scalar:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for ValidJson {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    impl_scalar_visits!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    /// Only [`values::parse`] keeps an object that has such a key.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        if text.starts_with("$serde_json::") { Err(E::custom("a reserved key")) } else { Ok(self) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        while fields.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}
