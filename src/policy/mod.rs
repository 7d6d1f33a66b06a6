//! Derives a plugin's policy from the agent's trust and the plugin's declarations.

pub mod claims;
mod load;
mod version_source;

use std::path::{Path, PathBuf};

use isoplug_ops::grants::{Environment, PluginDirectories, Policy};

use crate::packages::{Declaration, Package};
use crate::types::extensions::Extensions;
use crate::util::paths::{to_directory_name, to_installed_directory_name, to_storage_directory_name};
#[cfg(feature = "store")]
pub(crate) use load::resolve_real_paths;
pub use load::{Load, Trust};
pub use version_source::{Lease, VersionSource};

/// The directories in the engine's home that stay denied even if an enclosing directory is granted.
const DENIED_DIRECTORY_NAMES: [&str; 8] =
    ["bundles", "cache", "claims", "data", "logs", "plugins", "store", "tmp"];

/// The scope that a plugin runs in.
#[derive(Clone, Copy)]
pub struct ScopeContext<'a> {
    /// The engine's home directory.
    pub home: &'a Path,
    pub name: &'a str,
    pub workspace: &'a Path,
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store reads it"))]
    pub engine_extensions: &'a Extensions,
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store reads it"))]
    pub extensions: &'a Extensions,
}

/// Returns the policy of the plugin `plugin_id`, from its `load` and from what it has declared so far.
pub(crate) fn resolve(
    scope: ScopeContext<'_>,
    plugin_id: &str,
    load: &Load,
    package: &Package,
    declaration: &Declaration,
) -> Policy {
    let home = scope.home;
    let get_directory =
        |kind: &str, name: &str| home.join(kind).join(to_directory_name(scope.name)).join(name);
    // Without a manifest the id is unknown while the entry runs, and `HOME` must not move later.
    let directory_name = match &package.installed_version {
        Some(approval) => Some(to_installed_directory_name(&approval.id, approval.data_generation)),
        None => package.storage_id.get().map(|storage_id| to_storage_directory_name(storage_id)),
    };
    let stable_name = (directory_name.clone())
        .filter(|_| package.id().is_some() || package.installed_version.is_some())
        .unwrap_or_else(|| to_directory_name(&package.origin_path().to_string_lossy()));
    let grants = load.resolve_grants(package, declaration, scope.workspace);
    let directories = PluginDirectories {
        data: directory_name.filter(|_| declaration.id.is_some()).map(|name| get_directory("data", &name)),
        home: get_directory("data", &stable_name),
        temp: get_directory("tmp", &stable_name),
    };
    Policy {
        plugin: plugin_id.to_owned(),
        environment: Environment::capture(&grants, &directories),
        grants,
        package: package.path.clone(),
        is_immutable: package.installed_version.is_some() || package.bundle.is_some(),
        workspace: scope.workspace.to_owned(),
        own_directories: directories,
        // `/proc` exposes the host's environment and memory.
        denied_directories: list_denied_directories(home).chain(["/proc".into()]).collect(),
        protected_paths: Vec::new(),
    }
}

pub(crate) fn list_denied_directories(home: &Path) -> impl Iterator<Item = PathBuf> {
    DENIED_DIRECTORY_NAMES.iter().map(|name| home.join(name))
}
