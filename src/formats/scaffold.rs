//! Writes a new plugin from a template.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use serde::Deserialize;
use serde_json::json;

use super::templates::{Template, template};
use super::{echo, nexa, opendesk};
use crate::util::error::{Result, bail, describe_io_error};

/// Leaves space for the suffix `_greet` within the 64 characters of a tool name.
const MAX_ID_LENGTH: usize = 58;
const MAX_NAME_BYTES: usize = 100;

/// The format of the plugin to generate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "lower"))]
pub enum Format {
    /// Tools, commands, skills, and hooks that can change or deny things
    #[default]
    OpenDesk,
    /// Tools, commands, and hooks that observe a turn
    Nexa,
    /// Tools and views
    Echo,
}

/// What the plugin adds to an agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Kind {
    /// A tool for the model
    #[default]
    #[serde(alias = "tool-only")]
    Tool,
    /// A hook (OpenDesk and Nexa)
    Hook,
    /// A page for the user (Echo)
    #[serde(alias = "ui-only")]
    View,
    /// Several of these, which share their state
    Hybrid,
}

impl Kind {
    /// Returns the format to use for this kind if the author specifies none.
    pub fn default_format(self) -> Format {
        if self == Self::View { Format::Echo } else { Format::OpenDesk }
    }
}

/// The options for generating a plugin from a template.
#[derive(Clone, Debug)]
pub struct Scaffold {
    /// The plugin id: lowercase kebab-case that starts with a letter, at most 58 bytes.
    pub id: String,
    /// The display name, at most 100 bytes. The default is the id.
    pub name: Option<String>,
    /// The description for the manifest. The default is a placeholder sentence.
    pub description: Option<String>,
    /// The plugin format.
    pub format: Format,
    /// The kind of contribution that the plugin makes.
    pub kind: Kind,
    /// Whether to generate TypeScript. A JavaScript plugin gets the same type declarations.
    pub typescript: bool,
}

impl Scaffold {
    /// Returns the options for an OpenDesk plugin in JavaScript with the given `id` and one tool.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            name: None,
            description: None,
            format: Format::default(),
            kind: Kind::default(),
            typescript: false,
        }
    }

    /// Writes the plugin into `directory`, and returns the paths of its files relative to `directory`.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if the id or the name is invalid or the
    /// format does not support the kind, with [`Conflict`](crate::ErrorKind::Conflict) if `directory` exists
    /// and is not an empty directory, and with [`Io`](crate::ErrorKind::Io) if a file cannot be written.
    pub fn write(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let templates = self.list_templates()?;
        let render = self.create_renderer()?;
        let is_occupied = match fs::read_dir(directory) {
            Ok(mut entries) => entries.next().is_some(),
            Err(_) => directory.symlink_metadata().is_ok(),
        };
        if is_occupied {
            bail!(Conflict, "{} is already there; name a new or an empty directory", directory.display());
        }
        let write_file = |(name, text): Template| {
            let path = directory.join(name);
            fs::create_dir_all(path.parent().unwrap_or(directory))
                .and_then(|()| File::create_new(&path)?.write_all(render(text).as_bytes()))
                .map_err(describe_io_error("write", &path))?;
            Ok(name.into())
        };
        templates.into_iter().map(write_file).collect()
    }

    fn list_templates(&self) -> Result<Vec<Template>> {
        let templates = match self.format {
            Format::OpenDesk => opendesk::templates::list_templates(self),
            Format::Nexa => nexa::templates::list_templates(self),
            Format::Echo => echo::templates::list_templates(self),
        };
        let Some(mut templates) = templates else {
            let format = self.format;
            if self.kind == Kind::Hook {
                bail!(
                    InvalidInput,
                    "{format:?} plugins have no hooks; choose the format opendesk or nexa, or the kind tool, view or hybrid"
                );
            }
            bail!(
                InvalidInput,
                "{format:?} plugins have no views; choose the format echo, or the kind tool, hook or hybrid"
            );
        };
        templates.push(("README.md", template!("README.md")));
        templates.push(("tsconfig.json", template!("tsconfig.json")));
        templates.sort();
        Ok(templates)
    }

    /// The file name of the entry module.
    pub(super) fn entry_name(&self) -> &'static str {
        if self.typescript { "index.ts" } else { "index.mjs" }
    }

    /// Validates the id and the name, and returns a function that substitutes them in a template. The
    /// templates are working plugins, so the placeholders are their own ids and names.
    fn create_renderer(&self) -> Result<impl Fn(&str) -> String> {
        let id = &self.id;
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
        if id.len() > MAX_ID_LENGTH || !id.starts_with(char::is_alphabetic) || !id.split('-').all(is_word) {
            bail!(
                InvalidInput,
                "\"{id:.64}\" cannot be the plugin's id: write it like my-plugin, in at most {MAX_ID_LENGTH} \
                 lowercase ASCII letters, digits and hyphens, with a letter first"
            );
        }
        let trim_nonempty = |text: &Option<String>| {
            text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(String::from)
        };
        let name = trim_nonempty(&self.name).unwrap_or_else(|| id.clone());
        if name.len() > MAX_NAME_BYTES {
            bail!(InvalidInput, "the plugin's name is longer than {MAX_NAME_BYTES} bytes; shorten it");
        }
        let description = trim_nonempty(&self.description).unwrap_or_else(|| format!("What {name} adds."));
        let (placeholders, values): (Vec<_>, Vec<_>) = [
            ("my-plugin", id.clone()),
            ("my_plugin", id.replace('-', "_")),
            ("\"My plugin\"", json!(name).to_string()),
            ("\"What my plugin adds.\"", json!(description).to_string()),
            ("index.mjs", self.entry_name().into()),
        ]
        .into_iter()
        .unzip();
        let placeholders = AhoCorasick::new(placeholders).expect("the placeholders are few and short");
        Ok(move |text: &str| placeholders.replace_all(text, &values))
    }
}
