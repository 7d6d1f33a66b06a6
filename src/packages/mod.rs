//! A plugin as its files describe it, whatever its format. No plugin code runs here.

mod allowlist;
pub mod bundle;
pub mod declaration;
pub(crate) mod digest;
pub mod files;
mod format;
mod frontmatter;
mod installed_version;
mod interface;
pub(crate) mod mcp_server;
mod registry;
mod settings;
pub mod skill;
mod validate;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::types::mcp::McpServer;
use crate::types::skills::Skill;
use crate::util::error::{Result, error};
pub(crate) use allowlist::ContributionAllowlist;
pub(crate) use declaration::{Declaration, FailureMode, Filesystem, Permissions};
pub(crate) use digest::list_files;
pub use digest::{PackageLimits, digest};
pub(crate) use files::{PackageRoot, is_script, parse_object, read_json, read_text};
pub(crate) use format::{HostProfile, Invocation, PluginFormat};
pub(crate) use installed_version::InstalledVersion;
pub(crate) use interface::{DeclaredTool, Program};
pub use interface::{Interface, Method, View, ViewKind, ViewSize};
pub(crate) use registry::FormatRegistry;
pub(crate) use settings::Settings;
pub(crate) use validate::validate_package;
pub use validate::{Finding, Severity, Validation};

/// One version of a plugin, as its files describe it.
#[derive(Debug)]
pub(crate) struct Package {
    pub format: &'static dyn PluginFormat,
    /// The real path of the plugin's directory or, for a single-file plugin, of its file.
    pub path: PathBuf,
    pub root: PackageRoot,
    /// The entry module. `None` if the plugin has a native backend, or only static contributions.
    pub entry: Option<PathBuf>,
    /// The native backend for this platform, which replaces `entry`.
    pub program: Option<Program>,
    pub manifest: Option<Manifest>,
    pub interface: Arc<Interface>,
    /// Set if the operator configures the plugin through a file.
    pub settings: Option<Settings>,
    pub skills: Vec<Skill>,
    pub mcp_servers: Vec<McpServer>,
    /// Findings that do not prevent loading here, but may prevent installation in the format's original host.
    pub findings: Vec<Finding>,
    /// Set if the plugin is installed in the store.
    pub installed_version: Option<Arc<InstalledVersion>>,
    /// Set for an unmanaged plugin once it has [claimed](crate::policy::claims) its id.
    pub storage_id: OnceLock<String>,
    /// Set if `path` is an unpacked bundle.
    pub bundle: Option<bundle::BundleInfo>,
}

#[derive(Debug)]
pub(crate) struct Manifest {
    pub file: PathBuf,
    pub declaration: Declaration,
}

impl Package {
    /// Creates a package that owns the directory `root` and contains nothing. A format's reader then sets
    /// the fields that its format has.
    pub fn new(format: &'static dyn PluginFormat, root: PackageRoot) -> Self {
        Self {
            format,
            path: root.0.clone(),
            root,
            entry: None,
            program: None,
            manifest: None,
            interface: Arc::default(),
            settings: None,
            skills: Vec::new(),
            mcp_servers: Vec::new(),
            findings: Vec::new(),
            installed_version: None,
            storage_id: OnceLock::new(),
            bundle: None,
        }
    }

    /// False for a bundle that holds only bytecode.
    pub fn has_source(&self) -> bool {
        self.bundle.as_ref().is_none_or(|bundle| bundle.has_source)
    }

    /// The path by which the user refers to the plugin: its bundle, its directory or its single file.
    pub fn origin_path(&self) -> &Path {
        self.bundle.as_ref().map_or(&self.path, |bundle| &bundle.file)
    }

    /// The id in the manifest, if any.
    pub fn id(&self) -> Option<&str> {
        self.manifest.as_ref()?.declaration.id.as_deref()
    }

    /// Returns the real path of a registered skill's `directory`, which must be inside the plugin.
    pub fn resolve_skill_directory(&self, directory: &Path) -> Result<PathBuf, String> {
        let format_code = |suffix| format!("plugin.skill_directory_{suffix}: directory");
        match self.root.canonicalize_within(directory) {
            Ok(real_path) if real_path.is_dir() => Ok(real_path),
            Ok(real_path) => {
                Err(format!("{}: {} is not a directory", format_code("not_found"), real_path.display()))
            }
            Err(missing @ files::PathError::Missing(_)) => {
                Err(format!("{}: {missing}", format_code("not_found")))
            }
            Err(outside) => Err(format!("{}: {outside}", format_code("outside_root"))),
        }
    }

    /// Merges the declaration of the `entry` with the manifest's. Fails if their ids differ.
    pub fn merge_declaration(&self, entry: Declaration) -> Result<Declaration> {
        let Some(Manifest { file, declaration }) = &self.manifest else { return Ok(entry) };
        if let Some((in_manifest, in_entry)) = declaration.id.as_ref().zip(entry.id.as_ref())
            && in_manifest != in_entry
        {
            return Err(error!(
                InvalidPlugin,
                "plugin.id_mismatch: the entry's id is \"{in_entry}\", but {} says \
                 \"{in_manifest}\"; make the two the same",
                file.display()
            ));
        }
        Ok(entry.merge_with_manifest(declaration.clone()))
    }
}
