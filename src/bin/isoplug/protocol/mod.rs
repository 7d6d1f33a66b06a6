//! The line protocol of `isoplug run`: one JSON request or reply per line.

pub mod handles;
pub mod input;
pub mod json;
mod queues;
pub mod reply;
pub mod request;
pub mod server;
