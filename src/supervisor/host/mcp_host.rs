//! Implements [`ClientHost`]. MCP connections run in the host process, under the plugin's policy.

use std::sync::Arc;

use isoplug_ops::grants::{Denial, Policy};
use isoplug_ops::http::Client;
use tokio::sync::watch;

use crate::mcp_client::ClientHost;
use crate::supervisor::{Instance, Plugin};
use crate::types::events::EventKind;
use crate::types::secrets::{IssuedSecrets, Redacted};
use crate::util::error::{Error, Result, error};
use crate::util::limits::Limits;
use crate::util::log::Level;

/// The plugin instance that registered an MCP server.
struct InstanceClientHost {
    plugin: Arc<Plugin>,
    instance: Arc<Instance>,
}

impl Instance {
    /// Creates the host for the MCP clients that this instance of `plugin` registered.
    pub fn create_client_host(self: &Arc<Self>, plugin: &Arc<Plugin>) -> Arc<dyn ClientHost> {
        Arc::new(InstanceClientHost { plugin: plugin.clone(), instance: self.clone() })
    }
}

impl ClientHost for InstanceClientHost {
    fn limits(&self) -> &Limits {
        &self.plugin.limits
    }

    fn resolve_policy(&self) -> Result<Policy> {
        self.instance.resolve_policy(&self.plugin)
    }

    fn create_http_client(&self) -> Result<Client> {
        Ok(self.plugin.host_requests.create_http_client(&self.resolve_policy()?))
    }

    fn report_denial(&self, denial: Denial) -> Error {
        let denial = self.plugin.secrets.redact_denial(denial).into_inner();
        let error = error!(PermissionDenied, "{denial}");
        self.plugin.status.emit_event(EventKind::Denied(denial));
        error
    }

    fn secrets(&self) -> &IssuedSecrets {
        &self.plugin.secrets
    }

    fn log_output(&self, line: Redacted<String>) {
        self.plugin.log.write_output(Level::Info, &line);
    }

    fn log_warning(&self, error: Redacted<Error>) {
        self.plugin.log.report_failure(error.into_inner());
    }

    fn notify_tools_changed(&self) {
        self.plugin.status.notify_registry_changed();
    }

    fn track_connection(&self) -> watch::Receiver<()> {
        self.instance.connections.subscribe()
    }
}
