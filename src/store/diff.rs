//! Compares the files of a stage with those of the installed version.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::{Store, staging};
use crate::packages::{PackageLimits, digest, list_files};
use crate::util::error::Result;

/// The files that differ between a stage and the installed version. Paths are relative to the plugin's
/// directory, and sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileChanges {
    /// The files that only the stage has.
    pub added: Vec<String>,
    /// The files that only the installed version has.
    pub removed: Vec<String>,
    /// The files that both have, with different contents or modes.
    pub changed: Vec<String>,
}

impl Store {
    /// Compares the files of the stage with the id `stage` with those of the installed version. If no
    /// version is installed, all files count as added.
    ///
    /// It fails with `NotFound` if no pending stage has that id.
    pub async fn changed_files(&self, stage: &str) -> Result<FileChanges> {
        let stage = stage.to_owned();
        self.run_on_disk(move |disk| {
            let (_, new, staged) = disk.lease_version(|registry| {
                Ok(&registry.stages[staging::find_stage_index(registry, &stage)?])
            })?;
            let installed = disk.lease_version(|registry| Ok(&registry.get_record(&new.review.id)?.approved));
            // An unreadable installed version counts as empty, because a new stage is the way to repair
            // it.
            let mut old = installed
                .and_then(|(_, _, lease)| compute_file_digests(&lease.directory))
                .unwrap_or_default();
            let mut changes = FileChanges::default();
            for (name, digest) in compute_file_digests(&staged.directory)? {
                match old.remove(&name) {
                    None => changes.added.push(name),
                    Some(before) if before != digest => changes.changed.push(name),
                    Some(_) => {}
                }
            }
            Ok(FileChanges { removed: old.into_keys().collect(), ..changes })
        })
        .await
    }
}

fn compute_file_digests(directory: &Path) -> Result<BTreeMap<String, String>> {
    let files = list_files(directory, &PackageLimits::NONE)?.into_iter();
    files.map(|file| Ok((file.name, digest(&file.path, &PackageLimits::NONE)?))).collect()
}
