//! One module for each subcommand, with its arguments and a `run_command` function. None imports another.

pub mod build;
pub mod call;
pub mod completions;
pub mod dev;
pub mod inspect;
pub mod new;
pub mod run;
#[cfg(feature = "mcp")]
pub mod serve;
pub mod store;
pub mod test;
#[cfg(feature = "views")]
pub mod ui;
pub mod validate;
