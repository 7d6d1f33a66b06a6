//! Separates the stored state of unmanaged plugins that declare the same id.
//!
//! Each such plugin has a storage id, which names its directories, settings and secrets. The first
//! claimant's is the plain id. A later one's is the id, `+` and a suffix.

mod claim;
mod file;

use std::path::{Path, PathBuf};

use crate::packages::{FormatRegistry, Package};
use crate::util::error::Result;
use crate::util::paths::{get_config_path, resolve_real_path, to_directory_name, to_storage_directory_name};
use claim::{Claim, Claimant};
use file::ClaimFile;

/// One unmanaged plugin's request for its storage id. All methods block.
pub struct ClaimRequest<'a> {
    pub home: &'a Path,
    /// Reads the plugins that hold other claims.
    pub formats: FormatRegistry,
    pub id: &'a str,
    pub package: &'a Package,
    /// The absolute path that the plugin was loaded by, with symbolic links unresolved.
    pub load_path: &'a Path,
}

impl ClaimRequest<'_> {
    /// Whether `scope` has data or settings under the id that no plugin has claimed yet.
    pub fn has_unclaimed_data(&self, scope: &str) -> bool {
        let name = to_directory_name(self.id);
        let data_directory = self.home.join("data").join(to_directory_name(scope)).join(&name);
        let settings_file = self.home.join("store").join(name + "+unmanaged.settings.json");
        self.open_scope_claims(scope).read().is_ok_and(|claims| claims.is_empty())
            && (data_directory.exists() || settings_file.exists())
    }

    /// Returns the storage id for the plugin's state in `scope`.
    pub fn claim_storage_id(&self, scope: &str) -> Result<String> {
        let (claim, previous_path) = self.claim_in_file(&self.open_scope_claims(scope))?;
        if let Some(previous_path) = previous_path.filter(|_| self.package.id().is_none()) {
            self.move_home_directory(scope, &previous_path);
        }
        Ok(claim.to_storage_id(self.id))
    }

    /// Returns the path of the plugin's `config.json`, which all scopes share. `is_in_store` says
    /// whether an installed plugin has the id, or has left data under it.
    pub fn claim_config_file(&self, is_in_store: bool) -> Result<PathBuf> {
        let directory = self.home.join("plugins").join(self.id);
        let default_file = get_config_path(self.home, self.id);
        if resolve_real_path(&directory) == self.package.path {
            return Ok(default_file);
        }
        let (claim, _) = self.claim_in_file(&open_config_claims(self.home, self.id))?;
        if claim.suffix.is_some() {
            return Ok(get_config_path(self.home, &to_storage_directory_name(&claim.to_storage_id(self.id))));
        }
        let unmanaged_file = get_unmanaged_config_file(self.home, self.id);
        let is_displaced = is_in_store
            || self.formats.is_plugin_directory(&directory)
            || unmanaged_file.exists() && !default_file.exists();
        Ok(if is_displaced { unmanaged_file } else { default_file })
    }

    fn open_scope_claims(&self, scope: &str) -> ClaimFile {
        ClaimFile::new(self.home, &Path::new("scopes").join(to_directory_name(scope)), self.id)
    }

    /// Returns the plugin's claim and, if the plugin was moved, its previous path.
    fn claim_in_file(&self, file: &ClaimFile) -> Result<(Claim, Option<PathBuf>)> {
        let claimant = Claimant::new(self.formats, self.id, self.package, self.load_path);
        file.update(|claims| claimant.update_claims(claims))
    }

    /// A plugin without a manifest has a `HOME` that is named by its path, as its id is known too late.
    fn move_home_directory(&self, scope: &str, previous_path: &Path) {
        let scope_directory = self.home.join("data").join(to_directory_name(scope));
        let [source, target] = [previous_path, self.package.origin_path()]
            .map(|path| scope_directory.join(to_directory_name(&path.to_string_lossy())));
        if !target.exists() {
            let _ = std::fs::rename(source, target);
        }
    }
}

/// The path of the unmanaged plugin that claimed `<home>/plugins/<id>/config.json`. It blocks.
#[cfg(feature = "store")]
pub fn find_config_file_claimant(home: &Path, id: &str) -> Option<PathBuf> {
    let claims = open_config_claims(home, id).read().ok()?;
    claims.into_iter().find(|claim| claim.suffix.is_none()).map(|claim| claim.path.into())
}

/// The first claimant's `config.json`, when another plugin has the default one.
pub fn get_unmanaged_config_file(home: &Path, id: &str) -> PathBuf {
    get_config_path(home, &format!("{id}+unmanaged"))
}

fn open_config_claims(home: &Path, id: &str) -> ClaimFile {
    ClaimFile::new(home, Path::new("config"), id)
}
