//! The versions and checksums that a plugin's author pinned with npm.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::graph::{Graph, list_edges};
use super::monorepo::{Monorepo, get_relative_path};
use super::{is_valid_name, join_package_path, list_lookup_paths, split_package_path, split_package_spec};
use crate::packages::parse_object;
use crate::util::error::{Result, bail, error};

/// In npm's order of precedence.
pub const FILE_NAMES: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_PACKAGE_COUNT: usize = 50_000;
const MAX_PATH_LENGTH: usize = 1024;

/// The fields that are kept of an entry. `resolved` and `link` are dropped, so that every package comes
/// from the user's registries.
const RETAINED_FIELDS: [&str; 10] = [
    "name",
    "version",
    "integrity",
    "dependencies",
    "optionalDependencies",
    "peerDependencies",
    "peerDependenciesMeta",
    "bundleDependencies",
    "hasShrinkwrap",
    "inBundle",
];

/// Entries by path, as in the `packages` of a lock file of version 3.
pub type Packages = Map<String, Value>;

#[derive(Default)]
pub struct LockFile {
    /// The pins, by their paths from the plugin's directory.
    pub packages: Packages,
    /// The paths at which the author's tree has a link to a directory.
    pub links: HashSet<String>,
}

impl LockFile {
    /// Reads the lock file of the plugin's workspace or else of the plugin. Without one, it has no pins.
    pub fn read(monorepo: &Monorepo<'_>, graph: &Graph) -> Result<Self> {
        let mut candidates = [&monorepo.root, &monorepo.plugin]
            .into_iter()
            .flat_map(|root| FILE_NAMES.map(|name| (root, root.join(name))));
        let Some((root, file)) = candidates.find(|(_, file)| file.is_file()) else {
            return Ok(Self::default());
        };
        let mut packages = read_packages(&file)?;
        let links = packages
            .iter()
            .filter(|(_, entry)| entry["link"] == true)
            .map(|(path, _)| path.clone())
            .collect();
        packages.retain(|_, entry| {
            let Some(fields) = entry.as_object_mut() else { return false };
            fields.retain(|field, value| RETAINED_FIELDS.contains(&field.as_str()) && !value.is_null());
            fields.get("name").is_none_or(|name| name.as_str().is_some_and(is_valid_name))
                && entry["version"].as_str().is_some_and(|version| semver::Version::parse(version).is_ok())
        });
        if graph.nodes.iter().any(|(path, node)| node.local_directory.is_some() && !path.is_empty())
            || *root != monorepo.plugin
        {
            packages = relocate_packages(&packages, root, graph)?;
        }
        packages.retain(|path, _| {
            path.strip_prefix("node_modules/")
                .is_some_and(|names| names.split("/node_modules/").all(is_valid_name))
        });
        Ok(Self { packages, links })
    }
}

pub fn read_packages(file: &Path) -> Result<Packages> {
    let text = File::open(file).and_then(|opened| crate::util::text::read_utf8(opened, MAX_FILE_BYTES));
    let text = text.map_err(|error| error!(InvalidPlugin, "cannot read {}: {error}", file.display()))?;
    let mut lock = parse_object(file, &text)?;
    if let Value::Object(packages) = lock["packages"].take() {
        packages.keys().try_for_each(|path| check_limits(path, &packages))?;
        return Ok(packages);
    }
    let mut packages = Packages::new();
    flatten_entries(&lock, "", &mut packages)?;
    Ok(packages)
}

fn check_limits(path: &str, packages: &Packages) -> Result<()> {
    if path.len() > MAX_PATH_LENGTH || packages.len() > MAX_PACKAGE_COUNT {
        bail!(
            LimitExceeded,
            "the lock file exceeds the limit of {MAX_PACKAGE_COUNT} packages with paths of {MAX_PATH_LENGTH} bytes"
        );
    }
    Ok(())
}

/// Adds the entries of a lock file of version 1, which nests them, by their paths below `parent`.
fn flatten_entries(entry: &Value, parent: &str, packages: &mut Packages) -> Result<()> {
    for (name, entry) in entry["dependencies"].as_object().into_iter().flatten() {
        let path = join_package_path(parent, name);
        check_limits(&path, packages)?;
        flatten_entries(entry, &path, packages)?;
        let version = entry["version"].as_str().unwrap_or_default();
        let alias = version.strip_prefix("npm:").map(split_package_spec);
        let flat_entry = json!({
            "name": alias.map(|(name, _)| name),
            "version": alias.map_or(version, |(_, version)| version),
            "integrity": entry["integrity"],
            "dependencies": entry["requires"],
            "inBundle": entry["bundled"],
        });
        packages.insert(path, flat_entry);
    }
    Ok(())
}

/// Lays out the `packages` of the workspace in `root` below the plugin, such that the plugin, each local
/// package and each pinned package resolve every dependency to the same entry as in the workspace.
fn relocate_packages(packages: &Packages, root: &Path, graph: &Graph) -> Result<Packages> {
    let mut relocated = Packages::new();
    // The path in the workspace, by the path below the plugin.
    let mut original_paths = HashMap::new();
    let mut queue = VecDeque::new();
    let mut copied_bytes = 0;
    for (path, node) in &graph.nodes {
        let original_path = match &node.local_directory {
            Some(directory) => get_relative_path(directory, root),
            None => {
                let (parent, name) = split_package_path(path);
                join_package_path(original_paths.get(parent).map_or("", String::as_str), name)
            }
        };
        original_paths.insert(path.clone(), original_path);
        queue.push_back((path.clone(), node.dependencies.keys().cloned().collect::<Vec<_>>()));
    }
    while let Some((importer, names)) = queue.pop_front() {
        for name in names {
            let pinned =
                list_lookup_paths(&original_paths[&importer], &name).find(|path| packages.contains_key(path));
            let Some(original_path) = pinned.filter(|path| packages[path]["inBundle"] != true) else {
                continue;
            };
            let path =
                match list_lookup_paths(&importer, &name).find(|path| original_paths.contains_key(path)) {
                    Some(path) if original_paths[&path] == original_path => continue,
                    Some(_) => join_package_path(&importer, &name),
                    None => join_package_path("", &name),
                };
            if original_paths.contains_key(&path) {
                continue;
            }
            check_limits(&path, &relocated)?;
            let entry = &packages[&original_path];
            // One entry may be copied to many paths.
            copied_bytes += entry.to_string().len() as u64;
            if copied_bytes > MAX_FILE_BYTES {
                bail!(LimitExceeded, "the plugin's part of the lock file exceeds {MAX_FILE_BYTES} bytes");
            }
            queue.push_back((path.clone(), list_edges(entry).map(|edge| edge.name.to_owned()).collect()));
            relocated.insert(path.clone(), entry.clone());
            original_paths.insert(path, original_path);
        }
    }
    Ok(relocated)
}
