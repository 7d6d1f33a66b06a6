//! A skill, as a plugin describes it.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value};

use super::mcp::McpServer;
use super::names::check_name;
use super::tools::ToolSpec;

/// Instructions that a user or the model can load.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Skill {
    /// The skill's name, which is unique among all plugins in a scope.
    pub name: String,
    /// The id of the plugin that registered the skill.
    pub plugin: String,
    /// A description of when to use the skill.
    pub description: String,
    /// The instructions, in Markdown.
    pub body: String,
    /// The directory of the skill's scripts and references.
    pub directory: Option<PathBuf>,
    /// All fields of the skill's frontmatter.
    pub frontmatter: Map<String, Value>,
    /// Whether a user may load the skill. The default is `true`.
    pub user_invocable: bool,
    /// Whether the model may load the skill. The default is `true`.
    pub model_invocable: bool,
    /// The skill's private tools, for [`Scope::call_skill_tool`](crate::Scope::call_skill_tool).
    pub tools: Vec<ToolSpec>,
    /// The skill's private MCP servers.
    pub mcp_servers: Vec<McpServer>,
}

impl Skill {
    /// Takes the name, the description and the two flags from `frontmatter`.
    pub(crate) fn new(
        frontmatter: Map<String, Value>,
        body: String,
        directory: Option<PathBuf>,
    ) -> Result<Self, String> {
        let read_text = |field| {
            let text = frontmatter.get(field).and_then(Value::as_str).map(str::trim);
            text.filter(|text| !text.is_empty())
                .ok_or(format!("{field}: the value must be text that is not blank"))
        };
        let read_flag = |field, default| match frontmatter.get(field) {
            None | Some(Value::Null) => Ok(default),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(other) => (other.as_str().and_then(|text| text.parse().ok()))
                .ok_or(format!("{field}: write true or false, not {other}")),
        };
        check_name(read_text("name")?).map_err(|message| format!("name: {message}"))?;
        Ok(Self {
            name: read_text("name")?.to_owned(),
            plugin: String::new(),
            description: read_text("description")?.to_owned(),
            user_invocable: read_flag("user-invocable", true)?,
            model_invocable: !read_flag("disable-model-invocation", false)?,
            body,
            directory,
            frontmatter,
            tools: Vec::new(),
            mcp_servers: Vec::new(),
        })
    }
}
