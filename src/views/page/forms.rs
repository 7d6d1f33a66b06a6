//! The configuration forms of a plugin: the settings that its manifest defines, or else its options and
//! the secrets that it is granted.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use crate::configuration::{Change, Current};
use crate::engine::Scope;
use crate::packages::Package;
use crate::policy::Load;
use crate::store::Installed;
use crate::types::secrets::Request;
use crate::types::settings::Definition;
use crate::util::error::{Result, bail};
use crate::util::executor::run_blocking_as;

/// The `Form` of `js/views/page/types.d.ts`, or null if there is nothing to set.
pub async fn describe_form(scope: &Scope, id: &str, installed: Option<&Installed>) -> Result<Value> {
    let store = scope.store();
    let (interface, current) = match (find_running_package(scope, id), installed) {
        (_, Some(installed)) if !installed.review.has_settings() => {
            return Ok(json!({
                "options": installed.config.options,
                "overrides": get_overrides(scope, id, &resolve_load(scope, id)),
                "requiredKeys": store.list_required_options(id).await?,
                "schema": store.options_schema(id).await?,
            }));
        }
        (Some(package), _) if !package.interface.settings.is_empty() => {
            (package.interface.clone(), scope.settings(id).await?)
        }
        (None, Some(_)) => (store.interface(id).await?, store.settings(id).await?),
        _ => return Ok(Value::Null),
    };
    describe_settings(scope, id, installed, &interface.settings, current).await
}

/// The `Settings` for the secrets of a plugin that takes options, or null for any other.
pub async fn describe_secrets(scope: &Scope, installed: Option<&Installed>) -> Result<Value> {
    let Some(Installed { review, grants, .. }) = installed.filter(|plugin| !plugin.review.has_settings())
    else {
        return Ok(Value::Null);
    };
    let definitions: Vec<_> = grants.secrets.iter().map(|id| Definition::from_secret_id(id)).collect();
    let current = scope.store().settings(&review.id).await?;
    describe_settings(scope, &review.id, installed, &definitions, current).await
}

async fn describe_settings(
    scope: &Scope,
    id: &str,
    installed: Option<&Installed>,
    definitions: &[Definition],
    current: Current,
) -> Result<Value> {
    let granted_keys = match installed.filter(|_| find_running_package(scope, id).is_none()) {
        Some(installed) => installed.grants.secrets.clone(),
        None => scope.plugin(id)?.grants.secrets,
    };
    let mut secrets = Map::new();
    for Definition { key, .. } in definitions.iter().filter(|definition| definition.is_secret()) {
        let saved = current.secrets.get(key);
        let reason = current.missing_secrets.get(key);
        let (is_set, remark) = if !granted_keys.contains(key) {
            (false, Some("The plugin is not granted this secret.".to_owned()))
        } else if saved.is_some() && reason.is_none() {
            (true, None)
        } else if has_host_secret(scope, id, installed.is_some(), key).await {
            (true, Some("It is supplied by --secret or by the agent.".to_owned()))
        } else {
            (false, reason.map(|reason| format!("Unavailable: {reason}.")))
        };
        secrets.insert(key.clone(), json!({"saved": saved, "isSet": is_set, "remark": remark}));
    }
    let mut overrides = get_overrides(scope, id, &resolve_load(scope, id));
    overrides.retain(|key, value| current.values.get(key) == Some(value));
    let overridden_keys = Vec::from_iter(overrides.keys());
    Ok(json!({
        "definitions": definitions, "values": current.values, "overriddenKeys": overridden_keys, "secrets": secrets,
    }))
}

/// Whether the engine's source of secrets has a value for `key` of the plugin `id`.
async fn has_host_secret(scope: &Scope, id: &str, installed: bool, key: &str) -> bool {
    let scope = scope.clone();
    let id = id.to_owned();
    let key = key.to_owned();
    let lookup = run_blocking_as("the source of secrets", move || {
        let rivals = || {
            let others = scope.plugins().into_iter().filter(|other| other.id != id);
            others.filter(|other| other.grants.secrets.contains(&key)).map(|other| other.id).collect()
        };
        let unmanaged = scope.plugin_table().find_plugin(&id).ok().filter(|_| !installed);
        let request = Request {
            scope: &scope.plugin_table().scope,
            plugin: &id,
            installed,
            shadows_installed: unmanaged.as_ref().is_some_and(|plugin| plugin.shadows_installed_plugin()),
            storage_id: &unmanaged.map_or_else(|| id.clone(), |plugin| plugin.storage_id()),
            id: &key,
            rivals: &rivals,
        };
        let value = scope.config().secrets.find(&request).ok().flatten();
        Ok(value.is_some_and(|value| !value.expose_secret().is_empty()))
    });
    lookup.await.unwrap_or(false)
}

/// The `Load` of the plugin that has this `id` in `scope` or, if none does, of the installed one.
fn resolve_load(scope: &Scope, id: &str) -> Load {
    scope
        .plugin_table()
        .find_plugin(id)
        .map_or_else(|_| scope.store().resolve_load(id), |plugin| plugin.load.clone())
}

/// The host's options for the plugin `id`, which override the saved ones.
pub fn get_overrides(scope: &Scope, id: &str, load: &Load) -> Map<String, Value> {
    let options = load.options.as_ref().or(scope.config().options.get(id));
    options.and_then(Value::as_object).cloned().unwrap_or_default()
}

/// Unlike [`Scope::configure`], it refuses to leave a required setting without a value.
pub async fn apply_change(scope: &Scope, id: &str, change: Change) -> Result<()> {
    let package = find_running_package(scope, id);
    let interface = match &package {
        Some(package) => package.interface.clone(),
        None => scope.store().interface(id).await?,
    };
    let required = interface.settings.iter().filter(|setting| setting.required && setting.default.is_none());
    check_not_cleared(required.map(|setting| &setting.key), &change.values)?;
    match package {
        Some(package) if package.installed_version.is_none() || !interface.settings.is_empty() => {
            scope.configure(id, change).await
        }
        _ => scope.store().configure(id, change).await,
    }
}

fn check_not_cleared<'a>(
    required_keys: impl IntoIterator<Item = &'a String>,
    values: &Map<String, Value>,
) -> Result<()> {
    match required_keys.into_iter().find(|key| values.get(*key).is_some_and(Value::is_null)) {
        Some(key) => bail!(InvalidInput, "\"{key}\" is required and has no default, so it cannot be cleared"),
        None => Ok(()),
    }
}

pub async fn set_options(scope: &Scope, id: &str, options: Map<String, Value>) -> Result<()> {
    check_not_cleared(&scope.store().list_required_options(id).await?, &options)?;
    let previous_package = find_running_package(scope, id);
    scope.store().set_options(id, options).await?;
    // The store only logs a failed restart, so reload again to get the error.
    if previous_package
        .zip(find_running_package(scope, id))
        .is_some_and(|(previous_package, current_package)| Arc::ptr_eq(&previous_package, &current_package))
    {
        let context = "the options are saved, but the plugin will not start with them";
        scope.reload(id).await.map_err(|error| error.context(context))?;
    }
    Ok(())
}

fn find_running_package(scope: &Scope, id: &str) -> Option<Arc<Package>> {
    scope.plugin_table().find_plugin(id).ok()?.package().ok()
}
