//! `isoplug config`

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use isoplug::Grants;
use isoplug::grants::UiPermission;
use isoplug::secrets::SecretString;
use isoplug::settings::{Change, Current, Definition, Kind, SecretChange, SecretSource};
use isoplug::store::{Installed, Store};
use serde_json::{Map, Value, json};

use super::review::{format_grants, format_section, format_title};
use crate::{flags, output};

/// Exceeds the maximum length of a secret, so that input that is truncated here is rejected as too long.
const MAX_INPUT_BYTES: u64 = 64 << 10;

#[derive(Args)]
pub struct ConfigArgs {
    /// Set an option or a setting. VALUE is JSON, unless it does not parse or the manifest declares a string
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// Remove an option, a setting or a secret
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Read a secret from an environment variable, each time that it is needed
    #[arg(long, value_name = "KEY=ENV_VAR", value_parser = parse_pair)]
    secret: Vec<(String, String)>,
    /// Read a secret from stdin, and store it in the system's keyring
    #[arg(long, value_name = "KEY")]
    keyring: Option<String>,
    /// Allow connections to a host
    #[arg(long, value_name = "HOST", value_parser = flags::parse_host)]
    allow_net: Vec<String>,
    /// Allow reading a file or directory
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Allow reading and writing a file or directory
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Allow reading an environment variable
    #[arg(long, value_name = "NAME")]
    allow_env: Vec<String>,
    /// Allow starting a program or, with no value, any program
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "*")]
    allow_exec: Vec<String>,
    /// Let the plugin's hooks change and approve other tools' calls, which is equivalent to running programs
    #[arg(long)]
    allow_intercept: bool,
    /// Add a grant of the KIND network, read, write, env, secret, ui or exec, or else intercept=* or
    /// bytecode=*
    #[arg(long, value_name = "KIND=NAME", value_parser = parse_grant)]
    grant: Vec<Grants>,
    /// Revoke a grant. The NAME * means any program
    #[arg(long, value_name = "KIND=NAME", value_parser = parse_grant)]
    revoke: Vec<Grants>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected the form NAME=VALUE")
}

fn parse_grant(text: &str) -> Result<Grants, String> {
    let (kind, name) = parse_pair(text)?;
    let mut grants = Grants::none();
    Ok(match kind.as_str() {
        "network" => grants.network(flags::parse_host(&name)?),
        "read" => grants.read(name),
        "write" => grants.write(name),
        "env" => grants.env(name),
        "secret" => grants.secret(name),
        "exec" => flags::add_exec_grant(grants, name),
        "bytecode" if name == "*" => {
            grants.bytecode = true;
            grants
        }
        "intercept" if matches!(name.as_str(), "*" | "true") => grants.intercept(),
        "ui" => {
            grants.ui(serde_json::from_value::<UiPermission>(name.into()).map_err(|error| error.to_string())?)
        }
        _ => {
            return Err(
                "the kind must be network, read, write, env, secret, ui or exec, or write intercept=* or bytecode=*".into(),
            );
        }
    })
}

pub async fn configure_plugin(store: &Store, id: &str, args: ConfigArgs, json: bool) -> anyhow::Result<bool> {
    let Installed { review, config, .. } = store.plugin(id).await?;
    let has_settings = review.has_settings();
    let secrets = [review.grants.secrets, config.granted.secrets].concat();
    let interface = if has_settings { store.interface(id).await? } else { Default::default() };
    let schema = if args.set.is_empty() { None } else { store.options_schema(id).await? }.unwrap_or_default();
    if !has_settings {
        args.check_secrets(id, &secrets, &schema)?;
    }
    let mut change = args.to_settings(&interface.settings, &secrets, &schema)?;
    for grants in args.revoke {
        store.revoke(id, grants).await?;
    }
    let options = if has_settings { Map::new() } else { std::mem::take(&mut change.values) };
    if !change.values.is_empty() || !change.secrets.is_empty() {
        store.configure(id, change).await?;
    }
    if !options.is_empty() {
        store.set_options(id, options).await?;
    }
    let mut allowed = args.allow_exec.into_iter().fold(Grants::none(), flags::add_exec_grant);
    allowed.network = args.allow_net;
    allowed.env = args.allow_env;
    allowed.read = args.allow_read;
    allowed.write = args.allow_write;
    allowed.intercept = args.allow_intercept;
    for grants in args.grant.into_iter().chain([allowed]).filter(|grants| !grants.is_empty()) {
        store.grant(id, grants).await?;
    }

    let plugin = store.plugin(id).await?;
    let current = store.settings(id).await?;
    let options = &plugin.config.options;
    let settings = &interface.settings;
    if json {
        let Current { values, secrets, missing_secrets, .. } = current;
        output::print_json(&json!({
            "id": id, "options": options, "settings": values, "secrets": secrets,
            "missingSecrets": missing_secrets, "grants": plugin.grants,
        }))?;
        return Ok(true);
    }
    let mut text = format!("{}\n", format_title(&plugin.review));
    text += &format_section(
        "file",
        plugin.config_file.exists().then(|| plugin.config_file.display().to_string()),
    );
    text += &format_section("options", options.iter().map(|(key, value)| format!("{key} = {value}")));
    text += &format_section(
        "settings",
        settings.iter().map(|Definition { key, label, required, .. }| {
            format!("{key} {}  ({label})", format_setting_state(key, *required, &current))
        }),
    );
    let secrets = plugin.grants.secrets.iter().filter(|_| !has_settings);
    text += &format_section(
        "secrets",
        secrets.map(|key| format!("{key} {}", format_setting_state(key, false, &current))),
    );
    output::print_text(&(text + &format_section("grants", format_grants(&plugin.grants))))?;
    Ok(true)
}

