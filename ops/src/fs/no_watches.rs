//! Replaces `watches.rs` on systems that cannot watch a file by its descriptor.

use cap_std::fs::File;

use super::request::{Change, WatchId};
use crate::{OpError, OpResult};

#[derive(Default)]
pub struct Watches(());

impl Watches {
    pub fn add(&self, _: &File) -> OpResult<WatchId> {
        Err(OpError::new("ERR_FEATURE_UNAVAILABLE_ON_PLATFORM", "fs.watch needs Linux; use fs.watchFile"))
    }

    pub fn remove(&self, _: WatchId) -> OpResult<()> {
        Ok(())
    }

    pub async fn wait_for_changes(&self) -> OpResult<Vec<Change>> {
        std::future::pending().await
    }
}
