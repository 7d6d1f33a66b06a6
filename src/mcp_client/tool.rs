//! A server's tool, as the engine lists and checks it.

use std::sync::{Arc, Weak};

use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::McpClient;
use crate::types::tools::{Risk, ToolSpec};
use crate::util::json::from_json;
use crate::util::schema::{self, Schema};

/// The maximum length of a tool's name in model APIs.
const MAX_NAME_LENGTH: usize = 64;

#[derive(Clone)]
pub struct ServerTool {
    pub spec: ToolSpec,
    /// The tool's name on the server.
    pub remote_name: String,
    pub server: String,
    pub client: Weak<McpClient>,
    /// The part of the input schema that the engine validates. See [`simplify_schema`].
    pub simplified_schema: Arc<Schema>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    name: String,
    title: Option<String>,
    description: Option<String>,
    input_schema: Option<Map<String, Value>>,
    annotations: Option<Hints>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hints {
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
}

impl ServerTool {
    /// Parses `json`, one entry of the tool list of the server of `client`.
    pub(super) fn from_json(client: &Arc<McpClient>, json: &Value) -> Result<Self, String> {
        let Description { name, title, description, input_schema, annotations } = from_json(json)?;
        let input_schema = normalize_schema(input_schema.unwrap_or_default());
        schema::require_object(&input_schema)?;
        if input_schema.to_string().len() > Schema::MAX_BYTES {
            return Err(format!("a schema may hold at most {} bytes", Schema::MAX_BYTES));
        }
        let simplified_schema = Schema::compile(&simplify_schema(&input_schema))
            .map_err(|error| format!("inputSchema: {error}"))?;
        let Hints { read_only_hint, destructive_hint } = annotations.unwrap_or_default();
        // The specification's defaults are `readOnlyHint: false` and `destructiveHint: true`.
        let risk = Some(match (read_only_hint, destructive_hint) {
            (Some(true), _) => Risk::Read,
            (_, Some(false)) => Risk::Write,
            _ => Risk::Destructive,
        });
        let server = client.definition.name.clone();
        let plugin = Some(client.definition.plugin.clone());
        let description = description.or(title).unwrap_or_else(|| name.clone());
        let tool = Self {
            spec: ToolSpec {
                name: Self::format_name_prefix(&server) + &sanitize_name(&name),
                plugin,
                description,
                input_schema,
                risk,
                is_assessed_per_call: false,
            },
            remote_name: name,
            server,
            client: Arc::downgrade(client),
            simplified_schema: simplified_schema.into(),
        };
        Ok(if tool.spec.name.len() > MAX_NAME_LENGTH { tool.with_digest_suffix() } else { tool })
    }

    /// Returns the prefix of the listed names of the tools of `server`.
    pub fn format_name_prefix(server: &str) -> String {
        sanitize_name(server) + "__"
    }

    /// Returns a copy whose name ends in a digest of the plugin id, the server's name and `remote_name`.
    pub fn with_digest_suffix(&self) -> Self {
        let digest = hex::encode(&Sha256::digest(self.format_qualified_name())[..4]);
        let mut name = Self::format_name_prefix(&self.server) + &sanitize_name(&self.remote_name);
        name.truncate(MAX_NAME_LENGTH - digest.len() - 1);
        self.with_name(format!("{name}_{digest}"))
    }

    pub fn with_name(&self, name: String) -> Self {
        let mut tool = self.clone();
        tool.spec.name = name;
        tool
    }

    fn format_qualified_name(&self) -> String {
        format!("{}:{}/{}", self.spec.plugin.as_deref().unwrap_or_default(), self.server, self.remote_name)
    }

