//! The command line's global flags and subcommands, and the dispatch to each subcommand.

use clap::{CommandFactory, Parser, Subcommand};
use isoplug::Worker;
use tracing::level_filters::LevelFilter;

#[cfg(feature = "mcp")]
use crate::commands::serve;
#[cfg(feature = "views")]
use crate::commands::ui;
use crate::commands::{build, call, completions, dev, inspect, new, run, store, test, validate};

/// Runs AI agents' JavaScript plugins, each in its own V8 isolate.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  isoplug new hello
  isoplug call hello greet '{\"name\": \"Ada\"}'
  isoplug test hello

Exit codes: 0 success, 1 the plugin or the check failed, 2 usage error."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print machine-readable JSON
    #[arg(long, global = true)]
    json: bool,
    /// The lowest level of plugin output to show on stderr: debug, info, warn, error or off
    #[arg(long, global = true, value_name = "LEVEL", default_value = "debug")]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Create a working plugin, with a test scenario and type declarations
    #[command(
        after_help = "Examples:\n  isoplug new weather\n  isoplug new audit --format nexa --kind hook --typescript"
    )]
    New(new::NewArgs),
    /// Test plugins with scenarios: requests and their expected replies
    #[command(
        after_help = "Examples:\n  isoplug test\n  isoplug test weather/offline.scenario.json --isolation process"
    )]
    Test(test::TestArgs),
    /// Reload plugins when their files change, show their logs, and answer requests as `run` does
    #[command(after_help = "Examples:\n  isoplug dev weather\n  isoplug dev weather --inspect")]
    Dev(dev::DevArgs),
    /// Activate plugins, and show their state, contributions and grants
    #[command(after_help = "Example:\n  isoplug inspect plugins/weather")]
    Inspect(inspect::InspectArgs),
    /// Run one tool
    #[command(after_help = "Example:\n  isoplug call plugins/weather lookup '{\"city\": \"Oslo\"}'")]
    Call(call::CallArgs),
    /// Answer JSON requests on stdin, one per line
    #[command(after_help = "Example:\n  echo '{\"list\": \"tools\"}' | isoplug run plugins/weather")]
    Run(run::RunArgs),
    /// Serve plugins to MCP clients, on stdio or over HTTP
    #[cfg(feature = "mcp")]
    #[command(after_help = "Examples:\n  isoplug serve plugins/\n  isoplug serve plugins/ --http 8080")]
    Serve(serve::ServeArgs),
    /// Serve a local page with plugins' views, logs and settings, and the stages that wait for approval
    #[cfg(feature = "views")]
    #[command(after_help = "Example:\n  isoplug ui plugins/task-board")]
    Ui(ui::UiArgs),
    /// Bundle a plugin and its dependencies into one file
    #[command(after_help = "Example:\n  isoplug build plugins/weather --minify")]
    Build(build::BuildArgs),
    /// Check plugins without running their code
    #[command(after_help = "Example:\n  isoplug validate plugins/weather")]
    Validate(validate::ValidateArgs),
    #[command(flatten)]
    Store(store::StoreCommand),
    /// Print a script that completes isoplug's commands and flags in a shell
    #[command(
        after_help = "Examples:\n  source <(isoplug completions bash)\n  isoplug completions fish | source"
    )]
    Completions(completions::CompletionsArgs),
}

impl Cli {
    /// The lowest level of plugin output that is written to stderr.
    pub fn log_level(&self) -> LevelFilter {
        // A scenario asserts on the log, so `--log` must not filter it.
        if matches!(self.command, Command::Test(_)) { LevelFilter::DEBUG } else { self.log }
    }

    /// Runs the subcommand. Returns `false` if a plugin or a check failed.
    pub async fn run_command(self, worker: Worker) -> anyhow::Result<bool> {
        let json = self.json;
        match self.command {
            Command::New(args) => new::run_command(args, json),
            Command::Test(args) => test::run_command(args, &Self::command(), worker, json).await,
            Command::Dev(args) => dev::run_command(args, worker, json).await,
            Command::Inspect(args) => inspect::run_command(args, worker, json).await,
            Command::Call(args) => call::run_command(args, worker, json).await,
            Command::Run(args) => run::run_command(args, worker).await,
            #[cfg(feature = "mcp")]
            Command::Serve(args) => serve::run_command(args, worker, json).await,
            #[cfg(feature = "views")]
            Command::Ui(args) => ui::run_command(args, worker, json).await,
            Command::Build(args) => build::run_command(args, worker, json).await,
            Command::Validate(args) => validate::run_command(args, worker, json).await,
            Command::Store(command) => store::run_command(command, worker, json).await,
            Command::Completions(args) => completions::run_command(args, Self::command()),
        }
    }
}
