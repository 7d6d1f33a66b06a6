//! `isoplug validate`

use std::path::PathBuf;

use isoplug::package::Severity;
use isoplug::{Builder, Isolation, Worker};
use serde_json::json;

use crate::errors::UsageError;
use crate::flags::HostArgs;
use crate::output;
use crate::output::{BOLD, GREEN, RED, Styled, YELLOW};
use crate::paths::discover_plugins;
use crate::session::find_installed_plugin;

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// A plugin's directory, single file or installed id, or a directory of plugins
    #[arg(default_value = ".", value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// The directory of the installed plugins
    #[arg(long, env = "ISOPLUG_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    host: HostArgs,
}

pub async fn run_command(
    ValidateArgs { plugins, home, host }: ValidateArgs,
    worker: Worker,
    json: bool,
) -> anyhow::Result<bool> {
    // In a child process, a stack overflow in the parser cannot crash the CLI on any platform.
    let builder = home.into_iter().fold(host.into_builder(), Builder::home);
    let engine = builder.isolation(Isolation::Process(worker)).build();
    let engine = engine.map_err(|error| UsageError(error.to_string()))?;
    let expand_directory = |path: &PathBuf| {
        Some(discover_plugins(path)).filter(|plugins| !plugins.is_empty()).unwrap_or(vec![path.clone()])
    };
    let mut validations = Vec::new();
    for argument in &plugins {
        for path in find_installed_plugin(&engine, argument)
            .await?
            .map_or_else(|| expand_directory(argument), |plugin| vec![plugin.path])
        {
            validations.push(engine.validate(path).await);
        }
    }
    let is_valid = validations.iter().all(|validation| validation.is_valid());
    if json {
        output::print_json(&json!({"valid": is_valid, "plugins": validations}))?;
        return Ok(is_valid);
    }
    for validation in &validations {
        let (color, status) = if validation.is_valid() { (GREEN, "valid") } else { (RED, "invalid") };
        Styled::new(BOLD, &validation.id).append_plain(": ").append(color, status).print()?;
        for finding in &validation.findings {
            let (color, severity) = if finding.severity == Severity::Error {
                (RED, "  error: ")
            } else {
                (YELLOW, "  warning: ")
            };
            Styled::new(color, severity).append_plain(&output::join_lines(&finding.message)).print()?;
        }
    }
    Ok(is_valid)
}
