//! Plugins' log records: their levels, their queue and their files.

pub mod file;
pub mod queue;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["debug", "info", "warn", "error"][self as usize]
    }
}
