//! Reads a package's files, and keeps the paths that a manifest names inside the package.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::types::names::check_name;
use crate::util::error::{Result, bail, error};

/// The size limit for a manifest, a `SKILL.md` or a `config.json`.
pub const MAX_MANIFEST_BYTES: u64 = 1 << 20;

pub const SCRIPT_EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "cts"];

/// The real path of a plugin's directory.
#[derive(Clone, Debug)]
pub struct PackageRoot(pub PathBuf);

impl PackageRoot {
    /// Returns the real path of `path`, which must exist and be inside the plugin after following links.
    pub fn canonicalize_within(&self, path: &Path) -> Result<PathBuf, PathError> {
        let real_path =
            dunce::canonicalize(self.0.join(path)).map_err(|_| PathError::Missing(path.into()))?;
        if real_path.starts_with(&self.0) { Ok(real_path) } else { Err(PathError::Outside(path.into())) }
    }

    /// As [`PackageRoot::canonicalize_within`], for a path in a manifest, which must also be relative.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, PathError> {
        // Authors on Windows write backslashes.
        let path = PathBuf::from(path.replace('\\', "/"));
        if path.has_root() { Err(PathError::Absolute(path)) } else { self.canonicalize_within(&path) }
    }
}

/// Why a path does not name a file or directory inside the plugin.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0} does not exist; check the path, which starts at the plugin's directory")]
    Missing(PathBuf),
    #[error("{0} leads outside the plugin's directory; move the target inside")]
    Outside(PathBuf),
    #[error("{0} is an absolute path; give one relative to the plugin's directory")]
    Absolute(PathBuf),
}

pub fn is_script(path: &Path) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|extension| SCRIPT_EXTENSIONS.contains(&extension))
}

pub fn check_entry(entry: &Path) -> Result<()> {
    if !is_script(entry) || !entry.is_file() {
        let extensions = SCRIPT_EXTENSIONS.join(", .");
        bail!(
            InvalidPlugin,
            "{} cannot be an entry: name a file that ends in .{extensions}",
            entry.display()
        );
    }
    Ok(())
}

pub fn read_text(file: &Path) -> Result<String> {
    // Opening a named pipe would block indefinitely.
    let opened =
        if file.is_file() { File::open(file) } else { Err(io::Error::other("the path is not a file")) };
    let text = opened.and_then(|opened| crate::util::text::read_utf8(opened, MAX_MANIFEST_BYTES));
    text.map_err(|error| error!(InvalidPlugin, "cannot read {}: {error}", file.display()))
}

pub fn read_json(file: &Path) -> Result<Value> {
    parse_object(file, &read_text(file)?)
}

/// Returns the top-level `id` of the JSON `manifest` if it is a valid name, whatever the other fields hold.
pub fn read_manifest_id(manifest: &Path) -> Option<String> {
    read_json(manifest).ok()?["id"].as_str().filter(|id| check_name(id).is_ok()).map(String::from)
}

/// Parses the `text` of `file`.
pub fn parse_object(file: &Path, text: &str) -> Result<Value> {
    let file_name = file.display();
    match crate::util::json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => bail!(InvalidPlugin, "{file_name} must hold one JSON object"),
        Err(error) => {
            bail!(InvalidPlugin, "{file_name} is not valid JSON: {error}; correct the file")
        }
    }
}
