//! The store, through the library and the CLI.

mod approval;
mod archives;
mod authoring;
mod claims;
mod commands;
mod config;
mod dependencies;
mod formats;
mod garbage;
mod id_collisions;
#[cfg(target_os = "linux")]
mod kills;
mod limits;
mod origins;
mod remote;
mod repositories;
mod rollback;
mod running;
mod sources;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use isoplug::store::{Following, Installed, Source, Stage, Start};
use isoplug::{Engine, Events, Result};
use serde_json::{Value, json};

use crate::support::{ISOPLUG, Mode, TestEnv, run_with_stdin, wait_for_event, with_timeout};

fn create_env() -> TestEnv {
    TestEnv::new(Mode::Thread)
}

/// Creates the files of the plugin `notes`. Its `setup` runs `extra_setup` last.
fn create_notes_files(version: &str, permissions: Value, extra_setup: &str) -> Vec<(&'static str, String)> {
    let manifest = json!({
        "id": "notes", "version": version, "entry": "index.mjs", "apiVersion": 1,
        "capabilities": ["tool"], "permissions": permissions,
    });
    let entry = format!(
        "import fs from 'node:fs';
         export default {{ id: 'notes', async setup(ctx) {{
           const tool = (name, execute) => ctx.tools.register(
             {{ name, description: name, parameters: {{ type: 'object' }}, execute }});
           const note = `${{ctx.dataDir}}/note`;
           tool('version', () => '{version}');
           tool('options', () => JSON.stringify(ctx.options));
           tool('save', ({{ text }}) => (fs.writeFileSync(note, text), console.log('saved'), 'saved'));
           tool('read', ({{ path = note }}) => fs.readFileSync(path, 'utf8'));
           {extra_setup}
         }} }};"
    );
    vec![("opendesk.plugin.json", manifest.to_string()), ("index.mjs", entry)]
}

fn write_notes_with(env: &TestEnv, version: &str, permissions: Value, extra_setup: &str) -> PathBuf {
    for (name, text) in create_notes_files(version, permissions, extra_setup) {
        env.write_file(&format!("notes {version}/{name}"), text);
    }
    env.path(&format!("notes {version}"))
}

fn write_notes(env: &TestEnv, version: &str) -> PathBuf {
    write_notes_with(env, version, json!({}), "")
}

/// Writes the Echo plugin `forecast`, whose tool returns its settings, with the secret replaced by its
/// length.
fn write_forecast(env: &TestEnv, version: &str, input_schema: Value) -> PathBuf {
    let manifest = json!({
        "manifestVersion": 1, "id": "forecast", "name": "Forecast", "version": version, "echo": {"api": "^1"},
        "permissions": [{"name": "network", "reason": "To ask for the weather", "hosts": ["api.example.com"]}],
        "runtime": {"module": "backend.mjs"},
        "contributes": {
            "tools": [{"name": "forecast_show", "description": "Shows", "method": "show", "readOnly": true,
                       "inputSchema": input_schema}],
            "settings": [
                {"key": "city", "type": "string", "scope": "workspace", "label": "City"},
                {"key": "days", "type": "number", "scope": "global", "label": "Days", "default": 3, "maximum": 9},
                {"key": "token", "type": "secret", "scope": "global", "label": "Token"},
            ],
        },
    });
    env.write_file("forecast/echo-plugin.json", manifest.to_string());
    env.write_file(
        "forecast/backend.mjs",
        "export default { show: ({ config: { token, ...rest } }) => ({ ...rest, token: token?.length }) };",
    );
    env.path("forecast")
}

async fn stage_path(engine: &Engine, path: impl AsRef<Path>) -> Result<Stage> {
    engine.store().stage(Source::Path(path.as_ref().into())).await
}

async fn install_path(engine: &Engine, path: impl AsRef<Path>) -> Result<Installed> {
    engine.store().approve(&stage_path(engine, path).await?.id, Start::AsBefore).await
}

async fn start_following_engine(env: &TestEnv) -> (Engine, Following) {
    let engine = env.build_engine();
    let following = engine.store().follow(|_, load| Some(load)).await.unwrap();
    (engine, following)
}

async fn call_tool(engine: &Engine, tool: &str, input: Value) -> Result<String> {
    engine.call_tool(tool, input).await.map(|output| output.text)
}

async fn query_version(engine: &Engine) -> Option<String> {
    call_tool(engine, "notes-version", json!({})).await.ok()
}

/// Evaluates `condition` after each of `events` until it returns `true`. Unlike polling, this also requires
/// the engine to emit an event for the change.
async fn wait_for_engine_state(events: &mut Events, condition: impl AsyncFn() -> bool) {
    with_timeout(async {
        while !condition().await {
            events.next().await.expect("the event stream ended");
        }
    })
    .await;
}

fn create_command(env: &TestEnv, arguments: &[&str]) -> Command {
    let mut command = Command::new(ISOPLUG);
    command.args(arguments).env("ISOPLUG_HOME", env.path("home")).current_dir(env.path("workspace"));
    command
}

/// Returns the exit code, and stdout followed by stderr.
fn decode_output(Output { status, stdout, stderr }: Output) -> (i32, String) {
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

fn run_cli(env: &TestEnv, arguments: &[&str]) -> (i32, String) {
    decode_output(run_with_stdin(&mut create_command(env, arguments), ""))
}

#[track_caller]
fn run_cli_json(env: &TestEnv, arguments: &[&str]) -> Value {
    let output = run_with_stdin(create_command(env, arguments).arg("--json"), "");
    assert!(output.status.success(), "{arguments:?}: {:?}", decode_output(output));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_contains_all(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Reads every file below `directory`, keyed by its relative path.
fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(directory).into_iter().flatten().filter(|entry| entry.path().is_file());
    files
        .map(|file| {
            (file.path().strip_prefix(directory).unwrap().into(), std::fs::read(file.path()).unwrap())
        })
        .collect()
}

fn copy_directory(from: &Path, to: &Path) {
    for (name, contents) in read_files(from) {
        let copy = to.join(name);
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(&copy, contents).unwrap();
        // The digest covers file modes, which a checkout and the umask do not preserve.
        #[cfg(unix)]
        std::fs::set_permissions(copy, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }
}

/// Counts the package directories in the store.
fn count_stored_versions(env: &TestEnv) -> usize {
    let entries = std::fs::read_dir(env.path("home/store/packages")).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).count()
}

/// Creates a gzipped tar archive. Entry names are written without validation.
fn create_tarball<N: AsRef<str>, T: AsRef<[u8]>>(prefix: &str, files: &[(N, T)]) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, contents) in files {
        let (mut header, name) = (tar::Header::new_old(), format!("{prefix}{}", name.as_ref()));
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(contents.as_ref().len() as u64);
        header.set_mode(0o600);
        header.set_cksum();
        archive.append(&header, contents.as_ref()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}
