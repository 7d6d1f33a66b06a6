//! Finds and reads `nexa.plugin.json`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Nexa;
use crate::packages::declaration::deserialize_optional_text;
use crate::packages::files::check_entry;
use crate::packages::{
    ContributionAllowlist, Declaration, Finding, Manifest, Package, PackageRoot, Permissions, Settings,
    read_json,
};
use crate::types::capability::Capability;
use crate::types::hooks::TurnEvent;
use crate::types::names::check_name;
use crate::util::error::{Result, bail, error};
use crate::util::json::from_json;

const MANIFEST_NAME: &str = "nexa.plugin.json";

/// The version of the plugin API that `compat.pluginApi` is compared with.
const PLUGIN_API_VERSION: &str = "0.1.0";
const MAX_RANGE_LENGTH: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestFields {
    id: String,
    entry: String,
    #[serde(default, deserialize_with = "deserialize_optional_text")]
    name: Option<String>,
    #[serde(default, deserialize_with = "deserialize_optional_text")]
    description: Option<String>,
    #[serde(default, deserialize_with = "deserialize_optional_text")]
    version: Option<String>,
    #[serde(default)]
    contributes: Contributes,
    permissions: Option<Permissions>,
    config_schema: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Contributes {
    tools: Vec<String>,
    commands: Vec<String>,
    channels: Vec<String>,
    providers: Vec<String>,
    hooks: Vec<String>,
}

#[derive(Deserialize)]
struct CompatFields {
    #[serde(default)]
    compat: Compat,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Compat {
    plugin_api: Option<String>,
}

/// Finds the manifest of the plugin whose directory, manifest or entry is at the real `path`.
pub fn find_manifest(path: &Path) -> Option<PathBuf> {
    if path.is_dir() {
        return Some(path.join(MANIFEST_NAME)).filter(|file| file.exists());
    }
    path.ancestors().skip(1).find_map(|directory| {
        let file = directory.join(MANIFEST_NAME);
        let read_entry =
            || PackageRoot(directory.into()).resolve(read_json(&file).ok()?["entry"].as_str()?).ok();
        (file == path || read_entry().is_some_and(|entry| entry == path)).then_some(file)
    })
}

/// Reads the plugin that the manifest `file` describes.
pub fn read_package(file: PathBuf) -> Result<Package> {
    let mut json = read_json(&file)?;
    let remarks = remove_unknown_permissions(&mut json, &file);
    let root = PackageRoot(file.parent().unwrap_or(&file).to_owned());
    let (entry, declaration, settings) =
        parse_manifest(&root, &json).map_err(|error| error.context(file.display()))?;
    Ok(Package {
        entry: Some(entry),
        manifest: Some(Manifest { file, declaration }),
        settings: Some(settings),
        findings: remarks,
        ..Package::new(&Nexa, root)
    })
}

/// Removes the keys of `permissions` that this host does not know, and returns a warning for each.
fn remove_unknown_permissions(manifest: &mut Value, file: &Path) -> Vec<Finding> {
    const KNOWN_KEYS: [&str; 6] = ["network", "filesystem", "exec", "secrets", "env", "intercept"];
    let mut remarks = Vec::new();
    if let Some(Value::Object(permissions)) = manifest.get_mut("permissions") {
        permissions.retain(|key, _| {
            let is_known = KNOWN_KEYS.contains(&key.as_str());
            if !is_known && remarks.len() < Finding::MAX_COUNT {
                let file = file.display();
                let known = KNOWN_KEYS.join(", ");
                remarks.push(Finding::warning(error!(
                    InvalidPlugin,
                    "{file}: permissions.{key:.128} is ignored; use only {known}"
                )));
            }
            is_known
        });
    }
    remarks
}

fn parse_manifest(root: &PackageRoot, json: &Value) -> Result<(PathBuf, Declaration, Settings)> {
    let to_error = |error| error!(InvalidPlugin, "{error}");
    // Check `compat` first, because a manifest for another API version may not parse.
    let CompatFields { compat } = from_json(json).map_err(to_error)?;
    compat.plugin_api.as_deref().map_or(Ok(()), check_api)?;
    let fields: ManifestFields = from_json(json).map_err(to_error)?;
    check_name(&fields.id).map_err(|rule| error!(InvalidPlugin, "id: {rule}"))?;
    let entry = root.resolve(&fields.entry).map_err(|error| error!(InvalidPlugin, "entry: {error}"))?;
    check_entry(&entry)?;
    let allowlist = fields.contributes.into_allowlist()?;
    let declaration = Declaration {
        id: Some(fields.id),
        display_name: fields.name,
        description: fields.description,
        version: fields.version,
        capabilities: Some(allowlist.list_capabilities()),
        permissions: fields.permissions,
        allowlist: Some(allowlist),
        ..Declaration::default()
    };
    Ok((entry, declaration, Settings::new(fields.config_schema.map(Value::Object))))
}

fn check_api(range: &str) -> Result<()> {
    if range.len() > MAX_RANGE_LENGTH {
        bail!(
            InvalidPlugin,
            "compat.pluginApi is longer than {MAX_RANGE_LENGTH} bytes; write it like ^{PLUGIN_API_VERSION}"
        );
    }
    let parsed = js_semver::Range::parse(range).map_err(|_| {
        error!(
            InvalidPlugin,
            "compat.pluginApi: {range:?} is not a range of versions; write it like ^{PLUGIN_API_VERSION}"
        )
    })?;
    if !parsed.satisfies(&PLUGIN_API_VERSION.parse().expect("the constant is a version")) {
        bail!(
            Incompatible,
            "compat.pluginApi is {range}, but this host has version {PLUGIN_API_VERSION} of the plugin API; \
             use a release of the plugin that supports it"
        );
    }
    Ok(())
}

impl Contributes {
    fn into_allowlist(self) -> Result<ContributionAllowlist> {
        if let Some(unknown) = self.hooks.iter().find(|name| !TurnEvent::NAMES.contains(&name.as_str())) {
            let known = TurnEvent::NAMES.join(", ");
            bail!(InvalidPlugin, "contributes.hooks: {unknown:?} is not a turn event; use only {known}");
        }
        let lists = [
            (Capability::Tool, self.tools),
            (Capability::Command, self.commands),
            (Capability::Channel, self.channels),
            (Capability::Provider, self.providers),
            (Capability::Hook, self.hooks),
        ];
        let mut allowlist = ContributionAllowlist::default();
        for (kind, names) in lists {
            let field = format!("contributes.{kind}s");
            let result = names.iter().try_for_each(|name| check_name(name));
            result.map_err(|rule| error!(InvalidPlugin, "{field}: {rule}"))?;
            allowlist.allow_names(kind, field, names);
        }
        Ok(allowlist)
    }
}
