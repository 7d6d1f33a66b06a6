//! Classifies the paths that commands receive or search.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Lists the plugins in the directory `path`. The list is empty if `path` is itself a plugin.
pub fn discover_plugins(path: &Path) -> Vec<PathBuf> {
    isoplug::package::discover(path).unwrap_or_default()
}

/// Whether `name` is that of a dependency directory, a hidden file, an editor's temporary file or a log.
pub fn is_ignored_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name == "node_modules" || name.starts_with(['.', '#']) || name.ends_with('~') || name.ends_with(".log")
}
