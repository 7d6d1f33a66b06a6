//! The subcommands that manage the plugin store.

mod config;
mod installed;
mod review;
mod staging;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use isoplug::store::{Data, Reach};
use isoplug::{Builder, Engine, Isolation, Worker};

use crate::errors::UsageError;
use crate::flags::HostArgs;
use crate::output;

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Stage a plugin, show its review, and ask whether to approve it
    #[command(after_help = "Examples:
  isoplug install ./weather
  isoplug install npm:@acme/weather@1.2.0 --here
  isoplug install 'git+https://example.com/plugins.git#v1.2.0:weather' --yes")]
    Install {
        #[command(flatten)]
        source: staging::SourceArgs,
        #[command(flatten)]
        approval: staging::ApprovalArgs,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Copy, check and hash a plugin, and show its review. No plugin code runs
    #[command(after_help = "Example:\n  isoplug stage weather.zip")]
    Stage {
        #[command(flatten)]
        source: staging::SourceArgs,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Install a staged plugin, and grant what its review shows
    #[command(after_help = "Example:\n  isoplug approve weather")]
    Approve {
        /// A stage's id or digest, or a plugin's id, which shows the review and asks first
        stage: String,
        #[command(flatten)]
        approval: staging::ApprovalArgs,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Delete a staged plugin
    #[command(after_help = "Example:\n  isoplug reject weather")]
    Reject {
        /// A stage's id or digest, or a plugin's id
        stage: String,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// List the installed, the unmanaged and the staged plugins
    #[command(after_help = "Example:\n  isoplug list --json")]
    List {
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Enable an installed plugin
    #[command(after_help = "Example:\n  isoplug enable weather --here")]
    Enable(ToggleArgs),
    /// Disable an installed plugin
    #[command(after_help = "Example:\n  isoplug disable weather")]
    Disable(ToggleArgs),
    /// Remove an installed plugin and its grants
    #[command(after_help = "Example:\n  isoplug uninstall weather --remove-data")]
    Uninstall {
        /// The plugin's id
        id: String,
        /// Also delete its data, settings, secrets and logs
        #[arg(long)]
        remove_data: bool,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Check that installed plugins' files are those that were approved
    #[command(after_help = "Example:\n  isoplug verify weather")]
    Verify {
        /// Plugins' ids [default: all]
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Show or change an installed plugin's options, settings and grants
    #[command(after_help = "Examples:
  isoplug config weather --set units=metric --secret api-key=WEATHER_KEY
  isoplug config weather --allow-net tiles.example.com --revoke env=HOME")]
    Config {
        /// The plugin's id
        id: String,
        #[command(flatten)]
        changes: Box<config::ConfigArgs>,
        #[command(flatten)]
        store_args: StoreArgs,
    },
    /// Show the end of a plugin's log
    #[command(after_help = "Example:\n  isoplug logs weather -n 20")]
    Logs {
        /// The plugin's id
        id: String,
        /// How many lines to show [default: all of the last 1 MiB]
        #[arg(long, short = 'n', value_name = "COUNT")]
        lines: Option<usize>,
        #[command(flatten)]
        store_args: StoreArgs,
    },
}

/// The home and the workspace that a store command operates on.
#[derive(Args)]
pub struct StoreArgs {
    /// The directory for installed plugins and their data
    #[arg(long, env = "ISOPLUG_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// The workspace that --here and workspace settings refer to
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(Args)]
pub struct ToggleArgs {
    /// The plugin's id
    id: String,
    /// In this workspace only
    #[arg(long)]
    here: bool,
    #[command(flatten)]
    store_args: StoreArgs,
}

impl StoreArgs {
    fn into_builder(self, worker: Worker) -> Builder {
        // In a child process, a stack overflow in the parser cannot crash the CLI on any platform.
        let builder =
            self.host.into_builder().workspace(self.workspace).isolation(Isolation::Process(worker));
        self.home.into_iter().fold(builder, Builder::home)
    }
}

fn build_engine(builder: Builder) -> Result<Engine, UsageError> {
    builder.build().map_err(|error| UsageError(error.to_string()))
}

fn to_reach(here: bool) -> Reach {
    if here { Reach::Workspace } else { Reach::Everywhere }
}

pub async fn run_command(command: StoreCommand, worker: Worker, json: bool) -> anyhow::Result<bool> {
    match dispatch_command(command, worker, json).await.map_err(anyhow::Error::downcast::<isoplug::Error>) {
        Ok(succeeded) => return Ok(succeeded),
        Err(Err(error)) => return Err(error),
        Err(Ok(error)) if json => {
            output::print_json(&serde_json::json!({"status": "error", "error": error}))?
        }
        Err(Ok(error)) => output::log_engine_error(&error),
    }
    Ok(false)
}

async fn dispatch_command(command: StoreCommand, worker: Worker, json: bool) -> anyhow::Result<bool> {
    let open_engine = |store_args: StoreArgs| build_engine(store_args.into_builder(worker.clone()));
    match command {
        StoreCommand::Install { source, approval, store_args } => {
            let engine = build_engine(approval.configure_builder(store_args.into_builder(worker.clone())))?;
            staging::install_plugin(&engine.store(), source, approval, json).await
        }
        StoreCommand::Stage { source, store_args } => {
            staging::stage_plugin(&open_engine(store_args)?.store(), source, json).await
        }
        StoreCommand::Approve { stage, approval, store_args } => {
            let engine = build_engine(approval.configure_builder(store_args.into_builder(worker.clone())))?;
            staging::approve_stage(&engine.store(), &stage, approval, json).await
        }
        StoreCommand::Reject { stage, store_args } => {
            staging::reject_stage(&open_engine(store_args)?.store(), &stage, json).await
        }
        StoreCommand::List { store_args } => installed::list_plugins(&open_engine(store_args)?, json).await,
        StoreCommand::Enable(ToggleArgs { id, here, store_args }) => {
            let store = open_engine(store_args)?.store();
            store.enable(&id, to_reach(here)).await?;
            installed::print_plugin("", &store.plugin(&id).await?, json)
        }
        StoreCommand::Disable(ToggleArgs { id, here, store_args }) => {
            let store = open_engine(store_args)?.store();
            store.disable(&id, to_reach(here)).await?;
            installed::print_plugin("", &store.plugin(&id).await?, json)
        }
        StoreCommand::Uninstall { id, remove_data, store_args } => {
            let data = if remove_data { Data::Remove } else { Data::Keep };
            installed::uninstall_plugin(&open_engine(store_args)?.store(), &id, data, json).await
        }
        StoreCommand::Verify { ids, store_args } => {
            installed::verify_plugins(&open_engine(store_args)?.store(), ids, json).await
        }
        StoreCommand::Config { id, changes, store_args } => {
            config::configure_plugin(&open_engine(store_args)?.store(), &id, *changes, json).await
        }
        StoreCommand::Logs { id, lines, store_args } => {
            installed::print_log(&open_engine(store_args)?, &id, lines, json).await
        }
    }
}
