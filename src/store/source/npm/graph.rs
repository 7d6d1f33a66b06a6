//! The packages that a plugin ships, and the dependencies that they leave for npm to fetch.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::monorepo::Monorepo;
use super::{
    is_registry_spec, is_valid_name, join_package_path, list_lookup_paths, satisfies_range,
    split_package_path,
};
use crate::loader;
use crate::packages::read_json;
use crate::store::source::tree::Tree;
use crate::util::error::{Result, bail, describe_io_error};

/// The limits on the dependencies of all shipped packages together, and on the specifier of one.
const MAX_EDGE_COUNT: usize = 200_000;
const MAX_SPEC_LENGTH: usize = 1024;

const DEFAULT_VERSION: &str = "0.0.0";

/// The plugin, or a package in its `node_modules`.
pub struct Node {
    pub version: String,
    /// The specifiers that npm gets. Each is from a registry, or is satisfied by a shipped package.
    pub dependencies: Map<String, Value>,
    /// Whether the plugin depends on it, directly or not.
    pub is_reachable: bool,
    /// The directory that it was copied from, if it is a [local package](Monorepo::find_package).
    pub local_directory: Option<PathBuf>,
}

pub struct Graph {
    /// By path, as in a lock file. The plugin's is empty.
    pub nodes: BTreeMap<String, Node>,
    /// Whether a dependency is missing, or is shipped in a version outside its range.
    pub has_unmet_dependency: bool,
    /// The reachable packages whose dependencies are yet to be resolved.
    queue: VecDeque<String>,
}

/// A dependency in a `package.json`.
pub struct Edge<'a> {
    field: &'static str,
    pub name: &'a str,
    spec: &'a Value,
    is_optional: bool,
}

/// The dependencies that the package with this `manifest` has at run time.
pub fn list_edges(manifest: &Value) -> impl Iterator<Item = Edge<'_>> {
    // Where several fields have a name, the last applies. An optional one is fetched only if another has it.
    let mut edges = BTreeMap::new();
    for field in ["optionalDependencies", "peerDependencies", "dependencies"] {
        for (name, spec) in manifest[field].as_object().into_iter().flatten() {
            let is_optional = field == "optionalDependencies"
                || field == "peerDependencies" && manifest["peerDependenciesMeta"][name]["optional"] == true;
            edges.insert(name, Edge { field, name, spec, is_optional });
        }
    }
    edges.into_values()
}

impl Graph {
    /// Resolves the dependencies of the plugin in `tree`, and copies the local ones into it.
    pub fn build(monorepo: &Monorepo<'_>, tree: &mut Tree<'_>) -> Result<Self> {
        let mut graph = Self { nodes: BTreeMap::new(), has_unmet_dependency: false, queue: VecDeque::new() };
        graph.add_package(&tree.root, "", Some(monorepo.plugin.clone()))?;
        graph.mark_reachable("");
        let mut edge_count = 0;
        while let Some(path) = graph.queue.pop_front() {
            let manifest = read_manifest(&tree.root.join(&path));
            for edge in list_edges(&manifest) {
                edge_count += 1;
                if edge_count > MAX_EDGE_COUNT {
                    bail!(
                        LimitExceeded,
                        "the plugin's packages list more than {MAX_EDGE_COUNT} dependencies"
                    );
                }
                graph.resolve_edge(&path, &edge, &manifest, monorepo, tree)?;
            }
        }
        graph.pin_unreachable_packages();
        Ok(graph)
    }

    /// Adds the package at `path` below `root`, and those in its `node_modules`.
    fn add_package(&mut self, root: &Path, path: &str, mut local_directory: Option<PathBuf>) -> Result<()> {
        for path in std::iter::once(path.to_owned()).chain(list_packages(root, path)?) {
            let node = Node {
                version: get_version(&read_manifest(&root.join(&path))).to_owned(),
                dependencies: Map::new(),
                is_reachable: false,
                local_directory: local_directory.take(),
            };
            self.nodes.insert(path, node);
        }
        Ok(())
    }

    fn mark_reachable(&mut self, path: &str) {
        if let Some(node) = self.nodes.get_mut(path).filter(|node| !node.is_reachable) {
            node.is_reachable = true;
            self.queue.push_back(path.to_owned());
        }
    }

    fn find_package(&self, importer: &str, name: &str) -> Option<String> {
        list_lookup_paths(importer, name).find(|path| self.nodes.contains_key(path))
    }

    /// Sets the specifier of `name` in the package at `importer`, unless that has one.
    fn add_dependency(&mut self, importer: &str, name: &str, spec: &str) {
        if let Some(node) = self.nodes.get_mut(importer) {
            node.dependencies.entry(name).or_insert_with(|| spec.into());
        }
    }