impl ConfigArgs {
    /// Fails if `--set` would save one of `secrets` as a plain option, or if a secret flag names an
    /// undeclared secret.
    fn check_secrets(&self, id: &str, secrets: &[String], schema: &Value) -> anyhow::Result<()> {
        for (key, _) in &self.set {
            ensure!(
                !secrets.contains(key) || schema["properties"].get(key).is_some(),
                "\"{key}\" is a secret, and options are saved as plain text; use --keyring {key} or --secret {key}=ENV_VAR"
            );
        }
        for key in self.secret.iter().map(|(key, _)| key).chain(&self.keyring) {
            let declared_keys = secrets.join(", ");
            ensure!(
                secrets.contains(key),
                "plugin \"{id}\" declares no secret \"{key}\"; it has [{declared_keys}]"
            );
        }
        Ok(())
    }

    fn to_settings(
        &self,
        settings: &[Definition],
        secrets: &[String],
        schema: &Value,
    ) -> anyhow::Result<Change> {
        let find_kind =
            |key: &str| settings.iter().find(|setting| setting.key == key).map(|setting| setting.kind);
        let mut change = Change { values: Map::new(), secrets: Default::default() };
        for key in &self.unset {
            if secrets.contains(key) {
                change.secrets.insert(key.clone(), SecretChange::Clear);
            }
            if find_kind(key) != Some(Kind::Secret) {
                change.values.insert(key.clone(), Value::Null);
            }
        }
        for (key, text) in &self.set {
            let is_text = matches!(find_kind(key), Some(Kind::String | Kind::Url | Kind::Select))
                || schema["properties"][key]["type"] == "string";
            let parsed =
                serde_json::from_str(text).ok().filter(|value: &Value| !is_text || value.is_string());
            change.values.insert(key.clone(), parsed.unwrap_or_else(|| text.as_str().into()));
        }
        for (key, variable) in &self.secret {
            change.secrets.insert(key.clone(), SecretChange::Environment(Some(variable.clone())));
        }
        if let Some(key) = &self.keyring {
            change.secrets.insert(key.clone(), SecretChange::Keyring(read_secret(key)?));
        }
        Ok(change)
    }
}

/// Reads the secret `key` from stdin: one line without echo from a terminal, and otherwise the whole input.
fn read_secret(key: &str) -> io::Result<SecretString> {
    let terminal = console::Term::stderr();
    let text = if io::stdin().is_terminal() && terminal.is_term() {
        terminal.write_str(&format!("The secret {key}: "))?;
        terminal.read_secure_line()?
    } else {
        io::read_to_string(io::stdin().take(MAX_INPUT_BYTES))?
    };
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn format_setting_state(key: &str, required: bool, current: &Current) -> String {
    let description = match (current.values.get(key), current.secrets.get(key)) {
        (Some(value), _) => format!("= {value}"),
        (_, Some(SecretSource::Environment(variable))) => format!("from the variable {variable}"),
        (_, Some(SecretSource::Keyring)) => "from the keyring".into(),
        (_, Some(SecretSource::Memory)) => "from an engine's memory".into(),
        (None, None) if required => "is required, and not set".into(),
        (None, None) => "is not set".into(),
    };
    match current.missing_secrets.get(key) {
        Some(reason) => format!("{description}, and not set here: {reason}"),
        None => description,
    }
}
