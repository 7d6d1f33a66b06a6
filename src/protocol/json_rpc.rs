//! Parses the envelope of a JSON-RPC message that rmcp rejects. Ignoring it would leave a call pending.

use std::collections::HashMap;
use std::fmt;

use rmcp::model::RequestId;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The members of a message, up to its first syntax error. Their values may have any nesting depth.
#[derive(Default)]
pub struct Envelope<'a> {
    members: HashMap<String, &'a RawValue>,
    /// Whether the message has a member other than `jsonrpc`, `id`, `method`, `result` and `error`.
    pub has_unknown_member: bool,
}

impl<'a> Envelope<'a> {
    /// Also returns the syntax error, if `text` is not a complete JSON object.
    pub fn parse(text: &'a str) -> (Self, serde_json::Result<()>) {
        let mut envelope = Self::default();
        let syntax = serde_json::Deserializer::from_str(text).deserialize_map(&mut envelope);
        (envelope, syntax)
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// Returns the JSON of the member `name`, unless it is absent or null.
    pub fn get_member_json(&self, name: &str) -> Option<&'a str> {
        self.members.get(name).map(|value| value.get()).filter(|json| *json != "null")
    }

    pub fn id(&self) -> Option<RequestId> {
        serde_json::from_str(self.get_member_json("id")?).ok()
    }
}

impl<'a> Visitor<'a> for &mut Envelope<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((name, value)) = object.next_entry::<String, _>()? {
            if matches!(&*name, "jsonrpc" | "id" | "method" | "result" | "error") {
                self.members.insert(name, value);
            } else {
                self.has_unknown_member = true;
            }
        }
        Ok(())
    }
}
