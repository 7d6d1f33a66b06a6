//! All integration tests, in one binary, as each binary has to link V8.

mod agent;
mod api;
mod authoring;
mod bundle;
mod cli;
mod echo;
mod faults;
mod fetch;
#[cfg(unix)]
mod files;
mod grant_sets;
mod hosts;
mod http_server;
mod layers;
mod manual;
#[cfg(feature = "mcp")]
mod mcp;
mod nexa;
mod node;
mod package_files;
#[cfg(unix)]
mod process;
#[cfg(target_os = "linux")]
mod programs;
mod properties;
mod redaction;
#[cfg(unix)]
mod released_formats;
mod scan;
mod scenarios;
mod secrets;
mod store;
mod support;
mod transforms;
#[cfg(feature = "views")]
mod views;
