//! A plugin engine for AI agents. Each JavaScript plugin runs in its own V8 isolate, where it cannot hang or
//! crash the agent, or access data without permission.
//!
//! ```
//! use isoplug::{Engine, Trust};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> isoplug::Result<()> {
//! # let home = tempfile::tempdir().unwrap();
//! let engine = Engine::builder().home(home.path()).build()?;
//! engine.load("examples/plugins/text-stats", Trust::Declared).await?;
//!
//! let result = engine.call_tool("text-stats-count", json!({"text": "to be or not to be"})).await?;
//! assert_eq!(result.data.unwrap()["words"], 6);
//! engine.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! - An [`Engine`] runs plugins, and reports their lifecycle and activity as [`Events`].
//! - A [`Scope`] is one user's set of plugins, and has the methods to load and call them. An engine
//!   dereferences to its default scope.
//! - [`Trust`] and [`Grants`] define what a plugin may access, and [`Limits`] bounds its time and memory.
//! - A [`CallContext`] gives a call its ids, its deadline and its cancellation.
//!
//! | To | See |
//! |---|---|
//! | Offer plugins' tools and skills to a model | [`tools`], [`skills`] |
//! | Run plugins' callbacks during the agent's work | [`hooks`] |
//! | Run slash commands | [`commands`] |
//! | Use chat channels and model providers | [`services`] |
//! | Configure plugins | [`secrets`], [`settings`] |
//! | Find, check and bundle plugins, or generate a new one | [`package`], [`scaffold`] |
//! | Serve plugins to agents in other languages | [`mcp`] |
//! | Attach a debugger, or mock the network | [`debug`], [`testing`] |
#![cfg_attr(
    feature = "store",
    doc = "| Install plugins, and run them only as a person approved | [`store`] |"
)]
#![cfg_attr(feature = "views", doc = "| Show plugins' pages in a web interface | [`views`] |")]
//!
//! The futures run on any executor. Supervision and deadlines run on the engine's own threads.

mod analysis;
mod api;
mod bundler;
mod configuration;
mod dispatch;
mod engine;
mod formats;
mod isolate;
mod loader;
mod mcp_client;
#[cfg(feature = "mcp")]
mod mcp_server;
mod packages;
mod policy;
mod protocol;
mod runner;
#[cfg(feature = "store")]
pub mod store;
mod supervisor;
mod types;
mod util;
#[cfg(feature = "views")]
pub mod views;

pub use api::{commands, debug, hooks, mcp, package, scaffold, secrets, services, settings, skills, tools};
pub use engine::{Builder, Engine, Scope};
pub use isoplug_ops::grants::Grants;
pub use policy::{Load, Trust};
pub use supervisor::{PluginInfo, Stats};
pub use tokio_util::sync::CancellationToken;
pub use types::context::CallContext;
pub use types::events::{Event, EventKind, Events};
pub use types::isolation::{Isolation, Worker};
pub use types::state::State;
pub use util::error::{Error, ErrorKind, Result};
pub use util::json::{
    estimate_parsed_size, from_value as parse_json_value, parse_request as parse_json_text,
};
pub use util::limits::Limits;
pub use util::log::file::LogFile;
pub use util::log::queue::flush_logs;
pub use util::text::printable;

/// The parts of [`Grants`], and the [`Denial`](grants::Denial) of what they do not cover.
pub mod grants {
    pub use isoplug_ops::grants::{Denial, Programs, UiPermission};
}

/// The request and the response of the HTTP mock that [`Builder::http_stand_in`] sets.
pub mod testing {
    pub use isoplug_ops::http::{HttpRequest, HttpResponse};
}
