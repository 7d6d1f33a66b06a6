//! The rule for plugin ids and for the names of contributions.

use crate::util::error::Result;

/// Checks the id of a plugin, or the name of a skill or an MCP server.
pub fn check_name(name: &str) -> Result<(), String> {
    const MAX_NAME_LENGTH: usize = 128;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.len() <= MAX_NAME_LENGTH
        && name.chars().all(is_allowed)
    {
        return Ok(());
    }
    Err(format!(
        "\"{name:.MAX_NAME_LENGTH$}\" must start with a letter, and hold at most {MAX_NAME_LENGTH} ASCII letters, \
         digits, dots, underscores and hyphens"
    ))
}
