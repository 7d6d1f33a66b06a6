//! The OpenDesk format: a module with an optional manifest. It is the default format.

mod capability;
mod manifest;
mod naming;
pub mod templates;

use std::path::{Path, PathBuf};

use semver::Version;

use crate::packages::{Declaration, HostProfile, Package, PluginFormat};
use crate::util::error::{Result, bail};

/// The engine identifies itself to plugins as this release of OpenDesk.
pub const HOST_PROFILE: HostProfile = HostProfile { version: "0.4.1", skill_bundle_name: "pluginMgr" };

#[derive(Debug)]
pub struct OpenDesk;

impl PluginFormat for OpenDesk {
    fn name(&self) -> &'static str {
        "opendesk"
    }

    fn detect(&self, path: &Path) -> Option<PathBuf> {
        Some(path.to_owned())
    }

    fn read_package(&self, path: PathBuf) -> Result<Package> {
        manifest::read_package(&path)
    }

    fn read_declared_id(&self, path: &Path) -> Option<String> {
        Some(manifest::read_provisional_id(path))
    }

    fn is_plugin_directory(&self, directory: &Path) -> bool {
        manifest::is_plugin_directory(directory)
    }

    fn check_versions(&self, declaration: &Declaration, host_version: &Version) -> Result<()> {
        if let Some(version) =
            declaration.api_version.as_ref().filter(|version| version.as_f64() != Some(1.0))
        {
            bail!(
                Incompatible,
                "plugin.api_version_unsupported: apiVersion is {version}, but this host has only \
                 version 1; set apiVersion to the number 1, or use a release of the plugin that does"
            );
        }
        if let Some(min) =
            declaration.min_host_version.as_ref().filter(|min| host_version.cmp_precedence(min).is_lt())
        {
            bail!(
                Incompatible,
                "plugin.opendesk_version_too_old: minOpenDeskVersion is {min}, but this host is \
                 version {host_version}; use an earlier release of the plugin"
            );
        }
        if let Some(max) =
            declaration.max_host_version.as_ref().filter(|max| host_version.cmp_precedence(max).is_gt())
        {
            bail!(
                Incompatible,
                "plugin.opendesk_version_too_new: maxOpenDeskVersion is {max}, but this host is \
                 version {host_version}; use a later release of the plugin"
            );
        }
        Ok(())
    }

    fn qualify_tool_name(&self, plugin_id: &str, name: &str) -> String {
        naming::qualify_tool_name(plugin_id, name)
    }

    fn qualify_command_name(&self, plugin_id: &str, name: &str) -> String {
        format!("{plugin_id}.{name}")
    }
}
