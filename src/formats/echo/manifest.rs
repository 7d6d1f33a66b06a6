//! Finds and reads `echo-plugin.json`.

use std::path::{Path, PathBuf};

use isoplug_ops::grants::{HostPattern, Programs, UiPermission};
use serde::Deserialize;
use serde_json::Value;

use super::Echo;
use super::contributes::Contributes;
use super::rules::{
    FieldResult, FileIndex, check_kebab_case, check_max_count, check_rule, check_text, check_unique,
};
use super::runtime::{Backend, Runtime};
use crate::packages::{
    Declaration, Filesystem, Finding, Manifest, Package, PackageLimits, PackageRoot, Permissions, Program,
    View, digest, list_files, read_json,
};
use crate::types::capability::Capability;
use crate::util::error::{Result, bail, error};
use crate::util::json::from_json;

const MANIFEST_NAME: &str = "echo-plugin.json";
const MAX_MANIFEST_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ManifestFields {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    manifest_version: u64,
    id: String,
    name: String,
    version: String,
    description: Option<String>,
    #[serde(rename = "author")]
    _author: Option<String>,
    #[serde(rename = "license")]
    _license: Option<String>,
    #[serde(rename = "homepage")]
    _homepage: Option<String>,
    echo: Api,
    #[serde(default)]
    permissions: Vec<Permission>,
    runtime: Option<Runtime>,
    #[serde(default)]
    contributes: Contributes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Api {
    api: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Permission {
    name: String,
    reason: String,
    #[serde(default)]
    hosts: Vec<String>,
}

/// Returns the manifest's path if `path` is the manifest or the directory that contains it.
pub fn find_manifest(path: &Path) -> Option<PathBuf> {
    let file = if path.ends_with(MANIFEST_NAME) { path.to_owned() } else { path.join(MANIFEST_NAME) };
    file.symlink_metadata().is_ok().then_some(file)
}

/// Reads the plugin that the manifest `file` describes.
pub fn read_package(file: PathBuf) -> Result<Package> {
    let root = PackageRoot(file.parent().unwrap_or(&file).to_owned());
    let files = FileIndex(list_files(&root.0, &PackageLimits::ECHO)?);
    if files.find("", MANIFEST_NAME).is_ok_and(|manifest| manifest.size > MAX_MANIFEST_BYTES) {
        bail!(LimitExceeded, "{} is larger than the limit of {MAX_MANIFEST_BYTES} bytes", file.display());
    }
    let mut json = read_json(&file)?;
    remove_nulls(&mut json);
    let to_error = |error| error!(InvalidPlugin, "{}: {error}", file.display());
    let fields: ManifestFields = from_json(&json).map_err(to_error)?;
    fields.check_identity().map_err(to_error)?;
    fields.check_api().map_err(|error| error!(Incompatible, "{}: {error}", file.display()))?;

    let is_enforced = fields.runtime.as_ref().is_some_and(Runtime::is_module);
    let mut permissions = read_permissions(&fields.permissions, is_enforced).map_err(to_error)?;
    fields.contributes.check_counts(fields.runtime.is_some()).map_err(to_error)?;
    let backend = fields.runtime.map(|runtime| runtime.read(&files)).transpose().map_err(to_error)?;
    let interface = fields.contributes.read(&fields.id, &files).map_err(to_error)?;
    permissions.secrets = interface
        .settings
        .iter()
        .filter(|setting| setting.is_secret())
        .map(|setting| setting.key.clone())
        .collect();

    let Backend { module, program, targets } = backend.unwrap_or_default();
    let program = match program {
        Some((path, args)) => {
            let holds_python = files.0.iter().any(|file| file.name.ends_with(".py"));
            Some(Program { path, args, digest: digest(&root.0, &PackageLimits::ECHO)?, holds_python })
        }
        None => None,
    };
    let unserved_views = interface.views.iter().filter(|view| View::split_public_path(&view.entry).is_none());
    let remarks = Vec::from_iter(unserved_views.map(|View { id, entry, .. }| {
        Finding::warning(format!("{MANIFEST_NAME}: the view \"{id}\" cannot be shown; move {entry} into ui/"))
    }));
    let declaration = Declaration {
        id: Some(fields.id),
        display_name: Some(fields.name.trim().to_owned()),
        description: fields.description,
        version: Some(fields.version.trim().to_owned()),
        capabilities: Some(if interface.tools.is_empty() { Vec::new() } else { vec![Capability::Tool] }),
        permissions: Some(permissions),
        targets,
        ..Declaration::default()
    };
    Ok(Package {
        entry: module,
        program,
        manifest: Some(Manifest { file, declaration }),
        interface: interface.into(),
        findings: remarks,
        ..Package::new(&Echo, root)
    })
}

/// Removes `null` fields, which count as absent. The values of `default` and the schemas stay unchanged.
fn remove_nulls(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        Value::Object(fields) => fields.retain(|key, field| {
            if !matches!(key.as_str(), "default" | "inputSchema" | "outputSchema") {
                remove_nulls(field);
            }
            key == "default" || !field.is_null()
        }),
        _ => {}
    }
}

impl ManifestFields {
    fn check_identity(&self) -> FieldResult {
        check_rule(self.manifest_version == 1, "manifestVersion", "only 1 is supported")?;
        check_kebab_case("id", &self.id)?;
        check_text("name", &self.name, 100)?;
        check_rule(
            is_version(self.version.trim()),
            "version",
            "the value must be a semantic version, such as 1.0.0",
        )
    }

    fn check_api(&self) -> FieldResult {
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let api = self.echo.api.trim();
        let is_supported = matches!(api, "1" | "1.x" | "^1")
            || api.strip_prefix("^1.").is_some_and(|rest| rest.splitn(2, '.').all(is_number));
        check_rule(is_supported, "echo.api", "this host has version 1 of the plugin API; write \"^1\"")
    }
}

/// Like Echo, accepts pre-release and build labels that SemVer rejects, such as `1.0.0-2024.01`.
fn is_version(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'))
    };
    let strip_label = |text, separator| match str::split_once(text, separator) {
        Some((rest, label)) => is_label(label).then_some(rest),
        None => Some(text),
    };
    let numbers = strip_label(text, '+').and_then(|rest| strip_label(rest, '-'));
    numbers.is_some_and(|numbers| semver::Version::parse(numbers).is_ok())
}

