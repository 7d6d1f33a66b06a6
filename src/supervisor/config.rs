//! The configuration and the resources that all scopes of an engine share.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use isoplug_ops::http::{HttpRequest, HttpResponse};
use semver::Version;
use serde_json::Value;

use super::debug::Target;
use super::{IsolateSlots, ProtectedPaths};
use crate::configuration::SettingsManager;
use crate::loader::CodeCache;
use crate::protocol::messages::Start;
use crate::runner::Threads;
use crate::types::events::bus::EventBus;
use crate::types::extensions::Extensions;
use crate::types::hooks::Catalog;
use crate::types::isolation::{Isolation, Worker};
use crate::types::secrets::Source;
use crate::types::tools::ApprovalMode;
use crate::util::limits::Limits;

/// Resolves a host name. It may block.
pub type DnsResolver = Box<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;
/// Responds to an HTTP request instead of the network. It may block.
pub type HttpMock = Box<dyn Fn(HttpRequest) -> Result<HttpResponse, String> + Send + Sync>;
/// When a debuggable plugin starts, and the callback that receives each new isolate.
pub type DebugConfig = (Start, Box<dyn Fn(Target) + Send + Sync>);
/// Returns whether a plugin with the given id is installed or has left data. It may block.
pub type InstalledIdLookup = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct SupervisorConfig {
    pub home: PathBuf,
    /// The workspace of each scope that is not given its own.
    pub workspace: PathBuf,
    pub host_version: Version,
    /// The limits of each plugin that is not given its own.
    pub limits: Limits,
    /// The value of `ctx.options`, by plugin id.
    pub options: HashMap<String, Value>,
    pub isolation: Isolation,
    /// Runs the plugins that have reached a limit on leaked threads.
    pub fallback_worker: Option<Worker>,
    pub threads: Threads,
    pub isolate_slots: IsolateSlots,
    pub code_cache: Option<CodeCache>,
    pub hooks: Catalog,
    /// The names of the agent's own tools, which no plugin may register.
    pub reserved_tool_names: HashSet<String>,
    pub approval_mode: ApprovalMode,
    pub resolver: DnsResolver,
    pub http_mock: Option<HttpMock>,
    pub debugging: Option<DebugConfig>,
    pub secrets: Box<dyn Source>,
    pub settings: SettingsManager,
    pub is_installed_id: InstalledIdLookup,
    pub protected_paths: ProtectedPaths,
    pub events: EventBus,
    /// The engine-wide state of higher layers.
    pub extensions: Extensions,
}
