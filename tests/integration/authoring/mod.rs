//! The authoring commands: `new`, `test`, `dev`, the debugger, and the CLI's help output.

mod cli_help;
mod debugger;
mod dev;
mod new;
mod test;
