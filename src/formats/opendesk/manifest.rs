//! Finds and reads the manifest and the entry of an OpenDesk plugin.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::OpenDesk;
use super::naming::replace_invalid_characters;
use crate::packages::declaration::deserialize_nonblank_text;
use crate::packages::files::{SCRIPT_EXTENSIONS, check_entry};
use crate::packages::{Declaration, Finding, Manifest, Package, PackageRoot, is_script, read_json, skill};
use crate::types::capability::Capability;
use crate::types::mcp::McpServer;
use crate::util::error::{Error, Result, bail, error};
use crate::util::json::from_json;

const MANIFEST_NAME: &str = "opendesk.plugin.json";

/// The parts of a manifest that an entry cannot override.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Layout {
    schema_version: Option<Value>,
    #[serde(deserialize_with = "deserialize_nonblank_text")]
    entry: Option<String>,
    /// The entry, as `package.json` names it.
    #[serde(deserialize_with = "deserialize_nonblank_text")]
    plugin: Option<String>,
    contributions: StaticContributions,
    /// The name that later OpenDesk releases use for `contributions`.
    resources: StaticContributions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StaticContributions {
    skills: Vec<String>,
    mcp_servers: Vec<Value>,
}

/// A parsed manifest: a standalone file, a sidecar of the entry, or the `opendesk` field of `package.json`.
struct ManifestFile {
    file: PathBuf,
    declaration: Declaration,
    layout: Layout,
}

impl ManifestFile {
    fn parse(file: PathBuf, json: &Value) -> Result<Self> {
        let to_error = |error| error!(InvalidPlugin, "{}: {error}", file.display());
        let declaration = from_json(json).map_err(to_error)?;
        let layout = from_json(json).map_err(to_error)?;
        let manifest = Self { file, declaration, layout };
        manifest.declaration.check_id().map_err(|error| error.context(manifest.file.display()))?;
        match &manifest.layout.schema_version {
            Some(version) if version.as_f64() != Some(1.0) => {
                Err(manifest
                    .create_error("schemaVersion", format!("{version} is not supported; set it to 1")))
            }
            _ => Ok(manifest),
        }
    }

    fn read_if_exists(file: PathBuf) -> Result<Option<Self>> {
        file.exists().then(|| read_json(&file).and_then(|json| Self::parse(file, &json))).transpose()
    }

    fn entry(&self) -> Option<&str> {
        self.layout.entry.as_deref().or(self.layout.plugin.as_deref())
    }

    fn create_error(&self, field: &str, error: impl std::fmt::Display) -> Error {
        error!(InvalidPlugin, "{}: {field}: {error}", self.file.display())
    }
}

/// Whether `directory` has any of the files that make it a plugin.
pub fn is_plugin_directory(directory: &Path) -> bool {
    // `main` is never the entry, but it shows that the scripts around it are not plugins of their own.
    let has_main = |json: &Value| json["main"].as_str().is_some_and(|main| directory.join(main).is_file());
    let declares_plugin =
        |json: Value| !json["opendesk"].is_null() || find_exported_entry(&json).is_some() || has_main(&json);
    let package = directory.join("package.json");
    directory.join(MANIFEST_NAME).exists()
        || find_index_file(directory).is_some()
        || package.exists() && read_json(&package).map_or(true, declares_plugin)
}

