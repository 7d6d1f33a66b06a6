//! Reads JSON whose keys serde_json reserves.
//!
//! With the `raw_value` feature, which any crate in the program can enable, `Value::deserialize`
//! replaces an object whose first key is `$serde_json::private::RawValue` with the JSON in that key's
//! string. The functions here keep such an object, also in the `Value` fields of a struct.

use std::any::TypeId;
use std::fmt;
use std::mem::ManuallyDrop;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Map, Value};

const RESERVED_PREFIX: &str = "$serde_json::private::";

/// Parses `json` as a `T`.
pub fn from_str<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    // A key may also spell the prefix with escapes.
    if !json.contains(RESERVED_PREFIX) && !json.contains(r"\u00") {
        return serde_json::from_str(json);
    }
    let Verbatim(value) = serde_json::from_str(json)?;
    if has_reserved_key(&value) {
        T::deserialize(ValueDeserializer(&value))
    } else {
        serde_json::from_str(json)
    }
}

/// Reads a `T` from `value`. The error has the path of the invalid field.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, serde_path_to_error::Error<Error>> {
    if has_reserved_key(value) {
        serde_path_to_error::deserialize(ValueDeserializer(value))
    } else {
        serde_path_to_error::deserialize(value)
    }
}

fn has_reserved_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_reserved_key),
        Value::Object(fields) => {
            fields.iter().any(|(key, item)| key.starts_with(RESERVED_PREFIX) || has_reserved_key(item))
        }
        _ => false,
    }
}

/// A `Value` that deserializes with no key reserved.
struct Verbatim(Value);

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(VerbatimVisitor)
    }
}

struct VerbatimVisitor;

macro_rules! visit_scalars {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Verbatim, E> {
            Ok(Verbatim(scalar.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for VerbatimVisitor {
    type Value = Verbatim;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Verbatim, E> {
        Ok(Verbatim(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Verbatim, A::Error> {
        let mut items = Vec::new();
        while let Some(Verbatim(item)) = access.next_element()? {
            items.push(item);
        }
        Ok(Verbatim(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Verbatim, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Verbatim(item))) = access.next_entry()? {
            fields.insert(key, item);
        }
        Ok(Verbatim(fields.into()))
    }
}

/// Deserializes from a `Value`, and clones each part that is to become a `Value` itself.
#[derive(Clone, Copy)]
struct ValueDeserializer<'a>(&'a Value);

impl<'de> IntoDeserializer<'de, Error> for ValueDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn access_fields(fields: &Map<String, Value>) -> impl MapAccess<'_, Error = Error> {
    MapDeserializer::new(fields.iter().map(|(key, item)| (key.as_str(), ValueDeserializer(item))))
}

impl<'de> Deserializer<'de> for ValueDeserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if typeid::of::<V::Value>() == TypeId::of::<Value>() {
            // SAFETY: `Value` has no lifetime parameter, so equal ids mean that `V::Value` is `Value`.
            // `ManuallyDrop` leaves the clone with one owner.
            return Ok(unsafe { std::mem::transmute_copy(&ManuallyDrop::new(self.0.clone())) });
        }
        match self.0 {
            Value::Array(items) => SeqDeserializer::new(items.iter().map(Self)).deserialize_any(visitor),
            Value::Object(fields) => visitor.visit_map(access_fields(fields)),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(access_fields(fields)))
            }
            other => other.deserialize_enum(name, variants, visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
