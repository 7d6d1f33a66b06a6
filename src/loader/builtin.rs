//! The modules that the engine itself supplies.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;

/// `(name, source)` of the engine's and deno_web's modules outside the snapshot, sorted by name.
static LAZY_MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/lazy_modules.rs"));

/// The SDK packages that the engine supplies to a plugin that has no copy of its own, by specifier.
static SDK_PACKAGES: LazyLock<HashMap<&str, SdkPackage>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../js/sdk/packages.json")).expect("js/sdk/packages.json is valid")
});

#[derive(Deserialize)]
struct SdkPackage {
    /// The URL of the internal module that replaces the package.
    url: String,
    /// The version range of each dependency of the published package, by name.
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only the store installs dependencies"))]
    dependencies: BTreeMap<String, String>,
}

/// Internal modules can import one another and the raw ops. A plugin's specifier never resolves to one.
pub fn is_internal(url: &str) -> bool {
    url.starts_with("ext:")
}

/// Returns the source text of the internal module at `url`, unless that module is in the snapshot.
pub fn find_source(url: &str) -> Option<&'static str> {
    let index = LAZY_MODULES.binary_search_by_key(&url, |(name, _)| name).ok()?;
    Some(LAZY_MODULES[index].1)
}

/// Returns the URL of the internal module that replaces the package `specifier` if that is not installed.
pub fn find_sdk_module(specifier: &str) -> Option<&'static str> {
    SDK_PACKAGES.get(specifier).map(|package| package.url.as_str())
}

/// If the engine supplies `package`, returns the names and version ranges of the published package's
/// dependencies.
#[cfg(feature = "store")]
pub fn find_sdk_dependencies(package: &str) -> Option<&'static BTreeMap<String, String>> {
    SDK_PACKAGES.get(package).map(|package| &package.dependencies)
}

/// Resolves an import between internal modules.
pub fn resolve_internal(specifier: &str, referrer: &str) -> String {
    if is_internal(specifier) {
        return specifier.to_owned();
    }
    let mut segments: Vec<_> = referrer.split('/').collect();
    segments.pop();
    for segment in specifier.split('/') {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(name),
        }
    }
    segments.join("/")
}

/// Node's built-in modules, each with the names that it exports. Those that Node only knows
/// with the `node:` prefix have it here too.
pub static NODE_MODULES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("node_exports.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

/// The `node:` URL of the built-in module that `specifier` names.
pub fn to_node_url(specifier: &str) -> Option<String> {
    let name = specifier.strip_prefix("node:").unwrap_or(specifier);
    (NODE_MODULES.contains_key(name) || NODE_MODULES.contains_key(specifier)).then(|| format!("node:{name}"))
}

pub fn list_node_exports(url: &str) -> Vec<String> {
    let names = NODE_MODULES.get(url).or_else(|| NODE_MODULES.get(url.strip_prefix("node:")?));
    names.into_iter().flat_map(|names| names.split_whitespace()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sdk_package_has_a_module() {
        for (specifier, package) in SDK_PACKAGES.iter() {
            assert!(LAZY_MODULES.iter().any(|(url, _)| *url == package.url), "{specifier}");
        }
    }

    #[test]
    fn internal_imports_are_relative_to_the_referrer() {
        assert_eq!(resolve_internal("../core/a.js", "ext:isoplug/sdk/b.js"), "ext:isoplug/core/a.js");
        assert_eq!(resolve_internal("./a.js", "ext:isoplug/sdk/b.js"), "ext:isoplug/sdk/a.js");
        assert_eq!(resolve_internal("ext:core/ops", "ext:isoplug/sdk/b.js"), "ext:core/ops");
    }
}
