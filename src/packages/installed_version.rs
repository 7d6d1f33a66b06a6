//! An approved version of an installed plugin, as opposed to a plugin that is loaded by path.

#![cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store installs plugins"))]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::grants::{Grants, Programs};
use serde_json::{Map, Value};

use super::{Declaration, FormatRegistry, Package, PackageLimits, digest};
use crate::util::error::{Result, bail};

/// The files that a person approved, with the grants and the options that they run with.
#[derive(Debug)]
pub struct InstalledVersion {
    pub id: String,
    pub directory: PathBuf,
    /// The name of the plugin's file in `directory`, or `None` if the plugin is the directory.
    pub file: Option<String>,
    pub digest: String,
    /// The fingerprint of the plugin's origin, which is part of the name of each saved secret.
    pub origin: String,
    /// Selects its [directories](crate::util::paths::to_installed_directory_name).
    pub data_generation: u32,
    pub capabilities: Vec<String>,
    pub grants: Grants,
    pub options: Map<String, Value>,
    /// Whether it is an update that has never started.
    pub is_unverified_update: bool,
}

impl InstalledVersion {
    /// Fails unless the files are those that were approved. It blocks.
    pub fn verify_digest(&self) -> Result<()> {
        let message = match digest(&self.directory, &PackageLimits::NONE) {
            Ok(actual_digest) if actual_digest == self.digest => return Ok(()),
            Ok(actual_digest) => format!("their digest is {actual_digest}, not {}", self.digest),
            Err(error) => error.to_string(),
        };
        bail!(
            InvalidPlugin,
            "plugin.integrity_mismatch: the files in {} are not those that were reviewed ({message}); \
             install the plugin again",
            self.directory.display()
        )
    }

    /// Verifies the files, and reads them as [`FormatRegistry::read_package_in`] does. It blocks.
    pub fn read_package(self: Arc<Self>, formats: FormatRegistry, home: Option<&Path>) -> Result<Package> {
        self.verify_digest()?;
        let path = self.file.as_ref().map_or(self.directory.clone(), |file| self.directory.join(file));
        Ok(Package { installed_version: Some(self), ..formats.read_package_in(&path, home)? })
    }

    /// Returns the grants, with the paths of a bundle's own programs rebased to where `package` is
    /// unpacked.
    pub fn resolve_grants(&self, package: &Package) -> Grants {
        let mut grants = self.grants.clone();
        if let Programs::Only(programs) = &mut grants.exec {
            for program in programs.iter_mut().filter(|_| package.bundle.is_some()) {
                if let Ok(relative_path) = Path::new(program).strip_prefix(&self.directory) {
                    *program = package.root.0.join(relative_path).display().to_string();
                }
            }
        }
        grants
    }

    /// Fails if `declaration` has another id than the approved one, which was read without running the
    /// code.
    pub fn check_id(&self, declaration: &Declaration) -> Result<()> {
        match declaration.id.as_ref().filter(|id| **id != self.id) {
            Some(id) => bail!(
                InvalidPlugin,
                "plugin.id_mismatch: the plugin was approved as \"{}\", but calls itself \"{id}\"",
                self.id
            ),
            None => Ok(()),
        }
    }
}
