//! `isoplug test`: runs scenarios, each with its own engine, home and workspace.

mod expectation;
mod flags;
mod mock_network;
mod report;
mod scenario;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::stream;
use isoplug::Worker;
use parking_lot::Mutex;
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use crate::errors::{Interrupted, UsageError};
use crate::flags::LoadArgs;
use crate::paths::is_ignored_name;
use crate::protocol::request::Request;
use crate::protocol::server::serve_requests;
use crate::session::Session;
use crate::stderr;
use mock_network::MockNetwork;
use report::{Failure, ScenarioReport};
use scenario::{Scenario, Step};

/// Memory that a scenario's progress updates may take. Later ones are dropped.
const MAX_PROGRESS_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct TestArgs {
    /// A scenario file, or a directory to search for scenario.json and *.scenario.json
    #[arg(value_name = "SCENARIO", default_value = ".")]
    paths: Vec<PathBuf>,
    /// Show plugins' output for the scenarios that pass, too
    #[arg(long)]
    show_log: bool,
    /// Let the scenarios' own `flags` grant programs, files, variables and secrets of this machine
    #[arg(long)]
    trust_flags: bool,
    #[command(flatten)]
    load_args: LoadArgs,
}

/// Runs the scenarios. `root_command` is the definition of the whole command line, which is parsed again with
/// each scenario's flags.
pub async fn run_command(
    args: TestArgs,
    root_command: &clap::Command,
    worker: Worker,
    json: bool,
) -> anyhow::Result<bool> {
    let mut reports = Vec::new();
    for file in find_scenarios(&args.paths)? {
        let mut report = ScenarioReport::new(&file);
        match run_scenario(&file, root_command, args.trust_flags, worker.clone(), &mut report).await {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => report.failures.push(Failure::new(format!("{error:#}"))),
            Ok(()) => {}
        }
        report.passed = report.failures.is_empty();
        if !json {
            report.print(args.show_log)?;
        }
        reports.push(report);
    }
    report::print_summary(&reports, json)?;
    Ok(reports.iter().all(|report| report.passed))
}

/// Finds the scenario files in `paths`. A path without any is an error, so that a misspelled path fails in
/// CI.
fn find_scenarios(paths: &[PathBuf]) -> Result<Vec<PathBuf>, UsageError> {
    let is_searched = |entry: &DirEntry| entry.depth() == 0 || !is_ignored_name(entry.file_name());
    let is_scenario = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.path().is_file()
            && (entry.depth() == 0 || name == "scenario.json" || name.ends_with(".scenario.json"))
    };
    let mut files = Vec::new();
    for path in paths {
        let previous_count = files.len();
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_searched) {
            let entry = entry.map_err(|error| UsageError(format!("cannot search for scenarios: {error}")))?;
            if is_scenario(&entry) {
                files.push(entry.into_path());
            }
        }
        if files.len() == previous_count {
            let remedy = "write a scenario.json there; `isoplug new` makes a plugin that has one";
            return Err(UsageError(format!("there is no scenario in {}; {remedy}", path.display())));
        }
    }
    Ok(files)
}

async fn run_scenario(
    file: &Path,
    root_command: &clap::Command,
    trust_flags: bool,
    worker: Worker,
    report: &mut ScenarioReport,
) -> anyhow::Result<()> {
    let Scenario { description, plugins, flags, secrets, http, steps, log, .. } = Scenario::read(file)?;
    report.description = description;
    let directory = file.parent().unwrap_or(file);
    let temp_directory = tempfile::tempdir()?;
    fs::create_dir(temp_directory.path().join("workspace"))?;
    let mut load_args =
        flags::resolve_load_args(root_command, &flags, directory, temp_directory.path(), trust_flags)?;
    load_args.mock_secrets = secrets;

    let network = Arc::new(MockNetwork::new(http));
    let install_mock_network = |builder: isoplug::Builder| {
        let network = network.clone();
        builder.http_stand_in(move |request| network.respond_to(&request))
    };
    let plugins: Vec<_> = plugins.iter().map(|plugin| directory.join(plugin)).collect();
    let execution = Session::run_with(load_args, worker, install_mock_network, async |session| {
        session.load_or_follow_store(&plugins).await?;
        let replies = run_steps(session, &steps).await?;
        for ((step_number, step), reply) in (1..).zip(&steps).zip(replies) {
            if let Some(failure) = check_step(step_number, step, reply) {
                report.failures.push(failure);
            }
        }
        Ok(true)
    });
    let (result, captured_log) = stderr::capture_output(execution).await;
    report.failures.extend(network.list_failures().into_iter().map(Failure::new));
    if let Some(missing) = expectation::find_first_missing(&captured_log, log.iter().map(String::as_str)) {
        report.failures.push(Failure::new(format!("log: {missing:?} is missing, or out of order")));
    }
    report.log = captured_log;
    result.map(drop)
}

/// Returns the reply to each of `steps`, with the step's progress updates in its `progress` field.
async fn run_steps(session: &Session, steps: &[Step]) -> anyhow::Result<Vec<Value>> {
    let requests = steps.iter().map(|step| Request::parse(step.request.to_string().as_bytes()));
    let updates = Arc::new(Mutex::new(vec![Vec::new(); steps.len()]));
    let mut replies = vec![Value::Null; steps.len()];
    let collected_updates = updates.clone();
    let progress_bytes = AtomicUsize::new(0);
    let on_progress = move |step: usize, _: &_, update| {
        let bytes = isoplug::estimate_parsed_size(json!(update).to_string().as_bytes());
        if progress_bytes.fetch_add(bytes, Relaxed) < MAX_PROGRESS_BYTES {
            collected_updates.lock()[step].push(update);
        }
    };
    serve_requests(
        &session.engine,
        &session.handles,
        stream::iter(requests),
        Arc::new(on_progress),
        |step, reply| {
            replies[step] = json!(reply);
            if let updates @ [_, ..] = &*updates.lock()[step] {
                replies[step]["progress"] = json!(updates);
            }
            Ok(())
        },
    )
    .await?;
    Ok(replies)
}

/// Compares `reply` with the reply that `step` expects. `step_number` starts at 1.
fn check_step(step_number: usize, step: &Step, reply: Value) -> Option<Failure> {
    let mismatches = expectation::find_mismatches(&step.reply, Some(&reply), "reply");
    let message = || format!("step {step_number}: {}", step.request);
    (!mismatches.is_empty()).then(|| Failure { message: message(), mismatches, reply: Some(reply) })
}
