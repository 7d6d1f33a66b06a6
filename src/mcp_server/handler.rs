//! Routes one client's requests, and notifies the client when the lists change.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, GetPromptRequestParams, GetPromptResponse, ListPromptsResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::admission::{Permit, RequestGroup, measure_fields};
use super::{Server, prompts, resources, to_protocol_error, tools};
use crate::engine::Scope;

type Context = RequestContext<RoleServer>;
type PageParams = Option<PaginatedRequestParams>;
type HandlerResult<T> = Result<T, ErrorData>;

pub struct Handler {
    server: Server,
    /// Signals each change of the scope's contributions since the client connected.
    changes: watch::Receiver<()>,
    /// Cancelled when the client has disconnected.
    disconnected: CancellationToken,
    _disconnect_guard: DropGuard,
    is_initialized: AtomicBool,
}

impl Handler {
    pub fn new(server: Server) -> Self {
        let disconnected = CancellationToken::new();
        Self {
            changes: server.scope.subscribe_to_changes(),
            _disconnect_guard: disconnected.clone().drop_guard(),
            disconnected,
            server,
            is_initialized: AtomicBool::new(false),
        }
    }

    fn acquire_permit(&self, group: RequestGroup, bytes: usize) -> HandlerResult<Permit<'_>> {
        self.server.admission.acquire_permit(group, bytes).map_err(to_protocol_error)
    }

    /// Returns the server's scope, with the cancellation token of `request`.
    fn create_request_scope(&self, request: &Context) -> Scope {
        let scope = &self.server.scope;
        scope.with(scope.context().clone().cancellation(request.ct.clone()))
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_prompts()
            .enable_prompts_list_changed()
            .enable_resources()
            .enable_resources_list_changed()
            .enable_tools()
            .enable_tool_list_changed();
        ServerConfig::new(capabilities.build())
            .with_server_info(crate::protocol::mcp::get_implementation_info())
    }

    async fn list_tools(&self, _: PageParams, context: Context) -> HandlerResult<ListToolsResult> {
        let _permit = self.acquire_permit(RequestGroup::Lists, 0)?;
        tools::list_tools(&self.create_request_scope(&context))
            .await
            .map(ListToolsResult::with_all_items)
            .map_err(to_protocol_error)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> HandlerResult<CallToolResponse> {
        tools::call_tool(&self.create_request_scope(&context), &self.server, call, &context)
            .await
            .map_err(to_protocol_error)
    }

    async fn list_prompts(&self, _: PageParams, _: Context) -> HandlerResult<ListPromptsResult> {
        Ok(ListPromptsResult::with_all_items(prompts::list_prompts(&self.server.scope)))
    }

    async fn get_prompt(
        &self,
        prompt: GetPromptRequestParams,
        context: Context,
    ) -> HandlerResult<GetPromptResponse> {
        let group = RequestGroup::from_plugin_id(prompts::find_plugin_id(&self.server.scope, &prompt.name));
        let _permit = self.acquire_permit(group, prompt.arguments.as_ref().map_or(0, measure_fields))?;
        prompts::get_prompt(&self.create_request_scope(&context), prompt)
            .await
            .map(Into::into)
            .map_err(to_protocol_error)
    }

    async fn list_resources(&self, _: PageParams, _: Context) -> HandlerResult<ListResourcesResult> {
        let _permit = self.acquire_permit(RequestGroup::Lists, 0)?;
        let listed = resources::list_resources(&self.server.scope).await;
        listed.map(ListResourcesResult::with_all_items).map_err(to_protocol_error)
    }

    async fn read_resource(
        &self,
        resource: ReadResourceRequestParams,
        context: Context,
    ) -> HandlerResult<ReadResourceResponse> {
        let _permit = self.acquire_permit(RequestGroup::Lists, resource.uri.len())?;
        match resources::read_resource(&self.create_request_scope(&context), &resource.uri).await {
            Ok(contents) => Ok(contents.into()),
            Err(error) if error.kind() == crate::util::error::ErrorKind::NotFound => {
                Err(ErrorData::resource_not_found(error.to_string(), None))
            }
            Err(error) => Err(to_protocol_error(error)),
        }
    }

    /// Before protocol version 2026-07-28, a client receives change notifications without subscribing.
    async fn on_initialized(&self, NotificationContext { peer, .. }: NotificationContext<RoleServer>) {
        if self.is_initialized.swap(true, Relaxed) {
            return;
        }
        let mut changes = self.changes.clone();
        tokio::spawn(self.disconnected.clone().run_until_cancelled_owned(async move {
            while changes.changed().await.is_ok() {
                // A client with no stream open misses this notification, but may get the next.
                let _ = peer.notify_tool_list_changed().await;
                let _ = peer.notify_prompt_list_changed().await;
                let _ = peer.notify_resource_list_changed().await;
            }
        }));
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> HandlerResult<()> {
        let _permit = self.acquire_permit(RequestGroup::Subscriptions, 0)?;
        let mut changes = self.changes.clone();
        let sink = subscription.sink();
        let notifying = async {
            while changes.changed().await.is_ok() {
                // The sink rejects the kinds that the client did not subscribe to.
                let _ = sink.notify_tool_list_changed().await;
                let _ = sink.notify_prompt_list_changed().await;
                let _ = sink.notify_resource_list_changed().await;
            }
        };
        let subscribed = subscription.request_context().ct.run_until_cancelled(notifying);
        self.server.stop.run_until_cancelled(subscribed).await;
        Ok(())
    }
}
