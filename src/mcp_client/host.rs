//! The services that an MCP client requires from the code that runs the plugin.

use isoplug_ops::grants::{Denial, Policy};
use isoplug_ops::http::Client;
use tokio::sync::watch;

use crate::types::secrets::{IssuedSecrets, Redacted};
use crate::util::error::{Error, Result};
use crate::util::limits::Limits;

/// The policy, redaction, logging and notifications of the plugin instance that registered a server.
pub trait ClientHost: Send + Sync {
    /// The plugin's limits, which also apply to its servers.
    fn limits(&self) -> &Limits;

    /// Resolves the instance's grants. Fails if the plugin was unloaded.
    fn resolve_policy(&self) -> Result<Policy>;

    /// Creates an HTTP client that enforces the instance's network grants.
    fn create_http_client(&self) -> Result<Client>;

    /// Emits `denial` as an event, and returns it as a redacted `PermissionDenied` error.
    fn report_denial(&self, denial: Denial) -> Error;

    /// The secrets to redact in everything that a server sends.
    fn secrets(&self) -> &IssuedSecrets;

    /// Writes `line` to the plugin's log at the level `Info`.
    fn log_output(&self, line: Redacted<String>);

    /// Reports `error` as a warning of the plugin.
    fn log_warning(&self, error: Redacted<Error>);

    /// Signals that a server's tool list has changed. The client calls it while it holds its state lock.
    fn notify_tools_changed(&self);

    /// Returns a guard for one connection task. The instance's shutdown waits until all guards are dropped.
    fn track_connection(&self) -> watch::Receiver<()>;
}
