//! The part of the host's environment that a plugin gets.

use std::collections::BTreeMap;
use std::{env, fmt};

use serde::{Deserialize, Serialize};

use super::{Grants, PluginDirectories, Programs};

/// The host's variables that every plugin receives. No program starts on Windows without `SystemRoot`.
const DEFAULT_VARIABLES: [&str; 4] = ["LANG", "LC_ALL", "TZ", "SystemRoot"];
const HOME_VARIABLES: &[&str] = if cfg!(windows) { &["HOME", "USERPROFILE"] } else { &["HOME"] };
const TEMP_VARIABLES: &[&str] = if cfg!(windows) { &["TMPDIR", "TEMP", "TMP"] } else { &["TMPDIR"] };

/// A plugin's environment variables, as they are before it changes any.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Environment {
    variables: BTreeMap<String, String>,
}

impl Environment {
    /// Reads the variables that `grants` allow from this process, which must be the host: a worker's
    /// environment is almost empty. `HOME` and `TMPDIR` come from `plugin_directories`.
    pub fn capture(grants: &Grants, plugin_directories: &PluginDirectories) -> Self {
        let directories =
            [(HOME_VARIABLES, &plugin_directories.home), (TEMP_VARIABLES, &plugin_directories.temp)]
                .into_iter()
                .flat_map(|(names, directory)| {
                    names.iter().map(|&name| (name.to_owned(), directory.to_string_lossy().into_owned()))
                });
        let path = (grants.exec != Programs::default()).then_some("PATH");
        let names = DEFAULT_VARIABLES.into_iter().chain(path).chain(grants.env.iter().map(String::as_str));
        let inherited =
            names.filter_map(|name| Some((name.into(), env::var_os(name)?.to_string_lossy().into())));
        Self { variables: directories.chain(inherited).collect() }
    }

    /// The values, by name.
    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }
}

/// Shows no values, as a granted one may be a credential.
impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.variables.keys()).finish()
    }
}
