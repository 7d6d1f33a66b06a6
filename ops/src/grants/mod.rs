//! A plugin's permissions, and the checks on every file, network and process access from its isolate.

mod denial;
mod environment;
mod files;
pub(crate) mod network;
mod programs;
mod set;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use denial::{Denial, DenialCause};
pub use environment::Environment;
pub use files::{Access, CheckedPath, FileError, Files, LastLink};
pub(crate) use files::{FileResult, OpenFile, OpenFlags, get_file_type};
pub use network::{BadHostPattern, HostPattern, Network};
pub use programs::{CheckedProgram, Invocation};
pub use set::Grant;

/// The permissions that a plugin has in addition to those of every plugin. The default grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grants {
    /// Hosts that the plugin may connect to, such as `api.example.com` or `*.example.org:8443`.
    pub network: Vec<String>,
    /// Files and directories that the plugin may read.
    pub read: Vec<PathBuf>,
    /// Files and directories that the plugin may read and write.
    pub write: Vec<PathBuf>,
    /// Names of the host's environment variables that the plugin may read.
    pub env: Vec<String>,
    /// Ids of the secrets that the plugin may request.
    pub secrets: Vec<String>,
    /// Programs that the plugin may start as child processes.
    pub exec: Programs,
    /// What the plugin's views may do outside their frames.
    #[serde(default)]
    pub ui: Vec<UiPermission>,
    /// Whether the bytecode in the plugin's bundle is run. V8 does not verify bytecode, so this needs as
    /// much trust as running a program. A manifest cannot request it.
    #[serde(default)]
    pub bytecode: bool,
    /// Whether its hooks may change or approve calls to tools that are not its own, and read or change
    /// a shell's environment. With a shell tool in the agent, this amounts to running programs.
    #[serde(default)]
    pub intercept: bool,
}

/// An action that a view may request from the page that embeds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum UiPermission {
    /// Show a short message.
    Notifications,
    /// Put text on the clipboard.
    ClipboardWrite,
    /// Open a web address, once the user confirms.
    ExternalLinks,
}

/// The programs that a plugin may start. No permission or limit applies to a started program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Programs {
    /// Only the listed programs, each given by name or by path.
    Only(Vec<String>),
    /// Any program, and the shell.
    Any,
}

impl Default for Programs {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl Grants {
    /// Returns the empty set of grants.
    pub fn none() -> Self {
        Self::default()
    }

    /// Allows connections to `host`, a pattern such as `api.example.com` or `*.example.org:8443`. A pattern
    /// without a port covers every port.
    #[must_use]
    pub fn network(mut self, host: impl Into<String>) -> Self {
        self.network.push(host.into());
        self
    }

    /// Checks that each entry of `network` is a valid host pattern, as loading a plugin does. The error
    /// describes the first invalid entry.
    pub fn check_hosts(&self) -> Result<(), BadHostPattern> {
        self.network.iter().try_for_each(|host| host.parse::<HostPattern>().map(drop))
    }

    /// Allows reading the file or directory at `path`.
    #[must_use]
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Allows reading and writing the file or directory at `path`.
    #[must_use]
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Allows reading the host's environment variable `name`.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>) -> Self {
        self.env.push(name.into());
        self
    }

    /// Allows requesting the secret `id`.
    #[must_use]
    pub fn secret(mut self, id: impl Into<String>) -> Self {
        self.secrets.push(id.into());
        self
    }

    /// Allows starting `program`.
    #[must_use]
    pub fn exec(mut self, program: impl Into<String>) -> Self {
        if let Programs::Only(programs) = &mut self.exec {
            programs.push(program.into());
        }
        self
    }

    /// Allows starting any program, and the shell.
    #[must_use]
    pub fn exec_any(mut self) -> Self {
        self.exec = Programs::Any;
        self
    }

    /// Allows the plugin's views to use `permission`.
    #[must_use]
    pub fn ui(mut self, permission: UiPermission) -> Self {
        self.ui.push(permission);
        self
    }

    /// Sets [`Grants::intercept`](field@Grants::intercept).
    #[must_use]
    pub fn intercept(mut self) -> Self {
        self.intercept = true;
        self
    }
}

/// The complete permissions of one running plugin. All paths are canonical.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// The plugin's id, which denials include.
    pub plugin: String,
    /// What was declared and trusted, or granted by the operator.
    pub grants: Grants,
    /// The plugin's own package: a directory, or a single file.
    pub package: PathBuf,
    /// Whether the package is in the store or from a bundle, so that it is read-only and contains all its
    /// dependencies.
    pub is_immutable: bool,
    /// The directory that the plugin sees as its working directory.
    pub workspace: PathBuf,
    /// The initial contents of `process.env`.
    pub environment: Environment,
    /// The directories that belong to this plugin alone.
    pub own_directories: PluginDirectories,
    /// Directories that are denied even inside a granted directory.
    pub denied_directories: Vec<PathBuf>,
    /// The code of loaded plugins, which stays read-only even inside a writable directory.
    pub protected_paths: Vec<PathBuf>,
}

/// The directories that a plugin may write to without a grant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PluginDirectories {
    /// The persistent data directory. It is `None` until the plugin's id is known.
    pub data: Option<PathBuf>,
    /// The value of the plugin's `HOME`.
    pub home: PathBuf,
    /// The value of the plugin's `TMPDIR`.
    pub temp: PathBuf,
}
