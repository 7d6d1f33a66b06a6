//! Builds the page's data, with the types of `js/views/page/types.d.ts`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::forms;
use super::requests::PageController;
use super::stages::describe_stage;
use crate::engine::Scope;
use crate::store::{Entry, Installed};
use crate::supervisor::{Plugin, PluginInfo};
use crate::types::state::State;
use crate::util::error::Result;
use crate::util::executor::run_blocking;

/// The page shows this many bytes from the end of a log.
const LOG_TAIL_BYTES: usize = 64 << 10;

pub async fn describe_state(controller: &PageController) -> Result<Value> {
    let scope = &controller.scope;
    let store = scope.store();
    let stages = store.pending().await?;
    let installed = store.plugins().await?;
    let disabled_plugins = controller.list_disabled_plugins();
    let mut loaded = scope.plugin_table().plugins();
    loaded.retain(|plugin| disabled_plugins.iter().all(|info| info.path != plugin.load.path));

    let mut plugins: Vec<_> = loaded.iter().map(|plugin| build_loaded_row(plugin)).collect();
    plugins.extend(disabled_plugins.iter().map(build_row));
    for Installed { review, .. } in &installed {
        let Some(info) = controller.find_unmanaged(&review.id) else { continue };
        for row in plugins.iter_mut().filter(|row| row["id"] == review.id && row["installed"] == false) {
            row["shadowed"] =
                json!({"path": info.path.to_string_lossy(), "installedVersion": review.version});
        }
    }
    let listed_ids: HashSet<_> = plugins.iter().map(|row| row["id"].clone()).collect();
    plugins.extend(installed.iter().map(build_installed_row).filter(|row| !listed_ids.contains(&row["id"])));
    Ok(json!({
        "workspace": scope.workspace().to_string_lossy(),
        "plugins": plugins,
        "stages": Vec::from_iter(stages.iter().map(|stage| describe_stage(controller, stage))),
    }))
}

fn build_row(
    PluginInfo { id, display_name, version, description, state, error, managed, .. }: &PluginInfo,
) -> Value {
    json!({
        "id": id, "name": display_name, "version": version, "description": description, "state": state,
        "error": error.as_ref().map(ToString::to_string), "installed": managed, "loaded": false, "views": [],
    })
}

fn build_loaded_row(plugin: &Plugin) -> Value {
    let mut row = build_row(&plugin.get_info());
    row["loaded"] = true.into();
    if let Ok(package) = plugin.package() {
        row["views"] = json!(package.interface.views);
    }
    row
}

fn build_installed_row(Installed { review, .. }: &Installed) -> Value {
    json!({
        "id": review.id, "name": review.display_name, "version": review.version,
        "description": review.description, "state": State::Disabled, "error": null, "installed": true,
        "loaded": false, "views": [],
    })
}

pub async fn describe_details(controller: &PageController, id: &str) -> Result<Value> {
    let scope = &controller.scope;
    let loaded = scope.plugin_table().find_plugin(id).ok();
    let find_disabled = || controller.list_disabled_plugins().into_iter().find(|info| info.id == id);
    let info = loaded.as_ref().map(|plugin| plugin.get_info()).or_else(find_disabled);
    let installed = if info.as_ref().is_none_or(|info| info.managed) {
        scope.store().plugin(id).await.ok()
    } else {
        None
    };
    let forms = async {
        let installed = installed.as_ref();
        Ok((
            forms::describe_form(scope, id, installed).await?,
            forms::describe_secrets(scope, installed).await?,
        ))
    };
    let (form, secrets) = forms.await.unwrap_or_else(|error: crate::util::error::Error| {
        (json!({"error": error.to_string()}), Value::Null)
    });

    let (about, grants, contributions) = match (&info, installed) {
        (None, None) => Default::default(),
        (Some(info), None) => {
            let about = vec![Entry::new("id", id, ""), Entry::new("path", info.path.display(), "")];
            (about, info.grants.clone(), list_contributions(scope, info))
        }
        (Some(info), Some(installed)) if info.state == State::Active => {
            (describe_installation(scope, &installed), info.grants.clone(), list_contributions(scope, info))
        }
        (_, Some(installed)) => {
            (describe_installation(scope, &installed), installed.grants, installed.review.contributions)
        }
    };
    let statistics = info.filter(|_| loaded.is_some()).map(|PluginInfo { stats, restarts, .. }| {
        let mut statistics = json!(stats);
        statistics["restarts"] = restarts.into();
        statistics
    });
    Ok(json!({
        "about": about, "grants": Entry::of_grants(&grants), "contributions": contributions,
        "figures": statistics, "form": form, "secrets": secrets, "log": read_log_tail(scope, id).await,
    }))
}

fn describe_installation(
    scope: &Scope,
    Installed { review, source, enabled, failed_update, .. }: &Installed,
) -> Vec<Entry> {
    let enabled_in = match (enabled.everywhere, enabled.covers(scope.workspace())) {
        (true, _) => "In every workspace",
        (false, true) => "In this workspace",
        (false, false) => "Not in this workspace",
    };
    let mut about = vec![Entry::new("id", &review.id, ""), Entry::new("source", source, "")];
    about.extend([Entry::new("digest", &review.digest, ""), Entry::new("enabled", "", enabled_in)]);
    about.extend(
        failed_update.iter().map(|error| Entry::new("last update", "", format!("Rolled back: {error}"))),
    );
    about
}

fn list_contributions(scope: &Scope, PluginInfo { id, hooks, events, .. }: &PluginInfo) -> Vec<Entry> {
    let mut entries = Vec::new();
    if let Ok(interface) = scope.interface(id) {
        entries.extend(interface.views.iter().map(|view| Entry::new("view", &view.id, &view.title)));
        entries.extend(interface.rpc.iter().map(|method| Entry::new("rpc", &method.name, "")));
    }
    let tools = scope.tools();
    let tools = tools.iter().filter(|tool| tool.plugin.as_ref() == Some(id));
    entries.extend(tools.map(|tool| Entry::new("tool", &tool.name, &tool.description)));
    let commands = scope.commands().into_iter().filter(|command| command.plugin == *id);
    entries.extend(commands.map(|command| Entry::new("command", command.name, command.description)));
    let skills = scope.skills().into_iter().filter(|skill| skill.plugin == *id);
    entries.extend(skills.map(|skill| Entry::new("skill", skill.name, skill.description)));
    let servers = scope.mcp_servers().into_iter().filter(|server| server.plugin == *id);
    entries.extend(servers.map(|server| Entry::new("mcp", server.name, "")));
    for (kind, services) in [("channel", scope.channels()), ("provider", scope.providers())] {
        let services = services.into_iter().filter(|service| service.plugin == *id);
        entries.extend(services.map(|service| Entry::new(kind, service.name, "")));
    }
    entries.extend(hooks.iter().map(|hook| Entry::new("hook", hook, "")));
    entries.extend(events.iter().map(|event| Entry::new("event", event, "")));
    entries
}

async fn read_log_tail(scope: &Scope, id: &str) -> String {
    let file = scope.log_file(id);
    let text = run_blocking(move || file.tail()).await.unwrap_or_else(|error| error.to_string());
    match text.len().checked_sub(LOG_TAIL_BYTES).map(|start| &text[text.ceil_char_boundary(start)..]) {
        Some(tail) => tail
            .trim_end()
            .split_once('\n')
            .map_or(tail, |(_partial_line, complete_lines)| complete_lines)
            .to_owned(),
        None => text,
    }
}
