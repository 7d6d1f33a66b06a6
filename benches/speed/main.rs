//! Measures isoplug beside Node, Deno and Bun workers, on the same work. Run it with `make bench`.
//!
//! A shared machine's speed varies from minute to minute. So the runtimes are interleaved: each runs each
//! part of the work in a new process, for several rounds.

mod baseline;
mod chart;
mod measure;
mod report;
mod setup;
mod timing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Measurements by key. A timed `KEY` also has `KEY_p99` and `KEY_cpu`.
type Metrics = BTreeMap<String, f64>;
/// Each round's value, by key.
type Samples = BTreeMap<String, Vec<f64>>;

const RUNTIMES: [&str; 4] = ["isoplug", "node", "deno", "bun"];
/// isoplug runs between Bun and Node, with which its targets usually compare it.
const RUN_ORDER: [&str; 4] = ["bun", "isoplug", "node", "deno"];
const SHARED_PARTS: [&str; 4] = ["hooks", "small", "large", "tools"];

#[derive(Parser)]
struct Arguments {
    /// Also write the metrics to this file
    #[arg(long)]
    json: Option<PathBuf>,
    /// Also draw the README's chart in this file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The number of rounds
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Measure isoplug alone, on this prepared directory, server and part, and print JSON
    #[arg(long, hide = true, num_args = 3)]
    measure: Vec<String>,
    /// Measure V8 alone, and print JSON
    #[arg(long, hide = true)]
    baseline: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let [directory, url, part] = &arguments.measure[..] {
        println!("{}", serde_json::to_string(&measure::measure_part(Path::new(directory), url, part)?)?);
        return Ok(());
    } else if arguments.baseline {
        println!("{}", serde_json::to_string(&baseline::measure_all()?)?);
        return Ok(());
    }

    let (directory, url) = (setup::prepare_directory()?, setup::serve_http()?);
    let mut samples = BTreeMap::<_, Samples>::new();
    let mut record = |name, metrics: Metrics| {
        let samples = samples.entry(name).or_default();
        metrics.into_iter().for_each(|(key, value)| samples.entry(key).or_default().push(value));
    };
    for round in 1..=arguments.rounds {
        eprintln!("round {round} of {}", arguments.rounds);
        record("baseline", collect_metrics(Command::new(std::env::current_exe()?).arg("--baseline"))?);
        for part in SHARED_PARTS {
            for name in RUN_ORDER {
                record(name, run_part(name, directory.path(), &url, part)?);
            }
        }
        record("isoplug", run_part("isoplug", directory.path(), &url, "alone")?);
    }
    let mut take_medians = |name| compute_medians(samples.remove(name).unwrap_or_default());
    let (baseline, medians) = (take_medians("baseline"), RUNTIMES.map(take_medians));
    print!("{}\n{}", report::format_table(&medians), report::format_baseline(&baseline, &medians));
    if let Some(file) = arguments.json {
        let by_name: BTreeMap<_, _> = RUNTIMES.iter().zip(&medians).collect();
        std::fs::write(file, serde_json::to_string_pretty(&by_name)? + "\n")?;
    }
    if let Some(file) = arguments.chart {
        std::fs::write(file, chart::draw_chart(&medians))?;
    }
    Ok(())
}

fn run_part(name: &str, directory: &Path, url: &str, part: &str) -> Result<Metrics> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (program, flags): (_, &[_]) = match name {
        "isoplug" => (std::env::current_exe()?, &["--measure"]),
        "node" => (root.join("target/peers/bin/node"), &["--no-warnings", "worker-host.mjs"]),
        "deno" => {
            (root.join("target/peers/bin/deno"), &["run", "--allow-all", "--no-lock", "worker-host.mjs"])
        }
        _ => (root.join("benches/peers/node_modules/.bin/bun"), &["worker-host.mjs"]),
    };
    let mut command = Command::new(&program);
    command.args(flags).arg(directory).args([url, part]).current_dir(directory);
    // The peers keep their caches with the rest, and ask no server for updates.
    command.env("DENO_DIR", directory.join("deno")).env("NODE_COMPILE_CACHE", directory.join("node"));
    command.env("DENO_NO_UPDATE_CHECK", "1").env("NO_PROXY", "127.0.0.1");
    collect_metrics(&mut command)
}

fn collect_metrics(command: &mut Command) -> Result<Metrics> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {program}; use `make bench`"))?;
    ensure!(output.status.success(), "{program} ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn compute_medians(samples: Samples) -> Metrics {
    let median = |(key, mut values): (String, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        (key, (values[values.len() / 2] * 1000.0).round() / 1000.0)
    };
    samples.into_iter().map(median).collect()
}
