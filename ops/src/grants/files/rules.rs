//! Lexical access rules for canonical paths.

use std::ffi::OsStr;
use std::path::{Path, PathBuf, is_separator};

use super::{Files, ambient};
use crate::grants::Policy;

/// The kind of access to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read its metadata. The ancestors of a granted path allow this too.
    Probe,
    /// Read a file or list a directory.
    Read,
    /// Load it as a module.
    Import,
    /// Inspect it during module resolution.
    Resolve,
    /// Create or change it.
    Write,
    /// Remove, rename or replace it, including its descendants.
    Remove,
    /// Create a link at the path, or move a directory there, which may contain links.
    Link,
}

impl Access {
    pub(super) fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Remove | Self::Link)
    }

    pub(super) fn is_for_modules(self) -> bool {
        matches!(self, Self::Import | Self::Resolve)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DenialReason {
    Ungranted,
    /// The path is in, or contains, one of [`Policy::denied_directories`].
    DeniedDirectory,
    /// The path is in, or contains, a `.git`.
    GitDirectory,
    /// The path is in, or contains, the code of a loaded plugin.
    ProtectedCode,
    /// A link at the path would redirect a granted path.
    RedirectsGrant,
    /// The file has hard links that the plugin did not create.
    ForeignHardLink,
}

/// The parent directory of a single-file plugin, from which it may import but not read.
#[derive(Clone)]
pub(super) struct SiblingFiles {
    directory: PathBuf,
    /// Whether the directory is in the store or a bundle, where every file is the plugin's.
    is_immutable: bool,
    /// False if the directory contains the workspace or the home directory, as its configuration files are
    /// then the user's.
    has_own_config: bool,
}

impl SiblingFiles {
    pub fn from_policy(policy: &Policy) -> Option<Self> {
        let directory = policy.package.parent().filter(|_| ambient::is_file(&policy.package))?;
        let contains = |path: &Path| is_within(path, directory);
        let is_shared =
            contains(&policy.workspace) || std::env::home_dir().is_some_and(|home| contains(&home));
        Some(Self {
            directory: directory.to_owned(),
            is_immutable: policy.is_immutable,
            has_own_config: !is_shared,
        })
    }

    fn is_importable(&self, path: &Path) -> bool {
        Files::is_code_file(path) || self.is_immutable && is_json_file(path)
    }
}

fn is_json_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

impl Files {
    /// Whether `path` names JavaScript or TypeScript. A single-file plugin may import no other file
    /// beside it, as JSON there may be the user's credentials.
    pub fn is_code_file(path: &Path) -> bool {
        matches!(
            path.extension().and_then(OsStr::to_str),
            Some("js" | "mjs" | "cjs" | "ts" | "tsx" | "mts" | "cts")
        )
    }

    /// Whether `path` names a `package.json` or a `tsconfig*.json`, which the module resolver reads.
    pub fn is_resolver_config(path: &Path) -> bool {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        name == "package.json" || name.starts_with("tsconfig") && is_json_file(path)
    }

    pub(super) fn check_access(&self, path: &Path, access: Access) -> Result<(), DenialReason> {
        if access.is_write() {
            return self.check_write_access(path, access);
        }
        let siblings = || {
            self.siblings.iter().find(|parent_directory| self.grant_covers(&parent_directory.directory, path))
        };
        // A package's `type` and `imports` may be set in any directory above it.
        let is_package_scope = || {
            path.ends_with("package.json")
                && path.parent().is_some_and(|parent| self.is_ancestor_of_grant(parent))
        };
        let is_allowed = self.can_read(path)
            || match access {
                Access::Probe => self.is_ancestor_of_grant(path),
                Access::Import => {
                    siblings().is_some_and(|parent_directory| parent_directory.is_importable(path))
                }
                Access::Resolve => {
                    self.is_ancestor_of_grant(path) || siblings().is_some() || is_package_scope()
                }
                _ => false,
            };
        if is_allowed { Ok(()) } else { Err(self.classify_ungranted(path)) }
    }

    fn check_write_access(&self, path: &Path, access: Access) -> Result<(), DenialReason> {
        let Policy { denied_directories: denied, protected_paths: protected, workspace, .. } = &self.policy;
        // The innermost grant is the most specific one for `path`.
        let grants = self.list_writable_paths().filter(|grant| self.grant_covers(grant, path));
        let grant = grants
            .max_by_key(|grant| grant.as_os_str().len())
            .ok_or_else(|| self.classify_ungranted(path))?;
        let is_exempt = |code_path: &Path| grant != workspace && is_strictly_within(grant, code_path);
        let is_affected =
            |directory: &PathBuf| access != Access::Write && is_within_ignoring_case(directory, path);
        if path.iter().skip(grant.iter().count()).any(is_git) {
            Err(DenialReason::GitDirectory)
        } else if protected.iter().any(|code_path| {
            is_within_ignoring_case(path, code_path) && !is_exempt(code_path) || is_affected(code_path)
        }) {
            Err(DenialReason::ProtectedCode)
        } else if denied.iter().any(is_affected) {
            Err(DenialReason::DeniedDirectory)
        } else if access == Access::Link && self.list_readable_paths().any(is_affected) {
            Err(DenialReason::RedirectsGrant)
        } else {
            Ok(())
        }
    }

    /// Whether a grant lets the plugin read the real `path`.
    pub fn can_read(&self, path: &Path) -> bool {
        self.list_readable_paths().any(|grant| self.grant_covers(grant, path))
    }

    /// Whether the plugin may load the file at the real `path` as a module.
    pub fn can_import(&self, path: &Path) -> bool {
        self.check_access(path, Access::Import).is_ok()
    }

    /// Whether the module resolver may see the file at the real `path`.
    pub fn is_visible_to_resolver(&self, path: &Path) -> bool {
        let has_config = |parent_directory: &SiblingFiles| {
            parent_directory.has_own_config && self.grant_covers(&parent_directory.directory, path)
        };
        self.can_import(path)
            || Self::is_resolver_config(path) && self.siblings.as_ref().is_some_and(has_config)
    }

    /// Whether `path` is a JSON file beside or below a single-file plugin.
    pub(super) fn is_sibling_json(&self, path: &Path) -> bool {
        is_json_file(path)
            && self
                .siblings
                .as_ref()
                .is_some_and(|parent_directory| is_within(path, &parent_directory.directory))
    }

    /// Whether `path` is part of the plugin or of a package, as opposed to a file of the user's.
    pub fn is_own_code(&self, path: &Path) -> bool {
        let directory = self
            .siblings
            .as_ref()
            .map_or(&self.policy.package, |parent_directory| &parent_directory.directory);
        is_within(path, directory) || path.iter().any(|name| name == "node_modules")
    }

    /// Whether `path` appears in the listing of its parent directory.
    pub(crate) fn is_listed(&self, path: &Path) -> bool {
        !self.policy.denied_directories.iter().any(|denied| denied.as_os_str() == path.as_os_str())
    }

    fn list_writable_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.policy.grants.write.iter().chain(self.own_directories.iter().map(|(directory, _)| directory))
    }

    fn list_readable_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let Policy { package, grants, .. } = &self.policy;
        grants.read.iter().chain([package]).chain(self.list_writable_paths()).chain(&self.dependencies)
    }

    /// Whether `grant` covers `path`. A denied directory overrides every grant that is not strictly inside
    /// it.
    fn grant_covers(&self, grant: &Path, path: &Path) -> bool {
        let overrides_grant =
            |denied: &PathBuf| is_within_ignoring_case(path, denied) && !is_strictly_within(grant, denied);
        is_within(path, grant) && !self.policy.denied_directories.iter().any(overrides_grant)
    }

    /// Whether `directory` is, or is an ancestor of, a readable path or the workspace.
    fn is_ancestor_of_grant(&self, directory: &Path) -> bool {
        self.list_readable_paths()
            .chain([&self.policy.workspace])
            .any(|granted| is_within(granted, directory))
    }

    fn classify_ungranted(&self, path: &Path) -> DenialReason {
        let is_closed =
            self.policy.denied_directories.iter().any(|denied| is_within_ignoring_case(path, denied));
        if is_closed { DenialReason::DeniedDirectory } else { DenialReason::Ungranted }
    }
}

