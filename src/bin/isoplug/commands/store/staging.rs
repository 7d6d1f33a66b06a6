//! `isoplug stage`, `approve`, `reject` and `install`

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use isoplug::package::PackageLimits;
use isoplug::store::{Fetch, FileChanges, Reach, Source, Stage, Start, Store, Transfer};
use isoplug::{Builder, Limits, printable};
use serde_json::json;

use super::{installed, review};
use crate::flags::{self, SecretFlag};
use crate::output;
use crate::secrets::Secrets;

const MAX_ANSWER_BYTES: u64 = 1024;

#[derive(Args)]
pub struct SourceArgs {
    /// A directory, a file, a bundle or an archive; its URL; git+URL#REFERENCE:DIRECTORY; or npm:NAME@RANGE
    source: Source,
    /// Do not fetch the dependencies in its package.json
    #[arg(long)]
    no_dependencies: bool,
    /// The maximum size of the plugin, with its dependencies [default: 1024]
    #[arg(long, value_name = "MIB")]
    max_size: Option<u32>,
    /// The maximum number of files and directories in the plugin [default: 100000]
    #[arg(long, value_name = "COUNT")]
    max_files: Option<usize>,
}

#[derive(Args)]
pub struct ApprovalArgs {
    /// Approve without asking
    #[arg(long, short)]
    yes: bool,
    /// Enable the plugin for this workspace [default: as the installed version is, or everywhere]
    #[arg(long, group = "start")]
    here: bool,
    /// Enable the plugin for every workspace
    #[arg(long, group = "start")]
    everywhere: bool,
    /// Install the plugin disabled
    #[arg(long, group = "start")]
    disabled: bool,
    /// Supply a secret to the trial start of an update
    #[arg(long, value_name = "ID=ENV_VAR", value_parser = flags::parse_secret)]
    secret: Vec<SecretFlag>,
    /// Set every timeout of the trial start
    #[arg(long, value_name = "SECONDS", value_parser = flags::parse_seconds)]
    timeout: Option<Duration>,
}

impl ApprovalArgs {
    pub fn configure_builder(&self, builder: Builder) -> Builder {
        let limits = self.timeout.into_iter().fold(Limits::default(), Limits::with_timeout);
        builder.limits(limits).secrets(Secrets::new(self.secret.clone()))
    }

    fn to_start(&self) -> Start {
        match self {
            Self { here: true, .. } => Start::Enabled(Reach::Workspace),
            Self { everywhere: true, .. } => Start::Enabled(Reach::Everywhere),
            Self { disabled: true, .. } => Start::Disabled,
            _ => Start::AsBefore,
        }
    }
}

pub async fn stage_plugin(store: &Store, source_args: SourceArgs, json: bool) -> anyhow::Result<bool> {
    let stage = fetch_and_stage(store, source_args).await?;
    let files = list_changed_files(store, &stage).await?;
    if json {
        output::print_json(&json!({"stage": stage, "files": files}))?;
    } else {
        output::print_text(&format!(
            "{}\n{}",
            review::format_review(&stage, &files),
            format_approval_hint(&stage)
        ))?;
    }
    Ok(true)
}

pub async fn install_plugin(
    store: &Store,
    source_args: SourceArgs,
    approval: ApprovalArgs,
    json: bool,
) -> anyhow::Result<bool> {
    let stage = fetch_and_stage(store, source_args).await?;
    show_and_approve(store, &stage, approval, json).await
}

pub async fn approve_stage(
    store: &Store,
    name: &str,
    approval: ApprovalArgs,
    json: bool,
) -> anyhow::Result<bool> {
    let stage = store.review(name).await?;
    // Unlike a stage id or a digest, a plugin id does not prove that the user has reviewed this stage.
    if name == stage.review.id {
        return show_and_approve(store, &stage, approval, json).await;
    }
    installed::print_plugin("Installed ", &store.approve(&stage.id, approval.to_start()).await?, json)
}

pub async fn reject_stage(store: &Store, name: &str, json: bool) -> anyhow::Result<bool> {
    let stage = store.review(name).await?;
    store.reject(&stage.id).await?;
    if json {
        output::print_json(&json!({"rejected": stage.id}))?;
    } else {
        output::print_text(&format!("Rejected {}", review::format_title(&stage.review)))?;
    }
    Ok(true)
}

async fn show_and_approve(
    store: &Store,
    stage: &Stage,
    approval: ApprovalArgs,
    json: bool,
) -> anyhow::Result<bool> {
    let review = review::format_review(stage, &list_changed_files(store, stage).await?);
    if !approval.yes {
        // On stderr, so that redirecting stdout does not hide the prompt.
        write!(io::stderr(), "{}\nInstall it, and grant that? [y/N] ", printable(&review))?;
        let Some(answer) = io::stdin().lock().take(MAX_ANSWER_BYTES).lines().next().transpose()? else {
            writeln!(io::stderr())?;
            anyhow::bail!(
                "stdin ended without an answer; in a script, pass --yes. {}",
                format_approval_hint(stage)
            );
        };
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return reject_stage(store, &stage.id, json).await.map(|_| false);
        }
    } else if !json {
        output::print_text(&format!("{review}\n"))?;
    }
    installed::print_plugin("Installed ", &store.approve(&stage.id, approval.to_start()).await?, json)
}

async fn list_changed_files(store: &Store, stage: &Stage) -> isoplug::Result<FileChanges> {
    if stage.changes.is_some() { store.changed_files(&stage.id).await } else { Ok(FileChanges::default()) }
}

fn format_approval_hint(stage: &Stage) -> String {
    format!("To install it: isoplug approve {}", stage.id)
}

async fn fetch_and_stage(store: &Store, source_args: SourceArgs) -> isoplug::Result<Stage> {
    let mut limits = PackageLimits::default();
    limits.entries = source_args.max_files.unwrap_or(limits.entries);
    if let Some(size) = source_args.max_size.map(|mebibytes| u64::from(mebibytes) << 20) {
        limits.file = size;
        limits.total = size;
    }
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let progress_bar = bar.clone();
    let fetch = Fetch::from(source_args.source).limits(limits).dependencies(!source_args.no_dependencies);
    let result = store.stage(fetch.on_progress(move |transfer| draw_progress(&progress_bar, transfer))).await;
    bar.finish_and_clear();
    result
}

/// Updates `bar` if stderr is a terminal, and otherwise writes one line for each download.
fn draw_progress(bar: &ProgressBar, Transfer { what, received, total, .. }: Transfer<'_>) {
    if received == 0 {
        let message = format!("Fetching {}", printable(&output::join_lines(what)));
        if bar.is_hidden() {
            let _ = writeln!(io::stderr(), "{message}");
        }
        bar.set_style(create_style("{spinner} {wide_msg}"));
        bar.set_message(message);
        bar.set_position(0);
        bar.enable_steady_tick(Duration::from_millis(100));
        return;
    }
    if bar.position() == 0 {
        if let Some(total) = total {
            bar.set_length(total);
        }
        bar.set_style(create_style(match total {
            Some(_) => "{spinner} {wide_msg} {bar:24} {bytes}/{total_bytes}",
            None => "{spinner} {wide_msg} {bytes}",
        }));
    }
    bar.set_position(received);
}

fn create_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid")
}
