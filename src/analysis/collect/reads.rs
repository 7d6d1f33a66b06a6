//! The files that modules read by their paths, which go into a bundle unchanged or cause a warning.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{CollectTask, CollectedFiles, list_files, to_entry_name};
use crate::analysis::{self, Module, Unit, is_excluded};
use crate::packages::Finding;

/// A file or a directory whose path a module computes.
pub(super) struct PathReference {
    path: PathBuf,
    pub unit: usize,
    module: PathBuf,
    line: u32,
}

impl CollectTask {
    pub(super) fn find_references(&self, module: &Module) -> Vec<PathReference> {
        // A single file cannot read the other files in its directory.
        let may_read = if module.is_own { self.owns_directory } else { module.imports.locates_itself };
        let paths = if may_read { analysis::find_path_references(module, &self.root) } else { Vec::new() };
        let mut seen = BTreeSet::from([module.path.to_owned()]);
        (paths.into_iter())
            .filter(|(path, _)| seen.insert(path.clone()) && !self.root.starts_with(path) && path.exists())
            .map(|(path, offset)| PathReference {
                path,
                unit: module.unit,
                module: module.path.to_owned(),
                line: module.lines.line(offset),
            })
            .collect()
    }

    /// Includes the referenced file unchanged, unless it may be private or is not the unit's.
    pub(super) fn include_reference(&self, PathReference { path, .. }: &PathReference, unit: &mut Unit) {
        let is_published =
            |path: &Path| path.ancestors().skip(1).any(|ancestor| ancestor.ends_with("node_modules"));
        let is_private = |part: &Path| {
            is_excluded(part) && !part.ends_with("node_modules") && !is_published(part)
                || self.excluded_paths.iter().any(|path| path == part)
        };
        let is_inside = |path: &Path| path.starts_with(&unit.root);
        let Ok(relative_path) = path.strip_prefix(&unit.root) else { return };
        // Other directories go in by the general rules.
        if (path.is_file() || is_published(relative_path))
            && dunce::canonicalize(path).is_ok_and(|real| is_inside(&real))
            && !path.ancestors().take_while(|part| *part != unit.root).any(is_private)
        {
            unit.located.extend(list_files(path, &unit.root, &[]).unwrap_or_default());
        }
    }

    /// A warning if what the plugin's own code reads at `reference` is not among the files.
    pub(super) fn warn_if_missing(
        &self,
        reference: &PathReference,
        CollectedFiles { files, .. }: &CollectedFiles,
    ) -> Option<Finding> {
        let name = to_entry_name(&reference.path, &self.root).ok().filter(|_| reference.unit == 0)?;
        let directory = format!("{name}/");
        let is_included = files.contains_key(&name)
            || files.range(directory.clone()..).next().is_some_and(|(next, _)| next.starts_with(&directory));
        let message = format!(
            "{} is read here, but stays out of the bundle; if the plugin needs it, give it another name or place",
            reference.path.strip_prefix(&self.root).unwrap_or(&reference.path).display()
        );
        (!is_included)
            .then(|| Finding::from_source_line(&reference.module, &self.root, reference.line, message))
    }
}
