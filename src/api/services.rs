//! Chat channels and model providers.
//!
//! [`Scope::listen`](crate::Scope::listen) returns a channel's [`Inbound`] messages, and
//! [`Scope::send`](crate::Scope::send) sends replies. [`Scope::complete`](crate::Scope::complete) requests a
//! [`Completion`] from a provider.

pub use crate::dispatch::services::{Completion, CompletionEvent, Inbound, MessageHandle};
pub use crate::types::services::{Message, ServiceSpec};
