//! `isoplug build`

use std::path::PathBuf;

use clap::Args;
use isoplug::package::bundle::Build;
use isoplug::{ErrorKind, Isolation, Worker};

use crate::errors::UsageError;
use crate::flags::HostArgs;
use crate::output;

#[derive(Args)]
pub struct BuildArgs {
    /// The plugin's directory or single file
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// The file to write [default: <id>.isoplug in the plugin's directory]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Use this output of another bundler instead of the entry module and its imports
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Include only bytecode. The bundle then needs this version of isoplug, and --trust-bytecode
    #[arg(long, conflicts_with = "no_compile")]
    no_source: bool,
    /// Include no bytecode
    #[arg(long)]
    no_compile: bool,
    /// Shorten names, and remove whitespace and comments
    #[cfg(feature = "minify")]
    #[arg(long)]
    minify: bool,
    #[command(flatten)]
    host: HostArgs,
}

pub async fn run_command(args: BuildArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    let mut build = Build::new(args.plugin).source(!args.no_source).compile(!args.no_compile);
    build = args.out.into_iter().fold(build, Build::out);
    build = args.from.into_iter().fold(build, |build, file| build.from(file));
    #[cfg(feature = "minify")]
    let build = build.minify(args.minify);
    // In a child process, a stack overflow in the parser cannot crash the CLI on any platform.
    let engine = args.host.into_builder().isolation(Isolation::Process(worker)).build();
    let built = match engine.map_err(|error| UsageError(error.to_string()))?.build_bundle(build).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            return Err(UsageError(error.to_string()).into());
        }
        built => built?,
    };
    if json {
        output::print_json(&built)?;
        return Ok(true);
    }
    for finding in &built.findings {
        output::log_warning(&output::join_lines(&finding.message));
    }
    let file_count = built.bundle.files.len();
    let size = indicatif::HumanBytes(built.bundle.size);
    output::print_text(&format!("{}: {file_count} files, {size}", built.path.display()))?;
    Ok(true)
}
