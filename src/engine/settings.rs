//! Reads and changes the settings of running plugins.

use serde_json::json;

use crate::configuration::{Change, Current, workspace_id};
use crate::packages::Interface;
use crate::supervisor::{Plugin, PluginTable};
use crate::types::events::EventKind;
use crate::types::settings::Level;
use crate::util::error::Result;
use crate::util::executor;

pub async fn read_settings(plugin_table: &PluginTable, id: &str) -> Result<Current> {
    run_on_storage(plugin_table, id, |plugin, interface| {
        let current = plugin.read_current_settings(&interface.settings)?;
        Ok(plugin.config.settings.check_secrets(&plugin.settings_owner(), &interface.settings, current))
    })
    .await
}

pub async fn apply_change(plugin_table: &PluginTable, id: &str, change: Change) -> Result<()> {
    let save_change = move |plugin: &Plugin, interface: &Interface| {
        plugin.config.settings.apply_change(&plugin.settings_owner(), &interface.settings, &change)
    };
    for level in run_on_storage(plugin_table, id, save_change).await? {
        notify_settings_changed(plugin_table, id, level);
    }
    Ok(())
}

/// Notifies the plugin `id`, if it is loaded, and emits [`EventKind::SettingsChanged`].
pub fn notify_settings_changed(plugin_table: &PluginTable, id: &str, level: Level) {
    let Ok(plugin) = plugin_table.find_plugin(id) else { return };
    let workspace =
        if level == Level::Workspace { workspace_id(&plugin_table.workspace) } else { String::new() };
    plugin.clone().notify_settings_changed(&json!({"scope": level, "workspaceId": workspace}));
    plugin_table.emit_event(Some(plugin.id()), EventKind::SettingsChanged(level));
}

/// Runs `task` for the plugin `id` on a thread where the settings storage may block.
async fn run_on_storage<T: Send + 'static>(
    plugin_table: &PluginTable,
    id: &str,
    task: impl FnOnce(&Plugin, &Interface) -> Result<T> + Send + 'static,
) -> Result<T> {
    let plugin = plugin_table.find_plugin(id)?;
    let interface = plugin.package()?.interface.clone();
    let result =
        executor::run_blocking_as("the storage of settings", move || task(&plugin, &interface)).await;
    result.map_err(|error| error.with_plugin_id(id))
}
