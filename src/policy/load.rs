//! What the agent specifies when it loads a plugin, and the grants that result from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::grants::{Grants, Programs};
use serde_json::Value;

use super::VersionSource;
use crate::packages::{Declaration, Filesystem, Package};
use crate::types::capability::Capability;
use crate::types::isolation::Isolation;
use crate::util::error::{Result, bail};
use crate::util::limits::Limits;
use crate::util::paths::resolve_real_path;

/// How far the agent trusts what a plugin declares. There is no default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Trust {
    /// The plugin gets the hosts, the workspace access and the secrets that it declares.
    /// Programs, environment variables and `intercept` always need an explicit grant.
    Declared,
    /// The plugin gets what it declares, and these grants as well.
    DeclaredAnd(Grants),
    /// The plugin gets these grants, whatever it declares, except programs that its own list leaves out.
    Only(Grants),
}

/// A plugin to load, with its trust, grants, options and limits.
#[derive(Clone, Debug)]
pub struct Load {
    pub(crate) path: PathBuf,
    /// For a discovered plugin, its entry in the directory, which may be a symbolic link to `path`.
    pub(crate) directory_entry: Option<PathBuf>,
    /// Set for an installed plugin, whose `path` is only a name.
    pub(crate) version_source: Option<Arc<dyn VersionSource>>,
    trust: Trust,
    cap: Option<Grants>,
    pub(crate) options: Option<Value>,
    capabilities: Option<Vec<Capability>>,
    pub(crate) required: bool,
    pub(crate) limits: Option<Limits>,
    pub(crate) isolation: Option<Isolation>,
}

impl Load {
    /// Creates the load of the plugin whose directory or single file is at `path`. A relative `path`
    /// starts at the current directory. `trust` determines the plugin's grants.
    pub fn new(path: impl AsRef<Path>, trust: Trust) -> Self {
        // Symbolic links stay unresolved, so that each reload follows them again.
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        let trust = match trust {
            Trust::Declared => Trust::Declared,
            Trust::DeclaredAnd(grants) => Trust::DeclaredAnd(resolve_real_paths(grants)),
            Trust::Only(grants) => Trust::Only(resolve_real_paths(grants)),
        };
        Self {
            path,
            directory_entry: None,
            version_source: None,
            trust,
            cap: None,
            options: None,
            capabilities: None,
            required: false,
            limits: None,
            isolation: None,
        }
    }

    /// Sets `ctx.options`. It replaces any value that [`Builder::options`](crate::Builder::options) has
    /// for the plugin's id.
    #[must_use]
    pub fn options(self, options: Value) -> Self {
        Self { options: Some(options), ..self }
    }

    /// Adds `grants` to the plugin's grants.
    #[must_use]
    pub fn grant(self, grants: Grants) -> Self {
        let additional = resolve_real_paths(grants);
        let trust = match self.trust {
            Trust::Declared => Trust::DeclaredAnd(additional),
            Trust::DeclaredAnd(grants) => Trust::DeclaredAnd(grants.union(&additional)),
            Trust::Only(grants) => Trust::Only(grants.union(&additional)),
        };
        Self { trust, ..self }
    }

    /// Allows only the `approved` capabilities. A plugin that requests another is disabled. By default,
    /// all capabilities are allowed.
    #[must_use]
    pub fn capabilities(self, approved: impl IntoIterator<Item = Capability>) -> Self {
        Self { capabilities: Some(approved.into_iter().collect()), ..self }
    }

    /// Sets an upper bound on the plugin's grants, whatever it declares or its [`Trust`] adds. The cap
    /// itself grants nothing. A host or a directory that `max_grants` covers in part is narrowed to that
    /// part. By default there is no cap.
    #[must_use]
    pub fn cap(self, max_grants: Grants) -> Self {
        Self { cap: Some(resolve_real_paths(max_grants)), ..self }
    }

