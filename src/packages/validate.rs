//! Checks a plugin without running any of its code.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{MAIN_SEPARATOR, Path};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::{FormatRegistry, Package};
use crate::loader::LoadError;
use crate::util::error::{Error, error};

/// The result of [`Scope::validate`](crate::Scope::validate).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Validation {
    /// The plugin's id from its manifest or, without one, an id derived from its package or file name.
    pub id: String,
    /// The errors and warnings that validation found.
    pub findings: Vec<Finding>,
}

/// One error or warning about a plugin.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Whether the finding is an error or a warning.
    pub severity: Severity,
    /// The location, the description and the suggested fix.
    pub message: String,
    /// The path of the file relative to the plugin's directory, if the finding has a [line](Self::line).
    pub file: Option<String>,
    /// The 1-based line number, if the finding is about code or a declaration.
    pub line: Option<u32>,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The plugin can run, but its author should review the finding.
    Warning,
    /// The plugin is invalid, and should not be published.
    Error,
}

impl Validation {
    /// Whether no finding is an error.
    pub fn is_valid(&self) -> bool {
        !self.findings.iter().any(Finding::is_error)
    }
}

impl Finding {
    /// The maximum number of findings that are reported for the code of one plugin.
    pub(crate) const MAX_COUNT: usize = 200;
    const MAX_MESSAGE_BYTES: usize = 4096;

    pub(crate) fn error(error: impl ToString) -> Self {
        Self { severity: Severity::Error, message: error.to_string(), file: None, line: None }
    }

    pub(crate) fn warning(message: impl ToString) -> Self {
        Self::error(message).into_warning()
    }

    /// A warning about a `line` of a `file` of the plugin whose directory is `root`.
    pub(crate) fn from_source_line(file: &Path, root: &Path, line: u32, message: impl Display) -> Self {
        let file = to_relative_name(root, file);
        Self {
            line: Some(line),
            file: Some(file.clone()),
            ..Self::warning(format!("{file}:{line}: {message}"))
        }
    }

    /// The error of a module that does not load.
    pub(crate) fn from_load_error(error: LoadError, root: &Path) -> Self {
        let location =
            error.location.as_deref().and_then(|location| location.rsplit_once(':')?.0.rsplit_once(':'));
        let location = location
            .and_then(|(file, line)| Some((to_relative_name(root, file.as_ref()), line.parse().ok()?)));
        let (file, line) = location.unzip();
        Self {
            file,
            line,
            ..Self::error(crate::util::text::truncate_with_ellipsis(
                &error.to_string(),
                Self::MAX_MESSAGE_BYTES,
            ))
        }
    }

    pub(crate) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Sorts errors first, and replaces the findings past the maximum count with one warning.
    pub(crate) fn sort_and_truncate(mut findings: Vec<Self>) -> Vec<Self> {
        findings.sort_by_key(|finding| !finding.is_error());
        if findings.len() > Self::MAX_COUNT {
            findings.truncate(Self::MAX_COUNT);
            findings
                .push(Self::warning(format!("there is more than these {} findings show", Self::MAX_COUNT)));
        }
        findings
    }
}

fn to_relative_name(root: &Path, file: &Path) -> String {
    file.strip_prefix(root).unwrap_or(file).to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

/// Checks everything except the modules, and returns the package if it can be read. This function blocks.
pub fn validate_package(
    formats: FormatRegistry,
    path: &Path,
    host_version: &Version,
) -> (Validation, Option<Package>) {
    let (findings, package) = match formats.read_package(path) {
        Ok(package) => (check_package(&package, host_version), Some(package)),
        Err(error) => (vec![Finding::error(error)], None),
    };
    (Validation { id: formats.read_provisional_id(path), findings }, package)
}

fn check_package(package: &Package, host_version: &Version) -> Vec<Finding> {
    let mut findings = package.findings.clone();
    if let Some(manifest) = &package.manifest {
        let add_file_name = |error: Error| error.context(manifest.file.display());
        if let Err(error) = package.format.check_versions(&manifest.declaration, host_version) {
            findings.push(Finding::error(add_file_name(error)));
        }
        if let Err(error) = manifest.declaration.check_platform() {
            findings.push(Finding::warning(add_file_name(error)));
        }
    }

    if let Some(bundle) = package.bundle.as_ref().filter(|bundle| !bundle.has_source) {
        if let Err(error) = bundle.check_compiler() {
            findings.push(Finding::error(error));
        }
        findings.push(Finding::warning(
            "the bundle has no source, so its code is not scanned; it runs only with --trust-bytecode, \
             and then outside every limit",
        ));
    }

    let skills = package.skills.iter().map(|skill| ("skill", &skill.name));
    let servers = package.mcp_servers.iter().map(|server| ("MCP server", &server.name));
    let mut seen = HashSet::new();
    for (kind, name) in skills.chain(servers).filter(|named| !seen.insert(*named)).take(Finding::MAX_COUNT) {
        findings
            .push(Finding::error(error!(Conflict, "the {kind} \"{name}\" is declared twice; rename one")));
    }
    findings
}
