//! Format detection: reads a plugin or its id in whichever format it has, and finds plugins in a directory.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Package, PluginFormat, bundle, is_script};
use crate::util::error::{Result, bail, error};

/// The supported formats, in order of precedence. The last is the default, and detects every path.
///
/// All methods block on the file system.
#[derive(Clone, Copy)]
pub struct FormatRegistry(pub &'static [&'static dyn PluginFormat]);

impl FormatRegistry {
    /// Reads a plugin that will not run. A bundle is unpacked into a temporary directory, which is
    /// deleted when the package is dropped.
    pub fn read_package(self, path: &Path) -> Result<Package> {
        self.read_package_in(path, None)
    }

    /// Reads a plugin. A bundle is unpacked below `home`, the home of the engine that will run it.
    pub fn read_package_in(self, path: &Path, home: Option<&Path>) -> Result<Package> {
        if bundle::is_bundle(path) {
            bundle::read_bundle(self, path, home)
        } else {
            self.read_unbundled(path)
        }
    }

    pub(super) fn read_unbundled(self, path: &Path) -> Result<Package> {
        let real_path = dunce::canonicalize(path).map_err(|error| {
            error!(NotFound, "cannot open {}: {error}; name a plugin's directory or file", path.display())
        })?;
        if let Some(reason) = self.find_unsupported_reason(&real_path) {
            bail!(Incompatible, "{} {reason}", path.display());
        }
        let Some((format, detected_path)) = self.detect_format(&real_path) else {
            bail!(InvalidPlugin, "{} is not a plugin of any supported format", path.display());
        };
        format.read_package(detected_path)
    }

    /// Returns the id under which the plugin at `path` is listed until its real id is known.
    pub fn read_provisional_id(self, path: &Path) -> String {
        let real_path = dunce::canonicalize(path);
        let path = real_path.as_deref().unwrap_or(path);
        bundle::read_declared_id(path)
            .or_else(|| {
                let (format, detected_path) = self.detect_format(path)?;
                format.read_declared_id(&detected_path)
            })
            .or_else(|| self.0.last()?.read_declared_id(path))
            .unwrap_or_else(|| path.display().to_string())
    }

    /// Whether `directory` is itself a plugin, as opposed to a directory of plugins.
    pub fn is_plugin_directory(self, directory: &Path) -> bool {
        directory.is_dir() && self.0.iter().any(|format| format.is_plugin_directory(directory))
    }

    /// Lists the plugins directly inside `directory`, sorted by name, or none if it is itself a plugin.
    ///
    /// Each item is the absolute path of the directory entry, which may be a symbolic link, and the
    /// plugin's real path.
    pub fn discover_plugins(self, directory: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        if self.is_plugin_directory(directory) {
            return Ok(Vec::new());
        }
        let to_error =
            |error| error!(NotFound, "cannot list the plugins in {}: {error}", directory.display());
        let mut plugins = Vec::new();
        for entry in fs::read_dir(directory).map_err(to_error)? {
            let entry = entry.map_err(to_error)?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let path = entry.path();
            let is_plugin = if path.is_dir() {
                self.is_plugin_directory(&path)
            } else {
                is_script(&path) && !name.ends_with(".d.ts")
                    || self.find_unsupported_reason(&path).is_some()
                    || bundle::has_extension(&path)
            };
            if is_plugin && !name.starts_with('.') && name != "node_modules" {
                plugins.push((name, path));
            }
        }
        plugins.sort();
        let mut seen_paths = HashSet::new();
        Ok(plugins
            .into_iter()
            .filter_map(|(_, path)| Some((std::path::absolute(&path).ok()?, dunce::canonicalize(path).ok()?)))
            .filter(|(_, real_path)| seen_paths.insert(real_path.clone()))
            .collect())
    }

    fn detect_format(self, path: &Path) -> Option<(&'static dyn PluginFormat, PathBuf)> {
        self.0.iter().find_map(|&format| Some((format, format.detect(path)?)))
    }

    fn find_unsupported_reason(self, path: &Path) -> Option<&'static str> {
        self.0.iter().find_map(|format| format.find_unsupported_reason(path))
    }
}
