//! `isoplug run`

use std::path::PathBuf;

use isoplug::Worker;

use crate::flags::LoadArgs;
use crate::protocol::server::serve_stdin;
use crate::session::Session;

#[derive(clap::Args)]
pub struct RunArgs {
    /// Plugins, in hook order [default: the enabled installed ones, and those in the home's `plugins`
    /// directory]
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    #[command(flatten)]
    load_args: LoadArgs,
}

pub async fn run_command(args: RunArgs, worker: Worker) -> anyhow::Result<bool> {
    Session::run(args.load_args, worker, async |session| {
        session.load_or_follow_store(&args.plugins).await?;
        serve_stdin(&session.engine, &session.handles).await?;
        Ok(true)
    })
    .await
}
