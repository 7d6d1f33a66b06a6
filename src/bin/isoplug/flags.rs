//! The flags and value parsers that several commands share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::Value;

/// The directories, grants and limits with which plugins are loaded.
#[derive(Args)]
pub struct LoadArgs {
    /// The directory for installed plugins, their data and the code cache
    #[arg(long, env = "ISOPLUG_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The directory that plugins work in
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub workspace: PathBuf,
    /// Allow connections to a host
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub allow_net: Vec<String>,
    /// Allow reading a file or directory
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// Allow reading and writing a file or directory
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Allow reading an environment variable
    #[arg(long, value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// Allow starting a program or, with no value, any program
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "*")]
    pub allow_exec: Vec<String>,
    /// Let hooks change and approve other tools' calls, which is equivalent to running programs
    #[arg(long)]
    pub allow_intercept: bool,
    /// Run the bytecode in bundles, which can bypass every limit, as a native program can
    #[arg(long)]
    pub trust_bytecode: bool,
    /// Supply a secret from an environment variable. Name the plugin if several declare the id
    #[arg(long, value_name = "[PLUGIN_ID:]ID=ENV_VAR", value_parser = parse_secret)]
    pub secret: Vec<SecretFlag>,
    /// A scenario's secrets, by `ID` or `PLUGIN_ID:ID`.
    #[arg(skip)]
    pub mock_secrets: BTreeMap<String, String>,
    /// Set a plugin's options
    #[arg(long, value_name = "PLUGIN_ID=JSON", value_parser = parse_options)]
    pub options: Vec<(String, Value)>,
    /// Deny every tool call while the plugin with this id is not active
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub require: Vec<String>,
    /// Deny the calls whose risk requires approval in this mode [default: approve all]
    #[arg(long, value_enum, value_name = "MODE")]
    pub approval_mode: Option<isoplug::tools::ApprovalMode>,
    /// Set every timeout
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// Set each plugin's memory limit [default: 256]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(8..))]
    pub memory: Option<u32>,
    /// Set each plugin's disk quota, for its data and temp directories [default: 1024]
    #[arg(long, value_name = "MIB")]
    pub disk: Option<u64>,
    /// Refuse to load more than this many JavaScript plugins [default: what the process's limits allow]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_isolates: Option<u32>,
    /// Where each plugin runs
    #[arg(long, value_enum, default_value_t = Isolation::Thread)]
    pub isolation: Isolation,
    #[command(flatten)]
    pub host: HostArgs,
}

/// The host information that plugins receive.
#[derive(Args)]
pub struct HostArgs {
    /// The version that plugins' minOpenDeskVersion and maxOpenDeskVersion are compared with
    #[arg(long, value_name = "VERSION")]
    host_version: Option<String>,
}

impl HostArgs {
    pub fn into_builder(self) -> isoplug::Builder {
        self.host_version.into_iter().fold(isoplug::Engine::builder(), isoplug::Builder::host_version)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Isolation {
    Thread,
    Process,
}

/// One value of `--secret`.
#[derive(Clone)]
pub struct SecretFlag {
    pub plugin: Option<String>,
    pub id: String,
    pub variable: String,
}

/// Parses `[PLUGIN_ID:]ID=ENV_VAR`.
pub fn parse_secret(text: &str) -> Result<SecretFlag, &'static str> {
    let (name, variable) = text.split_once('=').unwrap_or_default();
    let (plugin, id) = name.split_once(':').map_or((None, name), |(plugin, id)| (Some(plugin), id));
    if id.is_empty() || variable.is_empty() || variable.contains('=') || plugin == Some("") {
        return Err("use the form api_key=WEATHER_KEY, with the name of a variable and not its value");
    }
    Ok(SecretFlag { plugin: plugin.map(String::from), id: id.into(), variable: variable.into() })
}

/// Adds the grant for `program`, a value of `--allow-exec`, to `grants`. `*` means any program.
pub fn add_exec_grant(grants: isoplug::Grants, program: String) -> isoplug::Grants {
    if program == "*" { grants.exec_any() } else { grants.exec(program) }
}

/// Returns `text` if it is a valid host pattern for a network grant.
pub fn parse_host(text: &str) -> Result<String, String> {
    let validation = isoplug::Grants::none().network(text).check_hosts();
    validation.map(|()| text.to_owned()).map_err(|error| error.to_string())
}

/// Parses `PLUGIN_ID=JSON`, where `JSON` is an object.
fn parse_options(text: &str) -> Result<(String, Value), String> {
    let (id, json) = text.split_once('=').ok_or(r#"use the form my-plugin='{"key": "value"}'"#)?;
    match isoplug::parse_json_text(json) {
        Ok(object @ Value::Object(_)) => Ok((id.to_owned(), object)),
        Ok(_) => Err("the options must be a JSON object".into()),
        Err(error) => Err(format!("the options are not valid JSON: {error}")),
    }
}

/// Parses a positive number of seconds, which may have a fraction.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive number, such as 5 or 0.5")
}
