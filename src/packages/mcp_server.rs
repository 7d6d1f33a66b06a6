//! The definitions of the MCP servers that plugins contribute.

use std::collections::BTreeMap;
use std::path::PathBuf;

use deno_core::url::Url;
use serde::Deserialize;
use serde_json::Value;

use super::PackageRoot;
use crate::types::mcp::{McpServer, McpTransport};
use crate::types::names::check_name;
use crate::util::json::from_json;

/// A definition as written. It is flat so that an error can name its field.
#[derive(Deserialize)]
struct Definition {
    name: String,
    description: Option<String>,
    transport: TransportKind,
    #[serde(default)]
    command: String,
    #[serde(default)]
    args: Vec<String>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum TransportKind {
    Stdio,
    Sse,
    StreamableHttp,
}

impl McpServer {
    pub(crate) fn parse(json: &Value) -> Result<Self, String> {
        let Definition { name, description, transport, command, args, cwd, env, url, headers } =
            from_json(json)?;
        let name = name.trim().to_owned();
        let command = command.trim().to_owned();
        check_name(&name).map_err(|rule| format!("name: {rule}"))?;
        let url = match Url::parse(&url) {
            Ok(parsed) if matches!(parsed.scheme(), "http" | "https") => Ok(parsed.into()),
            _ => Err(format!("url: \"{url}\" is not an absolute URL; start the URL with https://")),
        };
        let transport = match transport {
            TransportKind::Stdio if command.is_empty() => {
                return Err("command: name the program to start".into());
            }
            TransportKind::Stdio => McpTransport::Stdio { command, args, cwd, env },
            TransportKind::Sse => McpTransport::Sse { url: url?, headers },
            TransportKind::StreamableHttp => McpTransport::StreamableHttp { url: url?, headers },
        };
        let description = description.unwrap_or_else(|| match &transport {
            McpTransport::Stdio { command, .. } => format!("MCP server started with {command}"),
            // The rest of a URL may contain an API key.
            remote => format!("MCP server at {}", remote.host().unwrap_or_default()),
        });
        Ok(Self { name, plugin: String::new(), description, transport })
    }

    /// Resolves the paths of a definition in a manifest, which must stay inside the plugin.
    pub(crate) fn resolve_paths(mut self, root: &PackageRoot) -> Result<Self, String> {
        let McpTransport::Stdio { command, cwd, .. } = &mut self.transport else { return Ok(self) };
        if command.starts_with("./") || command.starts_with("../") {
            let file = root.resolve(command).map_err(|error| format!("command: {error}"))?;
            if !file.is_file() {
                return Err(format!("command: {command} is not a file"));
            }
            *command = file.to_string_lossy().into_owned();
        }
        if let Some(cwd) = cwd {
            *cwd = root.resolve(&cwd.to_string_lossy()).map_err(|error| format!("cwd: {error}"))?;
            if !cwd.is_dir() {
                return Err(format!("cwd: {} is not a directory", cwd.display()));
            }
        }
        Ok(self)
    }
}
