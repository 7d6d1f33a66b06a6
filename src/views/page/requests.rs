//! Handles the requests of the local page.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{forms, report};
use crate::configuration::{Change, SecretChange};
use crate::engine::Scope;
use crate::policy::Load;
use crate::store::{Reach, Source, Start};
use crate::supervisor::PluginInfo;
use crate::types::state::State;
use crate::util::error::Result;
use crate::views::Views;

#[derive(Deserialize)]
#[serde(tag = "method", rename_all = "camelCase")]
pub enum Request {
    State,
    Details { plugin: String },
    Icon { plugin: String, view: String },
    OpenView { plugin: String, view: String },
    Reload { plugin: String },
    Enable { plugin: String, start: StartOption },
    Disable { plugin: String },
    Configure { plugin: String, values: Map<String, Value>, secrets: BTreeMap<String, SecretInput> },
    SetOptions { plugin: String, options: Map<String, Value> },
    Stage { source: String },
    ChangedFiles { stage: String },
    Approve { stage: String, start: StartOption },
    Reject { stage: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StartOption {
    AsBefore,
    Everywhere,
    Workspace,
    Disabled,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretInput {
    Keyring(String),
    Memory(String),
    Environment(String),
    Clear,
}

pub struct PageController {
    pub scope: Scope,
    pub views: Views,
    /// By id, the unmanaged plugins that the page has disabled, each with the `Load` that enables it
    /// again.
    disabled_plugins: Mutex<BTreeMap<String, (PluginInfo, Load)>>,
}

impl PageController {
    pub fn new(scope: &Scope) -> Self {
        Self { scope: scope.clone(), views: Views::new(), disabled_plugins: Mutex::default() }
    }

    pub fn list_disabled_plugins(&self) -> Vec<PluginInfo> {
        self.disabled_plugins.lock().values().map(|(info, _)| info.clone()).collect()
    }

    /// The plugin that holds `id` in this scope, if it was loaded by path. It may be disabled.
    pub fn find_unmanaged(&self, id: &str) -> Option<PluginInfo> {
        let find_disabled = || self.disabled_plugins.lock().get(id).map(|(info, _)| info.clone());
        self.scope.plugin(id).ok().or_else(find_disabled).filter(|info| !info.managed)
    }

    pub async fn handle_request(&self, request: Request) -> Result<Value> {
        let scope = &self.scope;
        let store = scope.store();
        match request {
            Request::State => return report::describe_state(self).await,
            Request::Details { plugin } => return report::describe_details(self, &plugin).await,
            Request::Icon { plugin, view } => {
                return Ok(json!(self.views.icon(scope, &plugin, &view).await?));
            }
            Request::OpenView { plugin, view } => {
                return Ok(json!(self.views.open(scope, &plugin, &view).await?));
            }
            Request::Stage { source } => return Ok(json!(store.stage(source.parse::<Source>()?).await?.id)),
            Request::ChangedFiles { stage } => return Ok(json!(store.changed_files(&stage).await?)),
            Request::Reload { plugin } => drop(scope.reload(&plugin).await?),
            Request::Enable { plugin, start } => self.enable_plugin(&plugin, start).await?,
            Request::Disable { plugin } => self.disable_plugin(&plugin).await?,
            Request::Configure { plugin, values, secrets } => {
                let secrets = secrets.into_iter().map(|(key, secret)| (key, secret.into())).collect();
                forms::apply_change(scope, &plugin, Change { values, secrets }).await?;
            }
            Request::SetOptions { plugin, options } => forms::set_options(scope, &plugin, options).await?,
            Request::Approve { stage, start } => drop(store.approve(&stage, start.into()).await?),
            Request::Reject { stage } => store.reject(&stage).await?,
        }
        Ok(Value::Null)
    }

    async fn enable_plugin(&self, id: &str, start: StartOption) -> Result<()> {
        let disabled_plugin = self.disabled_plugins.lock().remove(id);
        match (disabled_plugin, start) {
            (Some((_, load)), _) => self.scope.load_with(load).await.map(drop),
            (None, StartOption::Workspace) => self.scope.store().enable(id, Reach::Workspace).await,
            (None, StartOption::Everywhere) => self.scope.store().enable(id, Reach::Everywhere).await,
            // A repeated request to enable an unmanaged plugin must not enable an installed plugin with
            // its id.
            (None, StartOption::AsBefore | StartOption::Disabled) => Ok(()),
        }
    }

    async fn disable_plugin(&self, id: &str) -> Result<()> {
        let plugin = self.scope.plugin_table().find_plugin(id)?;
        let store = self.scope.store();
        let info = plugin.get_info();
        if info.managed {
            let is_everywhere = store.plugin(id).await?.enabled.everywhere;
            return store.disable(id, if is_everywhere { Reach::Everywhere } else { Reach::Workspace }).await;
        }
        let info = PluginInfo { state: State::Disabled, error: None, ..info };
        self.disabled_plugins.lock().insert(id.to_owned(), (info, plugin.load.clone()));
        plugin.unload().await;
        Ok(())
    }
}

impl From<StartOption> for Start {
    fn from(start: StartOption) -> Self {
        match start {
            StartOption::AsBefore => Self::AsBefore,
            StartOption::Everywhere => Self::Enabled(Reach::Everywhere),
            StartOption::Workspace => Self::Enabled(Reach::Workspace),
            StartOption::Disabled => Self::Disabled,
        }
    }
}

impl From<SecretInput> for SecretChange {
    fn from(secret: SecretInput) -> Self {
        match secret {
            SecretInput::Keyring(value) => Self::Keyring(value.into()),
            SecretInput::Memory(value) => Self::Memory(value.into()),
            SecretInput::Environment(variable) => Self::Environment(Some(variable)),
            SecretInput::Clear => Self::Clear,
        }
    }
}