    /// Denies all tool calls in the scope while this plugin is not active, for whatever reason.
    #[must_use]
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Sets the plugin's limits. The default is the engine's limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Sets the plugin's isolation. The default is the engine's isolation.
    #[must_use]
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation: Some(isolation), ..self }
    }

    pub(crate) fn check_grants(&self) -> Result<()> {
        if let Some(Err(message)) = self.cap.as_ref().map(Grants::check_hosts) {
            bail!(InvalidInput, "the network cap {message}");
        }
        let (Trust::DeclaredAnd(grants) | Trust::Only(grants)) = &self.trust else { return Ok(()) };
        grants.check_hosts().or_else(|message| bail!(InvalidInput, "the network grant {message}"))
    }

    pub(crate) fn check_capabilities(&self, package: &Package, requested: &[Capability]) -> Result<()> {
        let is_approved = |capability: &Capability| {
            self.capabilities.iter().all(|approved| approved.contains(capability))
                && package
                    .installed_version
                    .iter()
                    .all(|version| version.capabilities.contains(&capability.to_string()))
        };
        let Some(extra) = requested.iter().find(|capability| !is_approved(capability)) else { return Ok(()) };
        bail!(
            PermissionDenied,
            "plugin.capability_not_granted: the plugin asks for \"{extra}\", which was not \
             approved; approve it, or take it out of the plugin's capabilities"
        )
    }

    pub(crate) fn resolve_grants(
        &self,
        package: &Package,
        declaration: &Declaration,
        workspace: &Path,
    ) -> Grants {
        let trusted = self.list_trusted_grants(declaration, workspace);
        let trusted = package
            .installed_version
            .iter()
            .fold(trusted, |grants, version| grants.union(&version.resolve_grants(package)));
        let mut grants = self.cap.iter().fold(trusted, |grants, cap| grants.intersection(cap));
        if let Some(permissions) = &declaration.permissions {
            grants.exec = grants.exec.narrowed_to(&permissions.exec);
        }
        grants
    }

    /// `approved`, with the grants that this load adds and under its cap.
    #[cfg(all(feature = "views", feature = "store"))]
    pub(crate) fn adjust_grants(&self, approved: &Grants) -> Grants {
        let grants = match &self.trust {
            Trust::Declared => approved.clone(),
            Trust::DeclaredAnd(explicit) | Trust::Only(explicit) => approved.union(explicit),
        };
        self.cap.iter().fold(grants, |grants, cap| grants.intersection(cap))
    }

    fn list_trusted_grants(&self, declaration: &Declaration, workspace: &Path) -> Grants {
        let (mut grants, declared) = match &self.trust {
            Trust::Declared => (Grants::none(), declaration.permissions.as_ref()),
            Trust::DeclaredAnd(explicit) => (explicit.clone(), declaration.permissions.as_ref()),
            Trust::Only(explicit) => (explicit.clone(), None),
        };
        let Some(declared) = declared else { return grants };
        grants.network.extend_from_slice(&declared.network);
        grants.secrets.extend_from_slice(&declared.secrets);
        grants.ui.extend_from_slice(&declared.ui);
        match declared.filesystem {
            Filesystem::None => grants,
            Filesystem::Read => grants.read(workspace),
            Filesystem::Write => grants.write(workspace),
        }
    }
}

/// Resolves the symbolic links in `grants` once, so that each grant has the same target after a restart.
pub(crate) fn resolve_real_paths(mut grants: Grants) -> Grants {
    for path in grants.read.iter_mut().chain(&mut grants.write) {
        *path = resolve_real_path(path);
    }
    if let Programs::Only(programs) = &mut grants.exec {
        for program in programs.iter_mut().filter(|program| program.contains(std::path::is_separator)) {
            // A program's links stay unresolved, because its behaviour may depend on the name that it is
            // started by.
            let absolute = std::path::absolute(&program).unwrap_or_default();
            *program = absolute.to_string_lossy().into_owned();
        }
    }
    grants
}
