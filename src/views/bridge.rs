//! The server side of `echo-ui-bridge-1`: it validates each request of a view, and forwards events to it.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::ws::WebSocket;
use deno_core::url::Url;
use futures_util::{StreamExt, stream};
use isoplug_ops::grants::UiPermission;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Views;
use super::session::{SessionState, read_config};
use super::socket::{self, PushMessage};
use super::storage::{EncodedValue, Storage, StorageQueues, check_key};
use crate::types::events::{Event, EventKind};
use crate::types::settings::Level;
use crate::util::error::{Result, bail, error};
use crate::util::{http, json};

const MAX_TITLE_LENGTH: usize = 100;
const MAX_NOTIFICATION_LENGTH: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    nonce: String,
    plugin_id: String,
    view_id: String,
    method: String,
    params: Value,
}

#[derive(Deserialize)]
struct RpcParams {
    method: String,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
struct StorageParams {
    scope: Option<Level>,
    key: String,
    #[serde(default)]
    value: Value,
}

struct Bridge<'a> {
    state: &'a Arc<SessionState>,
    storage_queues: &'a StorageQueues,
}

pub async fn serve_view(socket: WebSocket, state: &Arc<SessionState>, views: &Views) {
    let bridge = &Bridge { state, storage_queues: &views.storage_queues };
    // The first check detects changes between the opening of the session and this subscription.
    let events =
        state.scope.plugin_table().subscribe_to_events().filter_map(|event| bridge.convert_event(event));
    let pushes = stream::once(bridge.check_for_changes()).filter_map(std::future::ready).chain(events);
    let handle_request = |request| async move {
        let result = bridge.handle_request(request).await;
        views.request_completed.send_replace(());
        // An error's location would reveal the host's paths.
        result.map_err(|error| error.with_location(None))
    };
    socket::serve_requests(socket, pushes, handle_request).await;
}

impl Bridge<'_> {
    async fn convert_event(&self, Event { scope, plugin, kind }: Event) -> Option<PushMessage> {
        let session = &self.state.session;
        let is_own_event =
            scope == self.state.scope.plugin_table().scope && plugin.as_deref() == Some(&session.plugin_id);
        match kind {
            EventKind::Missed(_) => self.check_for_changes().await,
            _ if !is_own_event => None,
            EventKind::Ui { session: id, topic, data } if id == session.session_id => {
                Some(PushMessage::Json(json!({"topic": topic, "data": data})))
            }
            EventKind::StateChanged { .. } => self.state.get_end_reason().map(PushMessage::Close),
            EventKind::SettingsChanged(_) => Some(PushMessage::Close("changed")),
            _ => None,
        }
    }

    async fn check_for_changes(&self) -> Option<PushMessage> {
        let SessionState { plugin, package, session, .. } = &**self.state;
        let has_config_changed =
            read_config(plugin, package).await.is_ok_and(|config| config != session.config);
        self.state.get_end_reason().or(has_config_changed.then_some("changed")).map(PushMessage::Close)
    }

    /// Returns the view's `result` and, if the embedding page must act, an `effect`.
    async fn handle_request(
        &self,
        Request { nonce, plugin_id, view_id, method, params }: Request,
    ) -> Result<Value> {
        let SessionState { scope, session, .. } = &**self.state;
        if !http::is_token(&nonce, &session.nonce)
            || plugin_id != session.plugin_id
            || view_id != session.view_id
        {
            bail!(PermissionDenied, "the nonce, pluginId and viewId are not those of this session");
        } else if self.state.get_end_reason().is_some() {
            bail!(Unavailable, "the session is over; open the view again");
        }
        let build_reply = |result| Ok(json!({"result": result}));
        let build_effect_reply =
            |result, name, text: &str| Ok(json!({"result": result, "effect": {"name": name, "text": text}}));
        match method.as_str() {
            "rpc.invoke" => {
                let RpcParams { method, params } = parse_params(params)?;
                build_reply(scope.call_rpc(&plugin_id, &session.session_id, &method, params).await?)
            }
            "storage.get" => {
                let StorageParams { scope, key, .. } = parse_storage_params(params)?;
                let value = self
                    .storage_queues
                    .enqueue_operation(self.get_storage(scope)?, move |storage| storage.get_value(&key))
                    .await?;
                build_reply(json!({"value": value, "found": value.is_some()}))
            }
            "storage.set" => {
                let StorageParams { scope, key, value } = parse_storage_params(params)?;
                self.write_item(scope, key, Some(EncodedValue::new(&value)?)).await?;
                build_reply(json!({"stored": true}))
            }
            "storage.delete" => {
                let StorageParams { scope, key, .. } = parse_storage_params(params)?;
                self.write_item(scope, key, None).await?;
                build_reply(json!({"deleted": true}))
            }
            "window.close" => build_effect_reply(json!({"closed": true}), "close", ""),
            "window.setTitle" => {
                let title = get_display_text(&params, "title", MAX_TITLE_LENGTH)?;
                build_effect_reply(json!({"title": title}), "setTitle", &title)
            }
            "notification.show" => {
                self.check_permission(UiPermission::Notifications)?;
                let message = get_display_text(&params, "message", MAX_NOTIFICATION_LENGTH)?;
                build_effect_reply(json!({"shown": true}), "notify", &message)
            }
            "clipboard.write" => {
                self.check_permission(UiPermission::ClipboardWrite)?;
                build_effect_reply(json!({"written": true}), "copy", get_string_param(&params, "text")?)
            }
            "external.open" => {
                self.check_permission(UiPermission::ExternalLinks)?;
                build_effect_reply(
                    json!({"opened": true}),
                    "open",
                    parse_external_url(get_string_param(&params, "url")?)?.as_str(),
                )
            }
            _ => bail!(NotFound, "the bridge has no method \"{method:.128}\""),
        }
    }

    fn check_permission(&self, permission: UiPermission) -> Result<()> {
        if self.state.policy.grants.ui.contains(&permission) {
            return Ok(());
        }
        let id = &self.state.session.plugin_id;
        let name = json!(permission);
        let name = name.as_str().unwrap_or_default();
        bail!(PermissionDenied, "plugin \"{id}\" is not granted ui.{name}; declare it under \"permissions\"")
    }

    fn get_storage(&self, level: Option<Level>) -> Result<Storage> {
        let directory = match level.unwrap_or(Level::Global) {
            Level::Global => PathBuf::from("global"),
            Level::Workspace => ["workspaces", &self.state.session.workspace_id].iter().collect(),
        };
        let data = self.state.policy.own_directories.data.clone();
        Ok(Storage {
            data: data.ok_or_else(|| error!(Unavailable, "the plugin has no data directory"))?,
            directory,
        })
    }

    async fn write_item(&self, level: Option<Level>, key: String, value: Option<EncodedValue>) -> Result<()> {
        let state = self.state.clone();
        let write = move |storage: &Storage| {
            // A queued write must not recreate the data directory of a plugin that was uninstalled
            // meanwhile.
            if state.get_end_reason() != Some("stopped") {
                storage.create_data_directory()?;
            }
            storage.set_value(key, value)
        };
        self.storage_queues.enqueue_operation(self.get_storage(level)?, write).await
    }
}

