//! Errors, limits, text, JSON, time, logs and the executor. Nothing here knows what a plugin is.

pub mod adaptive_spin;
pub mod clock;
pub mod error;
pub mod executor;
pub mod file_lock;
pub mod graceful_stop;
#[cfg(any(feature = "mcp", feature = "views"))]
pub mod http;
pub mod json;
pub mod limits;
pub mod lines;
pub mod log;
pub mod paths;
pub mod platform;
pub mod schema;
pub mod text;
pub mod thread_monitor;
pub mod time;
pub mod watchdog;
