//! The registries in npm's configuration.

use std::collections::BTreeMap;
use std::path::Path;

use crate::packages::read_text;
use crate::store::source::strip_credentials;

pub const DEFAULT_KEY: &str = "registry";

/// Registry URLs by key: `registry`, or `@scope:registry`. Each ends in `/`, and has no credentials.
#[derive(Default)]
pub struct Registries(BTreeMap<String, String>);

impl Registries {
    /// Adds the setting if `key` names a registry that is not set yet.
    pub fn add_setting(&mut self, key: &str, url: &str) {
        if key == DEFAULT_KEY || key.starts_with('@') && key.ends_with(":registry") {
            let url = strip_credentials(url.trim());
            self.0.entry(key.into()).or_insert_with(|| format!("{}/", url.trim_end_matches('/')));
        }
    }

    /// Adds the settings of the `.npmrc` at `file`, if it exists. `expand` transforms each value.
    pub fn add_file(&mut self, file: &Path, expand: impl Fn(&str) -> String) {
        let text = read_text(file).unwrap_or_default();
        // The last line for a key applies.
        for (key, value) in text.lines().rev().filter_map(|line| line.split_once('=')) {
            let value = value.split([';', '#']).next().unwrap_or_default();
            self.add_setting(unquote_text(key), &expand(unquote_text(value)));
        }
    }

    pub fn get_default(&self) -> Option<&str> {
        self.0.get(DEFAULT_KEY).map(String::as_str)
    }

    /// The registry that is set for the scope of the package `name`.
    pub fn get_scoped(&self, name: &str) -> Option<&str> {
        self.0.get(&format!("{}:registry", super::get_scope(name)?)).map(String::as_str)
    }
}

fn unquote_text(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

/// Replaces each `${NAME}` in `value` with that environment variable, as npm does.
pub fn expand_variables(value: &str) -> String {
    let mut parts = value.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').unwrap_or(("", part));
        expanded += &std::env::var(name.trim_end_matches('?')).unwrap_or_default();
        expanded += rest;
    }
    expanded
}
