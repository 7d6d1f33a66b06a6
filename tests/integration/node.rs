//! Runs each script in `fixtures/node` and `fixtures/packages` on Node and in a plugin, and compares the
//! results.
//!
//! A script has an empty working directory and an empty `os.tmpdir()`, and may connect to loopback
//! and start programs. `SCRIPTS=fs- cargo test --test integration node::` runs those named `fs-*`.

use std::fs;
use std::path::Path;
use std::process::Command;

use isoplug::{Grants, Trust};
use serde_json::{Value, json};

use crate::support::{TestEnv, in_both_modes, install_npm_packages, locate_fixture};

in_both_modes!(script_results_match_node, package_results_match_node);

/// Scripts that watch files or use names that are not UTF-8, which needs Linux.
const LINUX_ONLY_SCRIPTS: &[&str] = &["fs-destructive.mjs", "fs-watch.mjs", "files.mjs"];
/// Scripts that start a POSIX shell or its tools.
const UNIX_ONLY_SCRIPTS: &[&str] =
    &["child_process-forms.mjs", "child_process-packages.mjs", "process-turns.mjs", "processes.mjs"];

fn is_supported_on_platform(script: &str) -> bool {
    (cfg!(target_os = "linux") || !LINUX_ONLY_SCRIPTS.contains(&script))
        && (cfg!(unix) || !UNIX_ONLY_SCRIPTS.contains(&script))
}

async fn script_results_match_node(env: TestEnv) {
    compare_directory(&env, "node").await;
}

async fn package_results_match_node(env: TestEnv) {
    compare_directory(&env, "packages").await;
}

async fn compare_directory(env: &TestEnv, directory: &str) {
    install_npm_packages();
    let prefix = std::env::var("SCRIPTS").unwrap_or_default();
    let entries = fs::read_dir(locate_fixture(directory)).unwrap().map(Result::unwrap);
    let selected = entries.filter(|entry| {
        entry
            .file_name()
            .to_str()
            .is_some_and(|name| name.starts_with(&prefix) && is_supported_on_platform(name))
    });
    let scripts: Vec<_> = selected.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    assert!(!scripts.is_empty() || !prefix.is_empty());
    let mut report = Vec::new();
    for script in scripts {
        let name = script.file_name().unwrap().to_string_lossy();
        match run_in_plugin(&TestEnv::new(env.mode), &script).await {
            Ok(actual) => {
                compare_values(&name, &run_on_node(&TestEnv::new(env.mode), &script), &actual, &mut report)
            }
            Err(error) => report.push(format!("{name} failed: {error}")),
        }
    }
    assert!(
        report.is_empty(),
        "{} differences:\n{}",
        report.len(),
        report[..report.len().min(50)].join("\n")
    );
}

fn run_on_node(env: &TestEnv, script: &Path) -> Value {
    let main = "(async () => {
        const { default: run } = await import(require('url').pathToFileURL(process.argv[1]));
        process.stdout.write(JSON.stringify(await run()));
    })()";
    fs::create_dir(env.path("temp")).unwrap();
    let mut node = Command::new("node");
    node.args(["-e", main]).arg(script).current_dir(env.path("workspace"));
    node.envs(["TMPDIR", "TEMP"].map(|name| (name, env.path("temp"))));
    let output = node.output().expect("the tests need node");
    assert!(output.status.success(), "{}: {}", script.display(), String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn run_in_plugin(env: &TestEnv, script: &Path) -> isoplug::Result<Value> {
    let files = Grants::none()
        .read(locate_fixture("node"))
        .read(locate_fixture("packages"))
        .write(env.path("workspace"));
    let grants = files.network("127.0.0.1").network("localhost").exec_any();
    let engine = env.build_engine();
    engine.load(locate_fixture("script-runner"), Trust::Only(grants)).await?;
    let result = engine.call_tool("run", json!({"url": script})).await;
    engine.shutdown().await;
    Ok(result?.data.map(Value::from).unwrap_or_default())
}

/// Appends the innermost differing values to `report`, each with its path below `label`.
fn compare_values(label: &str, node: &Value, plugin: &Value, report: &mut Vec<String>) {
    match (node, plugin) {
        _ if node == plugin => {}
        (Value::Object(left), Value::Object(right)) if left.keys().eq(right.keys()) => {
            for (key, value) in left {
                compare_values(&format!("{label} > {key}"), value, &right[key], report);
            }
        }
        // A short list is one observation, such as an input and its result.
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() && left.len() > 8 => {
            for (index, value) in left.iter().enumerate() {
                compare_values(&format!("{label} > {index}"), value, &right[index], report);
            }
        }
        _ => report.push(format!("{label}\n    node: {node}\n  plugin: {plugin}")),
    }
}