    /// Whether a call that was approved for `earlier` may run this tool: the name is equal and the risk no
    /// higher.
    pub(super) fn can_replace(&self, earlier: &Self) -> bool {
        self.remote_name == earlier.remote_name
            && Risk::from_declared(self.spec.risk) <= Risk::from_declared(earlier.spec.risk)
    }
}

/// Whether model APIs accept `name` as the name of a tool.
pub fn is_valid_model_tool_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn sanitize_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// Corrects the common invalid forms of an empty schema. One invalid schema makes a strict client or model
/// reject the whole tool list.
fn normalize_schema(mut schema: Map<String, Value>) -> Value {
    // PHP and Lua write an empty object as `[]`.
    schema.retain(|keyword, rule| !(rule.is_null() || keyword == "properties" && !rule.is_object()));
    schema.entry("type").or_insert_with(|| "object".into());
    schema.into()
}

/// Keeps the keywords of `schema` that can be validated in linear time.
///
/// The check runs outside any isolate, where nothing could stop the exponential time that
/// references, alternatives and patterns can take. Those are left to the server.
fn simplify_schema(schema: &Value) -> Value {
    const SIMPLE_KEYWORDS: [&str; 9] =
        ["type", "required", "enum", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];
    let has_keyword = |keyword| schema.get(keyword).is_some();
    let simplify_rule = |(keyword, rule): (&String, &Value)| {
        let rule = match (keyword.as_str(), rule) {
            // In some dialects, these two override their sibling keywords.
            _ if has_keyword("$ref") || has_keyword("nullable") => return None,
            ("properties", Value::Object(fields)) => {
                fields.iter().map(|(name, field)| (name.clone(), simplify_schema(field))).collect()
            }
            ("items", Value::Object(_)) if !has_keyword("prefixItems") => simplify_schema(rule),
            ("additionalProperties", Value::Bool(_)) if !has_keyword("patternProperties") => rule.clone(),
            ("enum", Value::Array(choices)) if choices.len() > 256 => return None,
            (simple, _) if SIMPLE_KEYWORDS.contains(&simple) => rule.clone(),
            _ => return None,
        };
        Some((keyword.clone(), rule))
    };
    schema.as_object().into_iter().flatten().filter_map(simplify_rule).collect::<Map<_, _>>().into()
}

#[cfg(all(test, feature = "mcp"))]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::types::mcp::{McpServer, McpTransport};

    fn parse_tool(server: &str, json: &Value) -> ServerTool {
        let transport =
            McpTransport::Stdio { command: "unused".into(), args: Vec::new(), cwd: None, env: [].into() };
        let definition =
            McpServer { name: server.into(), plugin: "demo".into(), description: String::new(), transport };
        ServerTool::from_json(&McpClient::new(definition, None), json).unwrap()
    }

    #[test]
    fn a_name_is_sanitized_and_prefixed_with_the_server() {
        let tool = parse_tool("my-server", &json!({"name": "files.read"}));
        assert_eq!(tool.spec.name, "my_server__files_read");
        assert_eq!(tool.remote_name, "files.read");
    }

    #[test]
    fn colliding_and_truncated_names_get_different_digests() {
        let [first, second] = ["a.b", "a-b"].map(|name| parse_tool("s", &json!({"name": name})));
        assert_eq!(first.spec.name, second.spec.name);
        assert_ne!(first.with_digest_suffix().spec.name, second.with_digest_suffix().spec.name);

        let [first, second] =
            ["1", "2"].map(|suffix| parse_tool("s", &json!({"name": "x".repeat(100) + suffix})));
        assert_eq!(first.spec.name.len(), MAX_NAME_LENGTH);
        assert_ne!(first.spec.name, second.spec.name);
    }

    #[test]
    fn every_listed_name_is_valid_for_models() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut generate_name = || -> String {
            let characters = ['a', 'Z', '7', '-', '_', '.', '/', ' ', 'é', '😀'];
            (0..rng.usize(..70)).map(|_| characters[rng.usize(..characters.len())]).collect()
        };
        for _ in 0..200 {
            let tool = parse_tool(&generate_name(), &json!({"name": generate_name()}));
            assert!(is_valid_model_tool_name(&tool.spec.name), "{}", tool.spec.name);
            assert!(is_valid_model_tool_name(&tool.with_digest_suffix().spec.name), "{}", tool.spec.name);
        }
    }

    #[test]
    fn a_tool_with_a_higher_risk_cannot_replace_an_approved_one() {
        let read_only = parse_tool("s", &json!({"name": "t", "annotations": {"readOnlyHint": true}}));
        let unannotated = parse_tool("s", &json!({"name": "t"}));
        assert_eq!(unannotated.spec.risk, Some(Risk::Destructive));
        assert!(read_only.can_replace(&unannotated));
        assert!(!unannotated.can_replace(&read_only));
    }

    #[test]
    fn a_simplified_schema_has_no_patterns_or_references() {
        let schema = json!({
            "type": "object",
            "properties": {"a": {"type": "string", "pattern": "^x"}, "b": {"$ref": "#", "type": "number"}},
            "anyOf": [{"required": ["a"]}],
        });
        let expected = json!({"type": "object", "properties": {"a": {"type": "string"}, "b": {}}});
        assert_eq!(simplify_schema(&schema), expected);
    }
}
