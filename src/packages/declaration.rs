//! The metadata that a plugin declares in its manifest or its entry, and the checks of its id and platform.

use isoplug_ops::grants::{HostPattern, Programs, UiPermission};
use semver::Version;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::ContributionAllowlist;
use crate::types::capability::Capability;
use crate::types::names::check_name;
use crate::util::error::{Result, bail, error};
use crate::util::platform;

/// What a failing hook callback does to the operation that it is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FailureMode {
    /// The failure is recorded, and the chain continues.
    #[default]
    Open,
    /// The chain ends, and the operation is denied.
    Closed,
}

/// The permissions that a plugin requests. The agent's [`Trust`](crate::Trust) decides which are granted.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    #[serde(deserialize_with = "deserialize_hosts")]
    pub network: Vec<String>,
    pub filesystem: Filesystem,
    #[serde(deserialize_with = "deserialize_programs")]
    pub exec: Programs,
    pub secrets: Vec<String>,
    pub env: Vec<String>,
    pub intercept: bool,
    #[serde(skip)]
    pub ui: Vec<UiPermission>,
    /// The manifest's name of each permission, and the author's reason for requesting it.
    #[serde(skip)]
    #[cfg_attr(not(feature = "store"), allow(dead_code, reason = "only a review reads it"))]
    pub reasons: Vec<(String, String)>,
}

/// A plugin's access to the workspace.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filesystem {
    #[default]
    None,
    Read,
    Write,
}

/// A plugin's metadata. The serialized field names are those of the entry object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Declaration {
    #[serde(deserialize_with = "deserialize_nonblank_text")]
    pub id: Option<String>,
    #[serde(deserialize_with = "deserialize_localized_text")]
    pub display_name: Option<String>,
    #[serde(deserialize_with = "deserialize_description")]
    pub description: Option<String>,
    #[serde(deserialize_with = "deserialize_nonblank_text")]
    pub version: Option<String>,
    pub api_version: Option<Value>,
    pub capabilities: Option<Vec<Capability>>,
    pub platforms: Option<Vec<Platform>>,
    #[serde(rename = "minOpenDeskVersion", deserialize_with = "deserialize_version")]
    pub min_host_version: Option<Version>,
    #[serde(rename = "maxOpenDeskVersion", deserialize_with = "deserialize_version")]
    pub max_host_version: Option<Version>,
    pub failure_mode: Option<FailureMode>,
    pub permissions: Option<Permissions>,
    #[serde(skip)]
    pub allowlist: Option<ContributionAllowlist>,
    /// The platforms that the plugin has a native backend for, as [`platform::target`] names them.
    #[serde(skip)]
    pub targets: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Win32,
    Darwin,
    Linux,
    Android,
    OpenHarmony,
}

impl Declaration {
    /// Fills the fields that the entry does not declare from `manifest`.
    pub(super) fn merge_with_manifest(self, manifest: Self) -> Self {
        Self {
            id: self.id.or(manifest.id),
            display_name: self.display_name.or(manifest.display_name),
            description: self.description.or(manifest.description),
            version: self.version.or(manifest.version),
            api_version: self.api_version.or(manifest.api_version),
            capabilities: self.capabilities.or(manifest.capabilities),
            platforms: self.platforms.or(manifest.platforms),
            min_host_version: self.min_host_version.or(manifest.min_host_version),
            max_host_version: self.max_host_version.or(manifest.max_host_version),
            failure_mode: self.failure_mode.or(manifest.failure_mode),
            // A person reviews the manifest, so the entry must not be able to extend these fields.
            permissions: manifest.permissions,
            allowlist: manifest.allowlist,
            targets: manifest.targets,
        }
    }

    /// The declared capabilities, or the default set if the plugin declares none.
    pub fn capabilities(&self) -> &[Capability] {
        self.capabilities.as_deref().unwrap_or(&Capability::DEFAULT_CAPABILITIES)
    }

    pub fn check_id(&self) -> Result<()> {
        let Some(id) = &self.id else { return Ok(()) };
        check_name(id).map_err(|rule| error!(InvalidPlugin, "plugin.invalid_id: the id {rule}"))
    }

