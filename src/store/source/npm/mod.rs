//! Fetches packages and dependencies from the user's npm registries, without running any script.

mod client;
mod graph;
mod install;
mod lock_file;
mod monorepo;
mod npmrc;

pub use client::Client;
pub(super) use install::add_dependencies;

/// The registry's limit on a package's name.
const MAX_NAME_LENGTH: usize = 214;
const MAX_RANGE_LENGTH: usize = 1024;

/// Splits `NAME@RANGE`. The range defaults to `latest`.
pub fn split_package_spec(package: &str) -> (&str, &str) {
    package.rsplit_once('@').filter(|(name, _)| !name.is_empty()).unwrap_or((package, "latest"))
}

fn is_valid_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'))
    };
    match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        _ if name.len() > MAX_NAME_LENGTH => false,
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(name),
    }
}

/// The `@scope` of the package `name`.
fn get_scope(name: &str) -> Option<&str> {
    name.split_once('/').map(|(scope, _)| scope)
}

/// Whether `range` is a version, a range or a tag, and not what npm would parse as a path or a URL.
fn is_version_range(range: &str) -> bool {
    let is_archive = [".tgz", ".tar", ".tar.gz"].iter().any(|suffix| range.to_lowercase().ends_with(suffix));
    !range.starts_with('.') && !range.contains(['/', '\\', ':']) && !is_archive
}

/// Whether `spec` is a range, a tag, or an `npm:` alias, which npm allows only for a package in a
/// registry.
fn is_registry_spec(spec: &str) -> bool {
    is_version_range(spec) || spec.starts_with("npm:")
}

/// Whether `version` is in the range `spec`. `None` if `spec` is no range, or `version` no version.
fn satisfies_range(version: &str, spec: &str) -> Option<bool> {
    // For npm, these also accept a prerelease.
    if matches!(spec.trim(), "" | "*") {
        return Some(true);
    } else if spec.len() > MAX_RANGE_LENGTH || !is_version_range(spec) {
        return None;
    }
    Some(js_semver::Range::parse(spec).ok()?.satisfies(&version.parse().ok()?))
}

/// The paths at which the package at `importer` looks for the package `name`, nearest first. Paths
/// start at the project, whose own is empty, and have `/` between their parts, as in a lock file.
fn list_lookup_paths(importer: &str, name: &str) -> impl Iterator<Item = String> {
    let directories = std::iter::successors(Some(importer), |directory| {
        (!directory.is_empty()).then(|| directory.rsplit_once('/').map_or("", |(parent, _)| parent))
    });
    directories.map(move |directory| join_package_path(directory, name))
}

/// The path of the package `name` in the `node_modules` of the package at `parent`.
fn join_package_path(parent: &str, name: &str) -> String {
    if parent.is_empty() { format!("node_modules/{name}") } else { format!("{parent}/node_modules/{name}") }
}

/// The inverse of [`join_package_path`].
fn split_package_path(path: &str) -> (&str, &str) {
    path.rsplit_once("/node_modules/").unwrap_or(("", path.trim_start_matches("node_modules/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_a_package_spec_after_its_scope() {
        assert_eq!(split_package_spec("name@^1"), ("name", "^1"));
        assert_eq!(split_package_spec("@scope/name"), ("@scope/name", "latest"));
        assert_eq!(split_package_spec("@scope/name@1.2.3"), ("@scope/name", "1.2.3"));
    }

    #[test]
    fn rejects_names_and_ranges_that_are_paths_or_options() {
        assert!(is_valid_name("@scope/a.b-c_d"));
        for name in ["", "..", "-a", "a/b", "@scope", "@scope/../a", "@../a"] {
            assert!(!is_valid_name(name), "{name}");
        }
        assert!(is_version_range(">=1.2 <2 || 3"));
        for range in ["..", "user/repository", "file:a", "a.TGZ"] {
            assert!(!is_version_range(range), "{range}");
        }
    }

    #[test]
    fn looks_up_the_nearest_package_first() {
        let paths: Vec<_> = list_lookup_paths("packages/a", "b").collect();
        assert_eq!(paths, ["packages/a/node_modules/b", "packages/node_modules/b", "node_modules/b"]);
        for parent in ["", "node_modules/a"] {
            assert_eq!(split_package_path(&join_package_path(parent, "@scope/b")), (parent, "@scope/b"));
        }
    }
}
