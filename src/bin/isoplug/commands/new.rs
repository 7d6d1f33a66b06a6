//! `isoplug new`

use std::path::PathBuf;

use isoplug::ErrorKind;
use isoplug::scaffold::{Format, Kind, Scaffold};
use serde_json::json;

use crate::errors::UsageError;
use crate::output;

#[derive(clap::Args)]
pub struct NewArgs {
    /// The directory to create. Its last component is the plugin's id, such as my-plugin
    #[arg(value_name = "NAME")]
    directory: PathBuf,
    /// The plugin format [default: opendesk, or echo for a view]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The kind of contribution that the plugin registers
    #[arg(long, value_enum, default_value_t)]
    kind: Kind,
    /// Write TypeScript
    #[arg(long, visible_alias = "ts")]
    typescript: bool,
}

pub fn run_command(
    NewArgs { directory, format, kind, typescript }: NewArgs,
    json: bool,
) -> anyhow::Result<bool> {
    let id = std::path::absolute(&directory)?.file_name().unwrap_or_default().display().to_string();
    let format = format.unwrap_or(kind.default_format());
    let files = match (Scaffold { format, kind, typescript, ..Scaffold::new(&id) }).write(&directory) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            return Err(UsageError(error.to_string()).into());
        }
        result => result?,
    };
    if json {
        output::print_json(&json!({"id": id, "path": directory.to_string_lossy(), "files": files}))?;
    } else {
        let mut next_steps =
            "  isoplug test    runs its scenario\n  isoplug dev     reloads it at each save".to_owned();
        if files.iter().any(|file| file.starts_with("ui")) {
            next_steps += "\n  isoplug ui .    shows its view in a browser";
        }
        let files: String = files.iter().map(|file| format!("  {}\n", file.display())).collect();
        output::print_text(&format!(
            "Created {}:\n{files}\nIn that directory:\n{next_steps}",
            directory.display()
        ))?;
    }
    Ok(true)
}