    pub fn check_platform(&self) -> Result<()> {
        if !self.targets.is_empty() && !self.targets.contains(&platform::get_native_target()) {
            bail!(
                Incompatible,
                "plugin.platform_unsupported: runtime.targets has {}, and this is {}; use a release \
                 of the plugin that is built for this platform",
                self.targets.join(", "),
                platform::get_native_target()
            );
        }
        let to_name = |platform| format!("{platform:?}").to_lowercase();
        let listed: Vec<_> = self.platforms.iter().flatten().map(to_name).collect();
        let current = platform::name();
        if listed.is_empty() || listed.iter().any(|platform| platform == current) {
            return Ok(());
        }
        bail!(
            Incompatible,
            "plugin.platform_unsupported: platforms lists {}, and this is {current}; add {current} to platforms if \
             the plugin supports it",
            listed.join(", ")
        )
    }
}

pub(crate) fn deserialize_nonblank_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(deserializer)?.as_deref().map(str::trim) {
        Some("") => Err(D::Error::custom("the value is blank; provide text or remove the field")),
        text => Ok(text.map(String::from)),
    }
}

/// Treats blank text as absent, because generators such as `npm init` leave descriptive fields blank.
pub(crate) fn deserialize_optional_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    Ok(text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(String::from))
}

fn deserialize_description<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if value.is_object() { deserialize_localized_text(value) } else { deserialize_optional_text(value) }
        .map_err(D::Error::custom)
}

/// Text, or a map from languages to text, of which English is preferred.
fn deserialize_localized_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let Value::Object(translations) = &value else {
        return deserialize_nonblank_text(value).map_err(D::Error::custom);
    };
    let list_translations = || {
        translations
            .iter()
            .filter_map(|(tag, translation)| Some((tag, deserialize_nonblank_text(translation).ok()??)))
    };
    let is_english = |tag: &str| tag.split(['-', '_']).next().is_some_and(|t| t.eq_ignore_ascii_case("en"));
    Ok(list_translations()
        .find(|(tag, _)| is_english(tag))
        .or_else(|| list_translations().next())
        .map(|(_, text)| text))
}

fn deserialize_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Version>, D::Error> {
    let parse = |text: String| {
        let message = format!("\"{text}\" is not a semantic version; write it like 0.4.1");
        text.trim_start_matches(['v', 'V']).parse().map_err(|_| D::Error::custom(message))
    };
    deserialize_nonblank_text(deserializer)?.map(parse).transpose()
}

fn deserialize_hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let check_host = |host: String| host.parse::<HostPattern>().map(|_| host).map_err(D::Error::custom);
    Vec::deserialize(deserializer)?.into_iter().map(check_host).collect()
}

fn deserialize_programs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Programs, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(true) => Ok(Programs::Any),
        Value::Bool(false) => Ok(Programs::default()),
        list => Vec::deserialize(list)
            .map(Programs::Only)
            .map_err(|_| D::Error::custom("expected true, false or a list of programs")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_declaration(json: Value) -> Declaration {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn entry_overrides_metadata_but_not_permissions() {
        let entry = parse_declaration(json!({"version": "2", "permissions": {"exec": true}}));
        let merged = entry.merge_with_manifest(parse_declaration(json!({"id": "notes", "version": "1"})));
        assert_eq!(merged.id.as_deref(), Some("notes"));
        assert_eq!(merged.version.as_deref(), Some("2"));
        assert!(merged.permissions.is_none());
    }

    #[test]
    fn localized_text_prefers_nonblank_english() {
        let read_name = |name| parse_declaration(json!({"displayName": name})).display_name;
        assert_eq!(read_name(json!({"de": "Notizen", "en-US": "Notes"})).as_deref(), Some("Notes"));
        assert_eq!(read_name(json!({"de": "Notizen", "en": " "})).as_deref(), Some("Notizen"));
        assert_eq!(read_name(json!({})), None);
    }
}
