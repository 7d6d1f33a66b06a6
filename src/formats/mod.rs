//! The plugin formats. Each has a directory here that implements [`PluginFormat`](crate::packages::PluginFormat),
//! an entry in [`FORMATS`], and a JavaScript adapter in `js/formats`.

mod echo;
mod nexa;
mod opendesk;
pub mod scaffold;
mod templates;

use std::path::{Path, PathBuf};

use crate::packages::FormatRegistry;
use crate::util::error::Result;
pub use opendesk::HOST_PROFILE;

/// The supported formats, in order of precedence. OpenDesk needs no manifest, so it stays last.
pub const FORMATS: FormatRegistry = FormatRegistry(&[&echo::Echo, &nexa::Nexa, &opendesk::OpenDesk]);

/// Returns the real paths of the plugins directly inside `directory`, sorted by name. If `directory`
/// is itself a plugin, the list is empty. This function blocks.
///
/// # Errors
///
/// Fails with [`NotFound`](crate::ErrorKind::NotFound) if `directory` cannot be listed.
pub fn discover(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(FORMATS.discover_plugins(directory)?.into_iter().map(|(_, real_path)| real_path).collect())
}
