//! Merges a scenario's flags. From lowest precedence: temporary directories, the scenario's flags, the user's
//! flags.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{anyhow, ensure};
use clap::parser::ValueSource;
use clap::{Args, FromArgMatches, ValueHint};

use crate::flags::LoadArgs;

/// The flags that grant no access to this machine. A scenario ships with its plugin, which must not be able
/// to raise its own permissions. `--allow-net` is safe, as the network is mocked.
const SAFE_FLAGS: [&str; 10] = [
    "allow-intercept",
    "allow-net",
    "approval-mode",
    "disk",
    "host-version",
    "isolation",
    "memory",
    "options",
    "require",
    "timeout",
];

/// Parses the process's command line with `root_command`, after inserting the scenario's `flags`. Relative
/// paths in `flags` start at `directory`, and the default home and workspace are in `temp_directory`.
pub fn resolve_load_args(
    root_command: &clap::Command,
    flags: &[String],
    directory: &Path,
    temp_directory: &Path,
    is_trusted: bool,
) -> anyhow::Result<LoadArgs> {
    let mut inserted_flags =
        ["home", "workspace"].map(|name| format_flag(name, temp_directory.join(name).as_os_str())).to_vec();
    // A scenario has no agent whose tools would need protection.
    inserted_flags.push("--allow-intercept".into());
    inserted_flags.extend(normalize_flags(flags, directory, is_trusted)?);
    // Parsed as one command line, so that list flags accumulate and the user's scalar flags take precedence.
    let mut command_line: Vec<_> = std::env::args_os().collect();
    let insert_index = command_line
        .iter()
        .skip(1)
        .position(|argument| argument == "test")
        .map_or(command_line.len(), |index| index + 2);
    command_line.splice(insert_index..insert_index, inserted_flags);
    let matches = root_command
        .clone()
        .args_override_self(true)
        .try_get_matches_from(command_line)
        .map_err(to_flags_error)?;
    Ok(LoadArgs::from_arg_matches(matches.subcommand_matches("test").unwrap_or(&matches))?)
}

/// Validates the scenario's `flags`, and returns them with their paths resolved against `directory`.
/// Unless `is_trusted`, a flag that is not in `SAFE_FLAGS` is an error.
fn normalize_flags(flags: &[String], directory: &Path, is_trusted: bool) -> anyhow::Result<Vec<OsString>> {
    let mut parser =
        LoadArgs::augment_args(clap::Command::new("flags").no_binary_name(true).disable_help_flag(true));
    let matches = parser.try_get_matches_from_mut(flags).map_err(to_flags_error)?;
    let mut normalized_flags = Vec::new();
    for argument in parser.get_arguments() {
        let id = argument.get_id().as_str();
        let name = argument.get_long().unwrap_or_default();
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        ensure!(
            is_trusted || SAFE_FLAGS.contains(&name),
            "flags: --{name} reaches outside the test; if you trust the scenario, add --trust-flags"
        );
        normalized_flags.extend(matches.get_raw(id).into_iter().flatten().map(|value| {
            match argument.get_value_hint() {
                _ if !argument.get_action().takes_values() => format!("--{name}").into(),
                ValueHint::AnyPath => format_flag(name, directory.join(value).as_os_str()),
                _ => format_flag(name, value),
            }
        }));
    }
    Ok(normalized_flags)
}

fn format_flag(name: &str, value: &OsStr) -> OsString {
    OsString::from_iter([format!("--{name}=").as_ref(), value])
}

fn to_flags_error(error: clap::Error) -> anyhow::Error {
    anyhow!("flags: {}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
}
