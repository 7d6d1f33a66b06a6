//! The definition of an MCP server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use deno_core::url::Url;
use serde::Serialize;

/// An MCP server that a plugin defines.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct McpServer {
    /// The server's name, which is unique among all plugins in a scope.
    pub name: String,
    /// The id of the plugin that defines the server.
    pub plugin: String,
    /// The server's description or, if its definition has none, its location.
    pub description: String,
    /// The transport that connects to the server.
    #[serde(flatten)]
    pub transport: McpTransport,
}

/// The transport of an MCP server. Its serialized form omits `env` and `headers`, which often contain
/// credentials.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "transport", rename_all = "camelCase")]
#[non_exhaustive]
pub enum McpTransport {
    /// A subprocess that communicates over standard input and output.
    Stdio {
        /// The program's name or path.
        command: String,
        /// The program's arguments.
        args: Vec<String>,
        /// The program's working directory. The default is the workspace.
        cwd: Option<PathBuf>,
        /// Environment variables to add for the program.
        #[serde(skip)]
        env: BTreeMap<String, String>,
    },
    /// The legacy transport of server-sent events.
    Sse {
        /// The URL of the event stream.
        url: String,
        /// Headers for every request.
        #[serde(skip)]
        headers: BTreeMap<String, String>,
    },
    /// Streamable HTTP.
    StreamableHttp {
        /// The URL of the endpoint.
        url: String,
        /// Headers for every request.
        #[serde(skip)]
        headers: BTreeMap<String, String>,
    },
}

impl McpTransport {
    /// The host and port of a remote server.
    pub(crate) fn host(&self) -> Option<String> {
        let (Self::Sse { url, .. } | Self::StreamableHttp { url, .. }) = self else { return None };
        let url = Url::parse(url).ok()?;
        Some(format!("{}:{}", url.host()?, url.port_or_known_default()?))
    }
}