/// A faster `Path::starts_with` for normalized paths.
pub(super) fn is_within(path: &Path, directory: &Path) -> bool {
    let (path, directory) = (path.as_os_str().as_encoded_bytes(), directory.as_os_str().as_encoded_bytes());
    let is_separator_byte = |byte: &u8| is_separator(char::from(*byte));
    let ends_at_component = |rest: &[u8]| {
        rest.first().is_none_or(is_separator_byte) || directory.last().is_some_and(is_separator_byte)
    };
    path.strip_prefix(directory).is_some_and(ends_at_component)
}

fn is_strictly_within(path: &Path, directory: &Path) -> bool {
    path.as_os_str().len() > directory.as_os_str().len() && is_within(path, directory)
}

/// Like [`is_within`], but case-insensitive except on Linux. Use it for deny rules, so that a change of
/// letter case cannot bypass them.
fn is_within_ignoring_case(path: &Path, directory: &Path) -> bool {
    let fold_case = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    if cfg!(target_os = "linux") {
        is_within(path, directory)
    } else {
        is_within(&fold_case(path), &fold_case(directory))
    }
}

/// Whether any file system treats `name` as `.git`.
pub(super) fn is_git(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [".git", "git~1"].iter().any(|git| name.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(git))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::grants::{Grants, PluginDirectories};

    /// A workspace at `/w` that contains a denied directory and the plugin's package.
    fn create_files(grants: Grants) -> Files {
        Files::new(Policy {
            grants,
            package: "/w/plugins/demo".into(),
            workspace: "/w".into(),
            own_directories: PluginDirectories {
                data: None,
                home: "/own/home".into(),
                temp: "/own/temp".into(),
            },
            denied_directories: vec!["/w/state/private".into()],
            protected_paths: vec!["/w/plugins/demo".into()],
            ..Policy::default()
        })
    }

    #[test]
    fn defaults_allow_only_the_package_and_own_directories() {
        let files = create_files(Grants::none());
        for (path, access, expected) in [
            ("/w/plugins/demo/a", Access::Read, Ok(())),
            ("/w/plugins/demo-2/a", Access::Read, Err(DenialReason::Ungranted)),
            ("/w/plugins/demo/a", Access::Write, Err(DenialReason::Ungranted)),
            ("/w/plugins", Access::Probe, Ok(())),
            ("/w/plugins", Access::Read, Err(DenialReason::Ungranted)),
            ("/w/package.json", Access::Resolve, Ok(())),
            ("/own/temp/a", Access::Write, Ok(())),
        ] {
            assert_eq!(files.check_access(path.as_ref(), access), expected, "{path} {access:?}");
        }
    }

    #[test]
    fn deny_rules_override_a_write_grant() {
        let files = create_files(Grants::none().write("/w").read("/w/docs/api"));
        for (path, access, expected) in [
            ("/w/a", Access::Write, Ok(())),
            ("/w/a/.git/config", Access::Write, Err(DenialReason::GitDirectory)),
            ("/w/plugins/demo/a", Access::Write, Err(DenialReason::ProtectedCode)),
            ("/w/plugins", Access::Remove, Err(DenialReason::ProtectedCode)),
            ("/w/state/private/a", Access::Read, Err(DenialReason::DeniedDirectory)),
            ("/w/state", Access::Remove, Err(DenialReason::DeniedDirectory)),
            ("/w/docs", Access::Link, Err(DenialReason::RedirectsGrant)),
        ] {
            assert_eq!(files.check_access(path.as_ref(), access), expected, "{path} {access:?}");
        }
    }

    #[test]
    fn a_more_specific_grant_overrides_a_deny_rule() {
        let paths = ["/w/.git", "/w/state/private/shared", "/w/plugins/demo/output"];
        let files = create_files(paths.into_iter().fold(Grants::none().write("/w"), Grants::write));
        for path in paths {
            assert_eq!(files.check_access(&Path::new(path).join("a"), Access::Write), Ok(()), "{path}");
        }
    }

    #[test]
    fn is_within_agrees_with_starts_with() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate_path = || {
            let names: Vec<_> = (0..random.usize(..4)).map(|_| ["a", "ab", "b"][random.usize(..3)]).collect();
            PathBuf::from(format!("/{}", names.join("/")))
        };
        for _ in 0..2000 {
            let path = generate_path();
            let directory = generate_path();
            assert_eq!(is_within(&path, &directory), path.starts_with(&directory), "{path:?} {directory:?}");
        }
    }

    #[test]
    fn aliases_of_git_are_detected() {
        for (name, expected) in [(".GIT", true), (".git. ", true), ("git~1", true), (".github", false)] {
            assert_eq!(is_git(name.as_ref()), expected, "{name}");
        }
    }
}
