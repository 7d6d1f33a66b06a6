//! Replaces the `connection` module in a build without the feature `mcp`.

use std::sync::Arc;

use serde_json::Value;

use super::client::CallOutcome;
use super::{ClientHost, McpClient};
use crate::types::tools::Progress;
use crate::util::error::{Error, error};

pub enum Session {}

impl Session {
    pub async fn call_tool(&self, _: &str, _: &Value, _: &(dyn Fn(Progress) + Sync)) -> CallOutcome {
        match *self {}
    }

    pub fn request_health_check(&self) {}
}

pub async fn run_connection(_: &Arc<McpClient>, _: &Arc<dyn ClientHost>) -> Error {
    error!(Unavailable, "this build of isoplug lacks the feature \"mcp\"")
}