/// Reads the plugin whose directory or entry is at the real `path`.
pub fn read_package(path: &Path) -> Result<Package> {
    let given_entry = path.is_file().then(|| path.to_owned());
    let root = PackageRoot(path.parent().filter(|_| given_entry.is_some()).unwrap_or(path).to_owned());
    let package_file = root.0.join("package.json");
    let package = if package_file.exists() { read_json(&package_file)? } else { Value::Null };
    let embedded = package.get("opendesk").map(|json| ManifestFile::parse(package_file.clone(), json));
    // If `path` is a file, ignore a manifest that names a different entry.
    let is_applicable = |manifest: &ManifestFile| match (&given_entry, manifest.entry()) {
        (Some(given), Some(named)) => root.resolve(named).is_ok_and(|named| named == *given),
        _ => true,
    };
    let embedded = embedded.transpose()?.filter(is_applicable);
    let standalone = ManifestFile::read_if_exists(root.0.join(MANIFEST_NAME))?.filter(is_applicable);
    let owns_directory = given_entry.is_none()
        || standalone.iter().chain(&embedded).any(|manifest| manifest.entry().is_some());

    let mut remarks = Vec::new();
    if let Some((standalone, embedded)) = standalone.as_ref().zip(embedded.as_ref())
        && let Some(conflict) = find_manifest_conflict(&root, standalone, embedded)
    {
        remarks.push(conflict);
    }
    let entry = match given_entry {
        Some(entry) => Some(entry),
        None => find_entry(&root, standalone.iter().chain(&embedded), &package)?,
    };
    if let Some(entry) = &entry {
        check_entry(entry)?;
    }
    let manifest = match standalone {
        Some(standalone) => Some(standalone),
        None => entry.as_deref().map(read_sidecar_manifest).transpose()?.flatten().or(embedded),
    };

    let mut plugin = Package { entry, findings: remarks, ..Package::new(&OpenDesk, root) };
    if !owns_directory {
        plugin.path = path.to_owned();
    }
    if let Some(mut manifest) = manifest {
        read_static_contributions(&manifest, &mut plugin)?;
        plugin.findings.extend(list_missing_fields(&manifest));
        if manifest.declaration.version.is_none() {
            manifest.declaration.version = package["version"].as_str().map(String::from);
        }
        plugin.manifest = Some(Manifest { file: manifest.file, declaration: manifest.declaration });
    }
    if plugin.entry.is_none()
        && (plugin.id().is_none() || plugin.skills.len() + plugin.mcp_servers.len() == 0)
    {
        bail!(
            InvalidPlugin,
            "{} has no entry: add an index.mjs, or name the file as \"entry\" in {MANIFEST_NAME}",
            path.display()
        );
    }
    declare_server_hosts(&mut plugin);
    Ok(plugin)
}

/// Adds the host of each remote MCP server in the manifest to the declared `permissions.network`.
fn declare_server_hosts(package: &mut Package) {
    let Some(Manifest { declaration, .. }) = &mut package.manifest else { return };
    let mut declared_hosts: HashSet<_> =
        declaration.permissions.iter().flat_map(|permissions| permissions.network.clone()).collect();
    for host in package.mcp_servers.iter().filter_map(|server| server.transport.host()) {
        if declared_hosts.insert(host.clone()) {
            declaration.permissions.get_or_insert_default().network.push(host);
        }
    }
}

fn find_entry<'a>(
    root: &PackageRoot,
    mut manifests: impl Iterator<Item = &'a ManifestFile>,
    package: &Value,
) -> Result<Option<PathBuf>> {
    if let Some((manifest, entry)) = manifests.find_map(|manifest| Some((manifest, manifest.entry()?))) {
        return root.resolve(entry).map(Some).map_err(|error| manifest.create_error("entry", error));
    }
    let entry = match find_exported_entry(package) {
        Some(exported) => Some(root.resolve(exported)),
        None => find_index_file(&root.0).map(|index| root.canonicalize_within(&index)),
    };
    entry.transpose().map_err(|error| error!(InvalidPlugin, "{}: entry: {error}", root.0.display()))
}

fn find_exported_entry(package: &Value) -> Option<&str> {
    let export = &package["exports"]["./opendesk"];
    [export, &export["import"], &export["default"]].into_iter().find_map(Value::as_str)
}

fn find_index_file(directory: &Path) -> Option<PathBuf> {
    SCRIPT_EXTENSIONS
        .iter()
        .map(|extension| directory.join(format!("index.{extension}")))
        .find(|file| file.is_file())
}

