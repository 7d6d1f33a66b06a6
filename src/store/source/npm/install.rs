//! Completes a plugin's `node_modules` to the tree that `npm install` would make of it.
//!
//! npm works on a project of the store's own, in which each shipped package is a stub: a `package.json`
//! with only its version and dependencies. So npm lays out the fetched packages around the shipped ones.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::graph::{Graph, get_version, list_packages, read_manifest};
use super::lock_file::{self, LockFile};
use super::monorepo::{Monorepo, get_relative_path};
use super::npmrc::Registries;
use super::{Client, get_scope, is_registry_spec, is_valid_name, join_package_path, split_package_path};
use crate::packages::read_json;
use crate::store::Entry;
use crate::store::source::tree::Tree;
use crate::store::source::{Location, strip_credentials};
use crate::util::error::{Result, bail, describe_io_error};

const INSTALL_ARGUMENTS: [&str; 11] = [
    "install",
    "--omit=dev",
    "--omit=optional",
    "--install-strategy=hoisted",
    "--no-bin-links",
    "--package-lock",
    "--no-package-lock-only",
    "--lockfile-version=3",
    "--omit-lockfile-registry-resolved",
    "--no-audit",
    "--no-fund",
];

/// The limit on a specifier that `overrides` refers to as `$name`.
const MAX_OVERRIDE_LENGTH: usize = 256;

/// Adds the dependencies that the plugin neither ships nor gets from the engine, and returns a line of
/// the review for each.
pub(crate) fn add_dependencies(
    npm: &Client<'_>,
    location: &Location<'_>,
    tree: &mut Tree<'_>,
) -> Result<Vec<Entry>> {
    let file = tree.root.join("package.json");
    if !file.exists() || super::graph::list_edges(&read_json(&file)?).next().is_none() {
        return Ok(Vec::new());
    }
    let monorepo = Monorepo::find(location, &tree.root, npm.job)?;
    let graph = Graph::build(&monorepo, tree)?;
    let mut entries = Vec::new();
    for (path, node) in graph.nodes.iter().filter(|(path, _)| !path.is_empty()) {
        if let Some(directory) = &node.local_directory {
            let source = get_relative_path(directory, &monorepo.root);
            let detail = format!("{} from the local directory {source}", node.version);
            entries.push(Entry::new("dependency", split_package_path(path).1, detail));
        }
    }
    if !graph.has_unmet_dependency {
        return Ok(entries);
    }

    npm.job.report_progress("dependencies", 0, None);
    let lock = LockFile::read(&monorepo, &graph)?;
    let mut manifest = json!({"private": true, "dependencies": graph.nodes[""].dependencies});
    let root_manifest = read_manifest(&monorepo.root);
    if let Some(overrides) = root_manifest["overrides"].as_object() {
        manifest["overrides"] = convert_overrides(overrides, &root_manifest, &graph).into();
        apply_root_overrides(&mut manifest);
    }
    let project = npm.create_project("install", &manifest)?;
    write_stubs(&project, &graph, &lock)?;
    npm.run_npm(&project, &INSTALL_ARGUMENTS)?;

    remove_stubs(&project, &graph, &tree.root)?;
    entries.extend(review_fetched_packages(&project, npm, &monorepo, &lock)?);
    let modules = project.join("node_modules");
    if modules.exists() {
        tree.allows_lfs_pointers = true;
        tree.copy_path(&modules, Path::new("node_modules"))?;
    }
    Ok(entries)
}

/// The `overrides` of `manifest`, for a project that has neither its other fields nor its directory.
fn convert_overrides(overrides: &Map<String, Value>, manifest: &Value, graph: &Graph) -> Map<String, Value> {
    let convert_value = |key: &str, value: &Value| -> Value {
        let mut spec = match value {
            Value::Object(nested) => return convert_overrides(nested, manifest, graph).into(),
            Value::String(spec) => spec.as_str(),
            other => return other.clone(),
        };
        if let Some(name) = spec.strip_prefix('$') {
            let fields = ["devDependencies", "optionalDependencies", "dependencies", "peerDependencies"];
            let referenced = fields.iter().find_map(|field| manifest[field][name].as_str());
            spec = referenced.filter(|spec| spec.len() <= MAX_OVERRIDE_LENGTH).unwrap_or(spec);
        }
        // A shipped package stands for the path, the URL or the alias that it was installed from.
        let is_shipped = graph.nodes.contains_key(&join_package_path("", super::split_package_spec(key).0));
        let is_plain_range = is_registry_spec(spec) && !spec.starts_with("npm:");
        if is_shipped && !is_plain_range { "*" } else { spec }.into()
    };
    overrides.iter().map(|(key, value)| (key.clone(), convert_value(key, value))).collect()
}

/// npm refuses an override that differs from the project's own specifier. That one may be a workspace
/// member's or a pin of a shipped package, to which overrides apply.
fn apply_root_overrides(manifest: &mut Value) {
    let overrides = manifest["overrides"].clone();
    for (name, spec) in manifest["dependencies"].as_object_mut().into_iter().flatten() {
        if let Some(overridden) = overrides[name].as_str().or(overrides[name]["."].as_str())
            && overridden != "*"
        {
            *spec = overridden.into();
        }
    }
}

