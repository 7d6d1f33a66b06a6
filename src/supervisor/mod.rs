//! Keeps each plugin running: activation, crashes, backoff, quarantine, reload and unload.
//!
//! A [`Plugin`] is one plugin in one scope, and outlives the [`Instance`]s that run it. Callers
//! send requests to the instance directly; the plugin's task on the engine thread only replaces instances.

mod analysis_runner;
mod calls;
mod config;
pub mod contributions;
pub mod debug;
mod host;
mod info;
mod instance;
mod leaked_threads;
mod lifecycle;
mod plugin;
mod plugin_table;
mod protected_paths;
mod statistics;
mod status;

pub use analysis_runner::run_analysis;
pub use calls::{CallNotStarted, CallOutcome, CallTimeout};
pub use config::{DebugConfig, DnsResolver, HttpMock, InstalledIdLookup, SupervisorConfig};
pub use host::mailbox::Mailbox;
pub use info::PluginInfo;
pub use instance::Instance;
pub use lifecycle::load_order::LoadOrderBarrier;
pub use lifecycle::slots::IsolateSlots;
pub use lifecycle::task::start_plugin;
pub use plugin::Plugin;
pub use plugin_table::PluginTable;
pub use protected_paths::ProtectedPaths;
pub use statistics::Stats;
