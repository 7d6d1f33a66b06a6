//! Looks up a plugin's secrets, and records each for redaction before the plugin receives it.
//!
//! Every function here blocks.

use std::sync::Arc;

use secrecy::ExposeSecret;

use crate::supervisor::Plugin;
use crate::types::secrets::{Found, Request};
use crate::types::state::State;
use crate::util::executor;
use crate::util::time::Timestamp;

const MAX_SECRET_BYTES: usize = 64 << 10;

/// Returns the value of the secret `id` for `plugin`, or the message of the error to throw in it.
pub fn issue_by_id(plugin: &Plugin, id: &str) -> Result<String, String> {
    let plugin_id = plugin.id();
    let format_error = |predicate: &str| format!("the secret \"{id}\" of plugin \"{plugin_id}\" {predicate}");
    // The op has checked the grant, but a worker process is not trusted.
    if !plugin.status.borrow().is_granted_secret(id) {
        return Err(format_error("is not declared"));
    }
    let value = issue_secret(plugin, id, plugin.find_declared_secret(id));
    value
        .map_err(|predicate| format_error(&predicate))?
        .ok_or_else(|| format_error(&format!("is not set; {}", plugin.format_secret_remedy(id))))
}

/// Requests the secret `id` from the agent's source of secrets.
pub(super) fn query_source(plugin: &Plugin, id: &str) -> Found {
    let plugin_table = plugin.plugin_table()?;
    let list_other_declarers =
        || executor::get_handle().block_on(list_other_grantees(plugin, plugin_table.plugins(), id));
    plugin.config.secrets.find(&Request {
        scope: &plugin_table.scope,
        plugin: &plugin.id(),
        installed: plugin.load.version_source.is_some(),
        shadows_installed: plugin.shadows_installed_plugin(),
        storage_id: &plugin.storage_id(),
        id,
        rivals: &list_other_declarers,
    })
}

/// Records the secret in `lookup_result` for redaction, and returns its value. An error is the predicate
/// of a sentence whose subject is the secret.
pub(super) fn issue_secret(
    plugin: &Plugin,
    id: &str,
    lookup_result: Found,
) -> Result<Option<String>, String> {
    let Some(value) = lookup_result.map_err(|error| format!("is unavailable: {error}"))? else {
        return Ok(None);
    };
    if value.expose_secret().len() > MAX_SECRET_BYTES {
        return Err(format!("is larger than the limit of {MAX_SECRET_BYTES} bytes"));
    }
    plugin.secrets.record_secret(id, &value).map_err(|error| format!("cannot be redacted: {error}"))?;
    Ok(Some(value.expose_secret().to_owned()))
}

/// Returns the ids of the `plugins` other than `plugin` that are granted the secret `id`.
async fn list_other_grantees(plugin: &Plugin, plugins: Vec<Arc<Plugin>>, id: &str) -> Vec<String> {
    // Wait for half of the activation timeout, so that another plugin's slow import cannot use all of it.
    let deadline = Timestamp::after(plugin.limits.activation / 2);
    let mut grantee_ids = Vec::new();
    for other in plugins.iter().filter(|other| other.order != plugin.order) {
        let mut receiver = other.status.subscribe();
        let imported =
            receiver.wait_for(|status| status.secret_ids.is_some() || status.state != State::Starting);
        drop(tokio::time::timeout(deadline.remaining(), imported).await);
        let status = receiver.borrow();
        if status.is_granted_secret(id) {
            grantee_ids.push(status.id.to_string());
        }
    }
    grantee_ids
}
