//! `isoplug dev`: answers requests as `run` does, and reloads each plugin when its files change.

mod devtools;
mod watch;

use std::path::{Path, PathBuf};

use isoplug::debug::Start;
use isoplug::{Error, PluginInfo, State, Worker};
use serde_json::json;

use crate::errors::{Interrupted, UsageError};
use crate::flags::LoadArgs;
use crate::output::{self, GREEN, YELLOW};
use crate::paths::discover_plugins;
use crate::protocol::server::serve_stdin;
use crate::session::Session;
use devtools::DevTools;
use watch::PluginWatcher;

#[derive(clap::Args)]
pub struct DevArgs {
    /// A plugin's directory or single file, or a directory of plugins
    #[arg(value_name = "PLUGIN", default_value = ".")]
    plugins: Vec<PathBuf>,
    /// Let Chrome DevTools attach, on this port of 127.0.0.1 [default: 9229]
    #[arg(long, value_name = "PORT", num_args = 0..=1, require_equals = true, default_missing_value = "9229")]
    #[arg(value_parser = parse_port)]
    inspect: Option<u16>,
    /// As --inspect, but run none of a plugin's code until a debugger has attached
    #[arg(long, value_name = "PORT", num_args = 0..=1, require_equals = true, default_missing_value = "9229")]
    #[arg(value_parser = parse_port, conflicts_with = "inspect")]
    inspect_wait: Option<u16>,
    #[command(flatten)]
    load_args: LoadArgs,
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    let port = ["127.0.0.1:", "localhost:"].iter().find_map(|host| text.strip_prefix(host)).unwrap_or(text);
    port.parse().map_err(|_| "expected a port such as 9229; the inspector listens on 127.0.0.1 alone")
}

pub async fn run_command(args: DevArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    let canonicalize_path = |path: &PathBuf| {
        dunce::canonicalize(path)
            .map_err(|error| UsageError(format!("cannot open {}: {error}", path.display())))
    };
    let paths = args.plugins.iter().map(canonicalize_path).collect::<Result<Vec<_>, _>>()?;
    let start = if args.inspect_wait.is_some() { Start::WhenAttached } else { Start::AtOnce };
    let devtools = match args.inspect.or(args.inspect_wait) {
        Some(port) => Some(DevTools::listen(port, start, json).await?),
        None => None,
    };
    let enable_debugging = |builder: isoplug::Builder| match devtools {
        Some(devtools) => builder.debugging(start, move |target| devtools.register_target(target)),
        None => builder,
    };
    match Session::run_with(args.load_args, worker, enable_debugging, async |session| {
        watch_and_serve(session, &paths, json).await
    })
    .await
    {
        Err(error) if error.is::<Interrupted>() => Ok(true),
        outcome => outcome,
    }
}

async fn watch_and_serve(session: &Session, paths: &[PathBuf], json: bool) -> anyhow::Result<bool> {
    // Start the watcher before the load, so that a change during the load is not missed.
    let mut watcher = PluginWatcher::new(paths, session.engine.home())?;
    session.load(paths).await?;
    session.warn_about_missing_required_ids();
    for plugin in session.engine.plugins() {
        report_event("loaded", &plugin, plugin.error.as_ref(), json)?;
    }
    if !json {
        output::log_labeled(
            GREEN,
            "watching",
            r#"save to reload, type a request such as {"list": "tools"}, or press Ctrl-C"#,
        );
    }
    let reload_loop = async {
        loop {
            let changed_paths = watcher.wait_for_changes().await;
            apply_changes(session, paths, &changed_paths, json).await?;
        }
    };
    tokio::select! {
        // At the end of stdin, the watcher keeps running.
        Err(error) = serve_stdin(&session.engine, &session.handles) => Err(error),
        outcome = reload_loop => outcome,
    }
}

/// Reloads the plugins that `changed_paths` files belong to, and loads or unloads those that were added to
/// or removed from a directory of plugins in `paths`.
async fn apply_changes(
    session: &Session,
    paths: &[PathBuf],
    changed_paths: &[PathBuf],
    json: bool,
) -> anyhow::Result<()> {
    let engine = &session.engine;
    let loaded_plugins = engine.plugins();
    let discovered_paths: Vec<_> = paths.iter().flat_map(|path| discover_plugins(path)).collect();
    for plugin in &loaded_plugins {
        // A single-file plugin can import any module below its directory.
        let is_in_plugin_directory = |file: &Path| {
            loaded_plugins
                .iter()
                .map(|other| &other.path)
                .chain(&discovered_paths)
                .any(|other| other.is_dir() && file.starts_with(other))
        };
        let affects_plugin = |file: &PathBuf| match plugin.path.parent().filter(|_| plugin.path.is_file()) {
            Some(directory) => {
                *file == plugin.path
                    || file.starts_with(directory) && is_module(file) && !is_in_plugin_directory(file)
            }
            None => file.starts_with(&plugin.path),
        };
        if !paths.contains(&plugin.path) && !plugin.path.exists() {
            report_event("unloaded", plugin, engine.unload(&plugin.id).await.err().as_ref(), json)?;
        } else if changed_paths.iter().any(affects_plugin) {
            match engine.reload(&plugin.id).await {
                Ok(reloaded) => report_event("reloaded", &reloaded, None, json)?,
                Err(error) => report_event(
                    "reloaded",
                    engine.plugin(&plugin.id).as_ref().unwrap_or(plugin),
                    Some(&error),
                    json,
                )?,
            }
        }
    }
    let has_changed_file = |path: &PathBuf| changed_paths.iter().any(|file| file.starts_with(path));
    for added_path in discovered_paths
        .iter()
        .filter(|path| has_changed_file(path) && loaded_plugins.iter().all(|plugin| plugin.path != **path))
    {
        session.load(std::slice::from_ref(added_path)).await?;
        for plugin in engine.plugins().iter().filter(|plugin| plugin.path == *added_path) {
            report_event("loaded", plugin, plugin.error.as_ref(), json)?;
        }
    }
    Ok(())
}

fn is_module(file: &Path) -> bool {
    let extensions = ["js", "mjs", "cjs", "ts", "mts", "cts", "json", "wasm"];
    file.extension().is_some_and(|actual| extensions.iter().any(|extension| actual == *extension))
}

fn report_event(event: &str, plugin: &PluginInfo, error: Option<&Error>, json: bool) -> anyhow::Result<()> {
    let PluginInfo { id, state, .. } = plugin;
    match error {
        _ if json => {
            output::print_json(&json!({"dev": event, "plugin": id, "state": state, "error": error}))?
        }
        None => output::log_labeled(GREEN, event, id),
        Some(error) => {
            output::log_engine_error(error);
            if *state == State::Active {
                output::log_labeled(YELLOW, "kept", &format!("the last good version of {id}"));
            }
        }
    }
    Ok(())
}