fn parse_params<T: DeserializeOwned>(params: Value) -> Result<T> {
    json::from_json(&params).map_err(|message| error!(InvalidInput, "invalid params: {message:.512}"))
}

fn parse_storage_params(params: Value) -> Result<StorageParams> {
    let item: StorageParams = parse_params(params)?;
    check_key(&item.key).map(|()| item)
}

fn get_string_param<'a>(params: &'a Value, name: &str) -> Result<&'a str> {
    params[name].as_str().ok_or_else(|| error!(InvalidInput, "invalid params: {name} must be a string"))
}

/// Returns the string parameter `name`, trimmed and truncated to `max_length` characters. It fails if
/// that is empty.
fn get_display_text(params: &Value, name: &str, max_length: usize) -> Result<String> {
    match get_string_param(params, name)?.trim() {
        "" => bail!(InvalidInput, "invalid params: {name} must not be blank"),
        text => Ok(text.chars().take(max_length).collect()),
    }
}

/// Rejects a URL with a user name, which could be mistaken for the host name in the confirmation prompt.
fn parse_external_url(text: &str) -> Result<Url> {
    let is_allowed = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
    Url::parse(text).ok().filter(is_allowed).ok_or_else(|| {
        error!(InvalidInput, "invalid params: url must be an http or https address, without a user name")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn external_urls_must_be_http_without_a_user_name() {
        assert!(parse_external_url("https://example.com/@user").is_ok());
        for url in ["https://example.org@example.com/", "mailto:user@example.com", "/relative"] {
            assert!(parse_external_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn display_text_is_trimmed_and_truncated_by_character() {
        let params = json!({"title": " ééé ", "blank": " "});
        assert_eq!(get_display_text(&params, "title", 2).unwrap(), "éé");
        assert!(get_display_text(&params, "blank", 2).is_err());
        assert!(get_display_text(&params, "missing", 2).is_err());
    }
}
