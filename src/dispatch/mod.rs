//! Finds a contribution in the registry and calls it: tools, hooks, commands, skills, channels and providers.
//!
//! A [`Dispatcher`] is the entry point. Each of its calls creates an [`operation::Operation`], which holds the
//! deadline and the cancellation token, looks its target up in the [`registry`], and reaches the plugin
//! through [`retry::call_with_retry`] and [`call::try_call`].

mod call;
mod commands;
mod dispatcher;
mod hooks;
mod invocation;
mod listeners;
mod operation;
mod rebind;
pub mod registry;
mod retry;
pub mod services;
mod skills;
pub mod tools;

pub use dispatcher::{DispatchConfig, Dispatcher};