/// Writes a stub for each shipped package, and a lock file with those and the author's pins.
fn write_stubs(project: &Path, graph: &Graph, lock: &LockFile) -> Result<()> {
    let mut packages = lock.packages.clone();
    for (path, node) in graph.nodes.iter().filter(|(path, _)| !path.is_empty()) {
        let stub = node.create_stub(path);
        let directory = project.join(path);
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(directory.join("package.json"), stub.to_string()))
            .map_err(describe_io_error("write", &directory))?;
        // Where the author pinned another version, npm replaces the shipped one.
        if packages.get(path).is_none_or(|pin| pin["version"] == node.version.as_str()) {
            packages.insert(path.clone(), stub);
        }
    }
    packages.insert(String::new(), json!({}));
    let file = project.join(lock_file::FILE_NAMES[1]);
    fs::write(&file, json!({"lockfileVersion": 3, "packages": packages}).to_string())
        .map_err(describe_io_error("write", &file))
}

/// Leaves only fetched files in `project`, and deletes from `plugin` the packages that npm replaced or removed.
fn remove_stubs(project: &Path, graph: &Graph, plugin: &Path) -> Result<()> {
    // In reverse order, nested packages come before their parents.
    for (path, node) in graph.nodes.iter().rev().filter(|(path, _)| !path.is_empty()) {
        let file = project.join(path).join("package.json");
        if fs::read(&file).is_ok_and(|bytes| bytes == node.create_stub(path).to_string().as_bytes()) {
            fs::remove_file(&file).map_err(describe_io_error("remove", &file))?;
        } else if node.local_directory.is_some() {
            let name = split_package_path(path).1;
            bail!(
                InvalidPlugin,
                "npm would replace the local package \"{name}\" {}; correct the range or the override that excludes it",
                node.version
            );
        } else {
            let directory = plugin.join(path);
            remove_package(&directory).map_err(describe_io_error("remove", &directory))?;
        }
    }
    Ok(())
}

/// Deletes the package in `directory`, except the packages that are nested in it.
fn remove_package(directory: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            fs::remove_file(entry.path())?;
        } else if entry.file_name() != "node_modules" {
            fs::remove_dir_all(entry.path())?;
        }
    }
    // This fails where nested packages remain.
    let _ = fs::remove_dir(directory.join("node_modules"));
    let _ = fs::remove_dir(directory);
    Ok(())
}

/// Lists each fetched package with its origin. It fails if the author meant another package of that name.
fn review_fetched_packages(
    project: &Path,
    npm: &Client<'_>,
    monorepo: &Monorepo<'_>,
    author_lock: &LockFile,
) -> Result<Vec<Entry>> {
    let installed = lock_file::read_packages(&project.join(lock_file::FILE_NAMES[1]))?;
    let mut author_registries = Registries::default();
    for directory in [&monorepo.plugin, &monorepo.root] {
        author_registries.add_file(&directory.join(".npmrc"), str::to_owned);
    }
    let mut entries = Vec::new();
    for path in list_packages(project, "")? {
        let manifest = read_manifest(&project.join(&path));
        if manifest.is_null() {
            continue;
        }
        let (parent, import_name) = split_package_path(&path);
        let locked = installed.get(&path).unwrap_or(&Value::Null);
        let name = locked["name"].as_str().filter(|name| is_valid_name(name)).unwrap_or(import_name);
        if parent.is_empty()
            && (author_lock.links.contains(&path) || monorepo.is_member(import_name) && name == import_name)
        {
            bail!(
                InvalidPlugin,
                "\"{import_name}\" is a local package of the plugin's source, but would come from a registry; \
                 list it in the plugin's dependencies and install from the workspace, or ship it in node_modules"
            );
        }
        let origin = match locked["resolved"].as_str() {
            _ if locked["inBundle"] == true => format!("the archive of {}", split_package_path(parent).1),
            Some(url) => strip_credentials(url),
            None => {
                let is_pinned = author_lock.packages.get(&path).is_some_and(|pin| {
                    pin["integrity"].is_string() && pin["integrity"] == locked["integrity"]
                });
                if !is_pinned {
                    check_scope_registry(name, &author_registries, npm.get_registries()?)?;
                }
                npm.get_registry(name)?
            }
        };
        let alias = if name == import_name { String::new() } else { format!("{name}@") };
        let label = path.replacen("node_modules/", "", 1).replace("/node_modules/", " > ");
        entries.push(Entry::new(
            "dependency",
            label,
            format!("{alias}{} from {origin}", get_version(&manifest)),
        ));
    }
    Ok(entries)
}

/// Fails if the author takes the scope of `name` from a registry of its own, and the user has none for it.
fn check_scope_registry(name: &str, author: &Registries, user: &Registries) -> Result<()> {
    if let Some(expected) = author.get_scoped(name)
        && user.get_scoped(name).is_none()
        && user.get_default() != Some(expected)
    {
        bail!(
            InvalidPlugin,
            "the plugin's .npmrc takes \"{name}\" from {expected:.256}, but npm would use the default registry; \
             set {}:registry in your own .npmrc",
            get_scope(name).unwrap_or_default()
        );
    }
    Ok(())
}