fn read_sidecar_manifest(entry: &Path) -> Result<Option<ManifestFile>> {
    let mut files = [MANIFEST_NAME, "plugin.json"].into_iter().map(|suffix| entry.with_extension(suffix));
    files.find_map(|file| ManifestFile::read_if_exists(file).transpose()).transpose()
}

fn read_static_contributions(manifest: &ManifestFile, plugin: &mut Package) -> Result<()> {
    let Layout { contributions, resources, .. } = &manifest.layout;
    let mut budget = skill::SkillBudget::default();
    for (key, declared) in [("contributions", contributions), ("resources", resources)] {
        for (index, path) in declared.skills.iter().enumerate() {
            let to_error = |error| manifest.create_error(&format!("{key}.skills[{index}]"), error);
            plugin.skills.extend(skill::read_skills(&plugin.root, path, &mut budget).map_err(to_error)?);
        }
        for (index, json) in declared.mcp_servers.iter().enumerate() {
            let server = McpServer::parse(json).and_then(|server| server.resolve_paths(&plugin.root));
            let to_error = |error| manifest.create_error(&format!("{key}.mcpServers[{index}]"), error);
            plugin.mcp_servers.push(server.map_err(to_error)?);
        }
    }
    let uses = [(Capability::Skill, plugin.skills.len()), (Capability::Mcp, plugin.mcp_servers.len())];
    for (capability, count) in uses {
        if count > 0 && !manifest.declaration.capabilities().contains(&capability) {
            let error = format!("the static contributions need \"{capability}\"; add it to the list");
            plugin.findings.push(Finding::error(manifest.create_error("capabilities", error)));
        }
    }
    Ok(())
}

fn find_manifest_conflict(
    root: &PackageRoot,
    standalone: &ManifestFile,
    embedded: &ManifestFile,
) -> Option<Finding> {
    fn are_different<T: PartialEq>(pair: [Option<T>; 2]) -> bool {
        matches!(pair, [Some(one), Some(other)] if one != other)
    }
    let ids = [standalone, embedded].map(|manifest| manifest.declaration.id.as_ref());
    let entries =
        [standalone, embedded].map(|manifest| manifest.entry().map(|entry| root.resolve(entry).ok()));
    let field = are_different(ids).then_some("id").or(are_different(entries).then_some("entry"))?;
    let error = format!("the value differs in {}; make the two the same", embedded.file.display());
    Some(Finding::error(standalone.create_error(field, error)))
}

fn list_missing_fields(manifest: &ManifestFile) -> impl Iterator<Item = Finding> {
    let Declaration { id, api_version, capabilities, .. } = &manifest.declaration;
    let fields = [
        ("id", id.is_some()),
        ("entry", manifest.entry().is_some()),
        ("apiVersion", api_version.is_some()),
        ("capabilities", capabilities.is_some()),
    ];
    let missing = fields.into_iter().filter(|(_, present)| !present);
    missing.map(|(field, _)| {
        Finding::warning(
            manifest.create_error(field, "the field is missing; OpenDesk needs it to install the plugin"),
        )
    })
}

/// Derives a valid id from a manifest, `package.json` or the file name, even if the plugin is invalid.
pub fn read_provisional_id(path: &Path) -> String {
    let read_field =
        |file: PathBuf, pointer| Some(read_json(&file).ok()?.pointer(pointer)?.as_str()?.to_owned());
    let declared = if path.is_dir() {
        let sources = [(MANIFEST_NAME, "/id"), ("package.json", "/opendesk/id"), ("package.json", "/name")];
        sources.into_iter().find_map(|(file, pointer)| read_field(path.join(file), pointer))
    } else {
        [MANIFEST_NAME, "plugin.json"]
            .into_iter()
            .find_map(|suffix| read_field(path.with_extension(suffix), "/id"))
    };
    let base = if is_script(path) { path.file_stem() } else { path.file_name() };
    let name = declared.unwrap_or_else(|| base.unwrap_or_default().to_string_lossy().into_owned());
    let name = replace_invalid_characters(&name.trim().trim_start_matches('@').replace('/', "."), "._-");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("plugin-{name}") }
}
