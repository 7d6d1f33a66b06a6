//! Decides which source of a plugin's configuration supplies each key.
//!
//! Options, `config.json` and defined settings share one precedence, which is that of [`Layers`].

use std::borrow::Cow;
use std::path::Path;

use serde_json::{Map, Value};

use crate::packages::Settings;
use crate::types::settings::Definition;
use crate::util::error::Result;

/// The sources of one plugin's configuration. A later field overrides an earlier one, by top-level
/// key, and all of them override the plugin's defaults.
#[derive(Clone, Copy, Default)]
pub struct Layers<'a> {
    /// The values in `config.json`, or in the [`Storage`](super::Storage) of defined settings.
    pub stored: Option<&'a Map<String, Value>>,
    /// The options in the `store::Config` of an installed plugin.
    pub installed: Option<&'a Map<String, Value>>,
    /// The options from `Load::options` or `Builder::options`, which may be any JSON value.
    pub host: Option<&'a Value>,
}

impl<'a> Layers<'a> {
    /// Returns `ctx.options` for a plugin without a `config.json`.
    ///
    /// If `host` is the only layer with values, it is returned unchanged, even if it is not an object.
    pub fn resolve_options(self) -> Option<Cow<'a, Value>> {
        if (Self { host: None, ..self }).is_empty() {
            return self.host.map(Cow::Borrowed);
        }
        Some(Cow::Owned(self.merge_values()))
    }

    /// Reads `file` as the `stored` layer, and saves the merged values in `settings`. It blocks.
    ///
    /// It fails if `file` is invalid, or if no layer and no default supplies a required key.
    pub fn resolve_config_file(self, settings: &Settings, file: &Path) -> Result<()> {
        let stored = settings.read_values(file)?;
        let values = Layers { stored: stored.as_object(), ..self }.merge_values();
        settings.set_values(file, values, !self.is_empty())
    }

    /// Returns the value of highest precedence that is valid for `setting`, or else its default.
    pub fn resolve_setting(self, setting: &'a Definition) -> Option<&'a Value> {
        let mut candidates = self.iter().rev().filter_map(|layer| layer.get(&setting.key));
        candidates.find(|value| setting.check(value).is_ok()).or(setting.default.as_ref())
    }

    fn merge_values(self) -> Value {
        self.iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn is_empty(self) -> bool {
        self.iter().all(Map::is_empty)
    }

    /// The layers that are objects, from the lowest precedence to the highest.
    fn iter(self) -> impl DoubleEndedIterator<Item = &'a Map<String, Value>> {
        let Self { stored, installed, host } = self;
        [stored, installed, host.and_then(Value::as_object)].into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn later_layers_replace_whole_values_and_keep_the_key_order() {
        let stored = json!({"a": 1, "b": {"x": 1}, "c": 1});
        let installed = json!({"d": 2, "b": {"y": 2}, "c": 2});
        let host = json!({"c": null});
        let layers =
            Layers { stored: stored.as_object(), installed: installed.as_object(), host: Some(&host) };
        assert_eq!(layers.merge_values().to_string(), r#"{"a":1,"b":{"y":2},"c":null,"d":2}"#);
    }

    #[test]
    fn host_options_that_are_not_an_object_apply_only_without_other_values() {
        let host = json!([1]);
        let resolve = |installed: Value| {
            let layers = Layers { stored: None, installed: installed.as_object(), host: Some(&host) };
            layers.resolve_options().map(Cow::into_owned)
        };
        assert_eq!(resolve(json!({})), Some(json!([1])));
        assert_eq!(resolve(json!({"a": 1})), Some(json!({"a": 1})));
        assert_eq!(Layers::default().resolve_options(), None);
    }
}