    fn resolve_edge(
        &mut self,
        importer: &str,
        edge: &Edge<'_>,
        manifest: &Value,
        monorepo: &Monorepo<'_>,
        tree: &mut Tree<'_>,
    ) -> Result<()> {
        let &Edge { field, name, is_optional, .. } = edge;
        let spec = edge.spec.as_str().filter(|spec| spec.len() <= MAX_SPEC_LENGTH && is_valid_name(name));
        let file = Path::new(importer).join("package.json");
        let mut target = self.find_package(importer, name);
        if let Some(requirements) = loader::find_sdk_dependencies(name).filter(|_| target.is_none()) {
            for (required, range) in requirements.iter().filter(|_| !is_optional) {
                let is_declared = list_edges(manifest).any(|edge| edge.name == required && !edge.is_optional);
                if !is_declared && self.find_package(importer, required).is_none() {
                    self.add_dependency(importer, required, range);
                    self.has_unmet_dependency = true;
                }
            }
            return Ok(());
        }
        // An alias, a path or a URL names another package than the workspace's.
        if let Some(spec) = spec.filter(|spec| {
            target.is_none() && (super::is_version_range(spec) || spec.starts_with("workspace:"))
        }) && let Some(directory) = monorepo
            .find_package(name, self.nodes[importer].local_directory.as_ref().unwrap_or(&monorepo.plugin))
        {
            let version = get_version(&read_manifest(&directory)).to_owned();
            if satisfies_range(&version, spec) == Some(false) {
                bail!(
                    InvalidPlugin,
                    "{}: {field}: \"{name}\": the local package has version {version}, which is outside \
                     \"{spec}\"; correct the range, or ship the package in node_modules",
                    file.display()
                );
            }
            let path = join_package_path("", name);
            monorepo.copy_package(&directory, &path, tree)?;
            self.add_package(&tree.root, &path, Some(directory))?;
            target = Some(path);
        }
        if let Some(target) = target {
            let is_satisfied = spec.and_then(|spec| satisfies_range(&self.nodes[&target].version, spec));
            let is_bundled = ["bundleDependencies", "bundledDependencies"].iter().any(|key| {
                manifest[key] == true
                    || manifest[key].as_array().is_some_and(|names| names.iter().any(|other| other == name))
            });
            match (is_satisfied, spec) {
                (Some(true), Some(spec)) => self.add_dependency(importer, name, spec),
                // npm never nests a peer, and fetches nothing for an optional or a bundled dependency.
                (Some(false), Some(spec)) if field == "dependencies" && !is_bundled => {
                    self.add_dependency(importer, name, spec);
                    self.has_unmet_dependency = true;
                }
                _ => self.add_dependency(importer, name, "*"),
            }
            self.mark_reachable(&target);
        } else if !is_optional {
            let Some(spec) = spec.filter(|spec| is_registry_spec(spec)) else {
                bail!(
                    InvalidPlugin,
                    "{}: {field}: {name:.256?}: {:.256} is not a version from a registry; give one, or ship \
                     the package in node_modules",
                    file.display(),
                    edge.spec.to_string()
                );
            };
            self.add_dependency(importer, name, spec);
            self.has_unmet_dependency = true;
        }
        Ok(())
    }

    /// Code can import a shipped package without declaring it, so npm must not give its path to another.
    fn pin_unreachable_packages(&mut self) {
        let unreachable = self.nodes.iter().filter(|(_, node)| !node.is_reachable);
        let pins: Vec<_> = unreachable.map(|(path, node)| (path.clone(), node.version.clone())).collect();
        for (path, version) in pins {
            let (parent, name) = split_package_path(&path);
            self.add_dependency(parent, name, &version);
        }
    }
}

impl Node {
    /// The `package.json` that represents this package at `path` to npm.
    pub fn create_stub(&self, path: &str) -> Value {
        let name = split_package_path(path).1;
        json!({"name": name, "version": self.version, "dependencies": self.dependencies})
    }
}

/// Returns `null` if `directory` has no valid `package.json`: a shipped package needs none.
pub fn read_manifest(directory: &Path) -> Value {
    read_json(&directory.join("package.json")).unwrap_or_default()
}

pub fn get_version(manifest: &Value) -> &str {
    let is_valid = |version: &&str| version.len() <= 256 && semver::Version::parse(version).is_ok();
    manifest["version"]
        .as_str()
        .map(|version| version.trim_start_matches(['v', '=']))
        .filter(is_valid)
        .unwrap_or(DEFAULT_VERSION)
}

/// The paths of all packages that are installed, at any depth, in the package at `parent` below `root`.
pub fn list_packages(root: &Path, parent: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut pending = vec![(parent.to_owned(), String::new())];
    while let Some((parent, scope)) = pending.pop() {
        let directory = root.join(join_package_path(&parent, &scope));
        if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            continue;
        }
        for entry in fs::read_dir(&directory).map_err(describe_io_error("list", &directory))? {
            let entry = entry.map_err(describe_io_error("list", &directory))?;
            let name = format!("{scope}{}", entry.file_name().to_string_lossy());
            if scope.is_empty() && name.starts_with('@') {
                pending.push((parent.clone(), format!("{name}/")));
            } else if is_valid_name(&name) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let path = join_package_path(&parent, &name);
                pending.push((path.clone(), String::new()));
                paths.push(path);
            }
        }
    }
    paths.sort();
    Ok(paths)
}
