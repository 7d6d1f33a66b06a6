//! `isoplug completions`

use crate::output;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to generate the script for
    shell: clap_complete::Shell,
}

/// Prints the completion script for `root_command`, the definition of the whole command line.
pub fn run_command(args: CompletionsArgs, mut root_command: clap::Command) -> anyhow::Result<bool> {
    // Generate into a buffer, as the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root_command, "isoplug", &mut script);
    output::print_result(&String::from_utf8(script)?)?;
    Ok(true)
}
