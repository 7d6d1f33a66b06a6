//! The trait that each plugin format implements.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use semver::Version;
use serde_json::{Map, Value};

use super::{Declaration, Package, Program};
use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::BootstrapOptions;
use crate::util::error::{Result, bail};
use crate::util::time::Timestamp;

/// Everything that differs between plugin formats. A format must implement the first four methods.
///
/// Each `path` is a real path. The methods that take one block on the file system.
pub trait PluginFormat: Debug + Sync {
    /// The lowercase name, which selects the adapter in `js/formats`.
    fn name(&self) -> &'static str;

    /// If `path` is a plugin of this format, returns the path to read it from, usually its manifest.
    fn detect(&self, path: &Path) -> Option<PathBuf>;

    /// Reads the plugin at the `path` that [`detect`](Self::detect) returned.
    fn read_package(&self, path: PathBuf) -> Result<Package>;

    /// Reads only the id of the plugin at the `path` that [`detect`](Self::detect) returned, even if
    /// the plugin is otherwise invalid.
    fn read_declared_id(&self, path: &Path) -> Option<String>;

    /// Whether discovery treats the existing `directory` as one plugin.
    fn is_plugin_directory(&self, directory: &Path) -> bool {
        self.detect(directory).is_some()
    }

    /// If `path` is a plugin file of this format that the engine cannot read, returns the reason, as
    /// the predicate of a sentence about `path`. Discovery lists the file, so that its load fails visibly.
    fn find_unsupported_reason(&self, _path: &Path) -> Option<&'static str> {
        None
    }

    /// Fails if `declaration` requires another plugin API, or a host other than `host_version`.
    fn check_versions(&self, _declaration: &Declaration, _host_version: &Version) -> Result<()> {
        Ok(())
    }

    /// Returns the name under which the tool `name` of the plugin `plugin_id` is listed.
    fn qualify_tool_name(&self, _plugin_id: &str, name: &str) -> String {
        name.to_owned()
    }

    /// Returns the name under which the command `name` of the plugin `plugin_id` is listed.
    fn qualify_command_name(&self, _plugin_id: &str, name: &str) -> String {
        name.to_owned()
    }

    /// Adds the fields that only this format's adapter reads to the JSON object that `setup` receives.
    fn extend_setup_context(&self, _context: &mut Value, _package: &Package, _declaration: &Declaration) {}

    /// Returns the parameters for a call of a [`Method`](super::Method) that the manifest declares.
    fn encode_invocation(&self, invocation: Invocation<'_>) -> Value {
        invocation.arguments.clone()
    }

    /// Starts the runner for `program`, the native backend of `package`. Call it on the engine thread.
    fn start_native_runner(
        &self,
        _package: Arc<Package>,
        _program: Program,
        _options: BootstrapOptions,
        _host: Arc<dyn Host>,
    ) -> Result<Box<dyn Runner>> {
        bail!(InvalidPlugin, "the format \"{}\" does not support native backends", self.name())
    }
}

/// One call of a [`Method`](super::Method) that a manifest declares.
pub struct Invocation<'a> {
    pub arguments: &'a Value,
    /// The session of the view that makes the call. `None` for a tool call.
    pub view_session: Option<&'a str>,
    pub workspace_id: &'a str,
    pub workspace_directory: &'a Path,
    /// Whether the plugin may be told `workspace_directory`.
    pub exposes_workspace_path: bool,
    pub deadline: Timestamp,
    /// The resolved values of the plugin's settings.
    pub settings: Map<String, Value>,
}

/// The values with which the engine identifies itself to plugins, whatever their format.
pub struct HostProfile {
    /// The default of [`Builder::host_version`](crate::Builder::host_version).
    pub version: &'static str,
    /// The `bundle_name` that skill hooks receive for a plugin's skill.
    pub skill_bundle_name: &'static str,
}
