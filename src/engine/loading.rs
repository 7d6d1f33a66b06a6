//! Starts a batch of plugins in a scope.

use std::collections::HashMap;
use std::path::PathBuf;

use futures_util::future::join_all;

use crate::dispatch::Dispatcher;
use crate::formats::FORMATS;
use crate::policy::{Load, Trust};
use crate::supervisor::{self, LoadOrderBarrier, PluginInfo};
use crate::types::state::State;
use crate::util::error::{Error, Result, error};
use crate::util::executor;

/// Starts each plugin that is directly inside `directory`. Plugins that share an id fail with `Conflict`.
pub async fn load_directory(
    dispatcher: &Dispatcher,
    directory: PathBuf,
    trust: Trust,
) -> Result<Vec<Result<PluginInfo>>> {
    let plugins: Vec<_> = executor::run_blocking(move || {
        let paths = FORMATS.discover_plugins(&directory)?;
        Ok(paths.into_iter().map(|(entry, path)| (FORMATS.read_provisional_id(&path), entry, path)).collect())
    })
    .await?;
    let mut paths_by_id = HashMap::<_, Vec<_>>::new();
    for (id, _, path) in &plugins {
        paths_by_id.entry(id).or_default().push(path.display().to_string());
    }
    let loads = plugins.iter().map(|(id, entry, path)| {
        let conflict = (paths_by_id[id].len() > 1).then(|| {
            let paths = paths_by_id[id].join(" and ");
            error!(Conflict, "plugin.discovery_conflict: {paths} claim the id \"{id}\"; keep only one")
        });
        let mut load = Load::new(path, trust.clone());
        load.directory_entry = Some(entry.clone());
        (load, conflict)
    });
    Ok(start_plugins(dispatcher, loads.collect()).await)
}

/// Starts `loads` in parallel. A load that is paired with an error is listed as failed, and does not run.
pub async fn start_plugins(
    dispatcher: &Dispatcher,
    loads: Vec<(Load, Option<Error>)>,
) -> Vec<Result<PluginInfo>> {
    let plugin_table = dispatcher.plugin_table();
    // A load replaces an earlier load of the same path that never became active, once the new one is listed.
    let mut replaced_plugins = plugin_table.plugins();
    replaced_plugins.retain(|plugin| {
        loads.iter().any(|(load, _)| load.path == plugin.load.path)
            && matches!(plugin.get_state_and_instance(), (State::Failed | State::Disabled, None))
    });
    let load_count = loads.len();
    let barriers = LoadOrderBarrier::create_batch(load_count);
    let start_plugin =
        |((load, error), barrier)| supervisor::start_plugin(plugin_table, load, barrier, error);
    let activations =
        match dispatcher.run_if_open(|| join_all(loads.into_iter().zip(barriers).map(start_plugin))) {
            Ok(activations) => activations,
            Err(error) => return vec![Err(error); load_count],
        };
    for plugin in &replaced_plugins {
        plugin.remove_from_scope();
    }
    activations.await
}
