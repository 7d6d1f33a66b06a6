//! What a plugin declares, in the form that the scan compares with its code.

use std::collections::HashSet;
use std::path::PathBuf;

use isoplug_ops::grants::Programs;
use serde::{Deserialize, Serialize};

use crate::packages::{Declaration, Filesystem, Package, read_json};
use crate::types::mcp::McpTransport;

#[derive(Default, Serialize, Deserialize)]
pub struct Declared {
    /// The manifest or entry that has the declarations.
    pub file: PathBuf,
    pub hosts: Vec<String>,
    pub secrets: Vec<String>,
    pub programs: Programs,
    pub variables: Vec<String>,
    pub workspace: bool,
    pub intercept: bool,
    /// The names that it lists as its contributions, each after its field.
    pub names: Vec<(String, String)>,
    /// What the manifest itself uses, such as the address of an MCP server.
    pub in_use: Vec<String>,
    /// Whether it has skills, views or servers, whose scripts the scan does not read.
    pub has_other_scripts: bool,
}

impl Declared {
    pub fn new(file: PathBuf, declaration: &Declaration) -> Self {
        let permissions = declaration.permissions.clone().unwrap_or_default();
        let listed = declaration.allowlist.iter().flat_map(|listing| listing.names());
        Self {
            file,
            hosts: permissions.network,
            secrets: permissions.secrets,
            programs: permissions.exec,
            variables: permissions.env,
            workspace: !matches!(permissions.filesystem, Filesystem::None),
            intercept: permissions.intercept,
            names: listed.map(|(kind, name)| (format!("contributes.{kind}s"), name.clone())).collect(),
            in_use: Vec::new(),
            has_other_scripts: false,
        }
    }

    /// The length of its longest list.
    pub fn get_max_list_length(&self) -> usize {
        let program_count = if let Programs::Only(programs) = &self.programs { programs.len() } else { 0 };
        let lengths =
            [self.hosts.len(), self.secrets.len(), self.variables.len(), self.names.len(), self.in_use.len()];
        lengths.into_iter().fold(program_count, usize::max)
    }

    pub fn from_manifest(package: &Package) -> Option<Self> {
        let manifest = package.manifest.as_ref()?;
        let mut declared = Self::new(manifest.file.clone(), &manifest.declaration);
        declared.has_other_scripts = !(package.skills.is_empty()
            && package.mcp_servers.is_empty()
            && package.interface.views.is_empty());
        // The engine passes the settings to the backend without a request.
        declared.in_use.extend(package.interface.settings.iter().map(|setting| setting.key.clone()));
        for server in &package.mcp_servers {
            declared.in_use.push(match &server.transport {
                McpTransport::Stdio { command, .. } => command.clone(),
                McpTransport::Sse { url, .. } | McpTransport::StreamableHttp { url, .. } => url.clone(),
            });
        }
        Some(declared)
    }
}

/// The packages that a `package.json` lists.
pub struct Packages {
    pub file: PathBuf,
    /// Those that it needs in order to run.
    pub runtime_names: Vec<String>,
    pub all: HashSet<String>,
}

impl Packages {
    pub fn read(file: PathBuf) -> Option<Self> {
        let json = read_json(&file).ok()?;
        let list_keys =
            |key: &str| json[key].as_object().into_iter().flat_map(|listed| listed.keys().cloned());
        let keys = ["dependencies", "devDependencies", "peerDependencies", "optionalDependencies"];
        let all =
            keys.into_iter().flat_map(list_keys).chain(json["name"].as_str().map(String::from)).collect();
        Some(Self { runtime_names: list_keys("dependencies").collect(), all, file })
    }
}
