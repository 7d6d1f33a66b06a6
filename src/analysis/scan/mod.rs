//! Compares a plugin's code with its declarations, for its author and its reviewer.
//!
//! Code can hide from this, and gains nothing by it: grants are enforced whatever the scan finds.

mod audit;
mod declared;
mod hooks;
mod opaque;
mod tools;
mod uses;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{ImportWalker, Necessity};
use crate::analysis;
use crate::packages::{Finding, Package};
use crate::util::json::from_json;
use audit::Audit;
use declared::{Declared, Packages};
use hooks::HookUses;
pub use tools::Tools;

/// The limit on each list of declarations. Comparing takes time in proportion to it, for each use.
const MAX_DECLARATION_COUNT: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Scan {
    entry: PathBuf,
    root: PathBuf,
    owns_directory: bool,
    is_bundle: bool,
    /// `None` without a manifest, in which case the entry has the declarations.
    declared: Option<Declared>,
}

/// What a plugin's code visibly registers.
#[derive(Default, Serialize, Deserialize)]
pub struct Registrations {
    /// The tools that its own modules define as literals.
    pub tools: Tools,
    /// Whether it registers a hook whose edits need the `intercept` grant.
    pub intercepts: bool,
}

impl Scan {
    pub fn from_package(package: &Package) -> Option<Self> {
        Some(Self {
            entry: package.entry.clone()?,
            root: package.root.0.clone(),
            owns_directory: package.path == package.root.0,
            is_bundle: package.bundle.is_some(),
            declared: Declared::from_manifest(package),
        })
    }

    pub fn find_registrations(self) -> Registrations {
        let mut registrations = Registrations::default();
        ImportWalker::new(&self.root, self.is_bundle, !self.owns_directory && !self.is_bundle)
            .follow_imports(&self.entry, Necessity::Always, |module| {
                if module.is_own {
                    tools::collect_tools(module.program, &mut registrations.tools);
                }
                registrations.intercepts |= !HookUses::find(module.program).interceptions.is_empty();
            });
        registrations
    }

    /// Parses the entry and all that it imports.
    pub fn run(self) -> Vec<Finding> {
        let declared = self.declared.unwrap_or_else(|| {
            let declaration = from_json(&analysis::read_declaration(&self.entry).into()).unwrap_or_default();
            Declared::new(self.entry.clone(), &declaration)
        });
        // A bundle carries its packages, and a single file has no list of its own.
        let lists_packages = self.owns_directory && !self.is_bundle;
        let packages = lists_packages.then(|| Packages::read(self.root.join("package.json"))).flatten();
        let mut walk = ImportWalker::new(&self.root, self.is_bundle, !self.owns_directory && !self.is_bundle);
        if declared.get_max_list_length() > MAX_DECLARATION_COUNT {
            walk.follow_imports(&self.entry, Necessity::Always, |_| {});
            let message = format!(
                "a list has more than {MAX_DECLARATION_COUNT} declarations, so the code is not compared with them"
            );
            walk.findings.insert(0, Finding::from_source_line(&declared.file, &self.root, 1, message));
            return Finding::sort_and_truncate(walk.findings);
        }
        let mut audit = Audit::new(&self.root, declared, packages);
        walk.follow_imports(&self.entry, Necessity::Always, |module| audit.check_module(module));
        // If a module fails to load, the modules behind it were not scanned.
        let is_complete = !walk.findings.iter().any(Finding::is_error);
        Finding::sort_and_truncate([walk.findings, audit.into_findings(is_complete)].concat())
    }
}