/// A native backend's hosts are free text for the reviewer, so they must parse only if `is_enforced`.
fn read_permissions(declared: &[Permission], is_enforced: bool) -> FieldResult<Permissions> {
    check_unique("permissions", "name", declared.iter().map(|permission| &permission.name))?;
    let mut permissions = Permissions::default();
    for (index, Permission { name, reason, hosts }) in declared.iter().enumerate() {
        let field_path = format!("permissions[{index}]");
        match name.as_str() {
            "network" | "secrets" => {}
            "filesystem" => permissions.filesystem = Filesystem::Write,
            "process" => permissions.exec = Programs::Any,
            "ui.notifications" => permissions.ui.push(UiPermission::Notifications),
            "ui.clipboard-write" => permissions.ui.push(UiPermission::ClipboardWrite),
            "ui.external-links" => permissions.ui.push(UiPermission::ExternalLinks),
            _ => {
                return Err(format!(
                    "{field_path}.name: {name:.64?} is unknown; use network, filesystem, process, secrets, \
                     ui.notifications, ui.clipboard-write or ui.external-links"
                ));
            }
        }
        check_text(&format!("{field_path}.reason"), reason, usize::MAX)?;
        permissions.reasons.push((name.clone(), reason.clone()));
        check_max_count(&format!("{field_path}.hosts"), hosts.len(), 64)?;
        for (index, host) in hosts.iter().enumerate() {
            let field_path = format!("{field_path}.hosts[{index}]");
            check_text(&field_path, host, 512)?;
            check_rule(!host.contains(['\r', '\n', '\0']), &field_path, "the host must be one line of text")?;
            match parse_host_pattern(host.trim()) {
                _ if name != "network" => {}
                Ok(pattern) => permissions.network.push(pattern),
                Err(error) => check_rule(!is_enforced, &field_path, error)?,
            }
        }
    }
    Ok(permissions)
}

/// Accepts a host pattern, or a URL, which is reduced to `host:port`.
fn parse_host_pattern(text: &str) -> FieldResult<String> {
    let url = deno_core::url::Url::parse(text).ok().filter(|_| text.contains("://"));
    let url_pattern =
        url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?)));
    let pattern = url_pattern.unwrap_or_else(|| text.to_owned());
    pattern.parse::<HostPattern>().map(|_| pattern).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn versions_may_have_labels_that_semver_rejects() {
        for version in ["1.0.0", "1.0.0-2024.01", "1.0.0-rc.1+build-7"] {
            assert!(is_version(version), "{version}");
        }
        for version in ["1.0", "01.0.0", "1.0.0-", "1.0.0+", "1.0.0-a_b"] {
            assert!(!is_version(version), "{version}");
        }
    }

    #[test]
    fn nulls_are_kept_in_defaults_and_schemas() {
        let mut manifest =
            json!({"a": null, "b": [{"c": null, "default": null, "inputSchema": {"d": null}}]});
        remove_nulls(&mut manifest);
        assert_eq!(manifest, json!({"b": [{"default": null, "inputSchema": {"d": null}}]}));
    }
}
