//! The composition root: it connects the engine to the store, which the engine cannot import.

use crate::engine::{Builder, Engine};
#[cfg(feature = "store")]
use crate::store::attach_store;
use crate::util::error::Result;

impl Builder {
    /// Creates the engine. It works with any async runtime.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidInput` if a limit, the host version, the workspace or one of the agent's
    /// tools is invalid, or if no home directory is set and the user has none. It fails with
    /// `Conflict` if two of the agent's tools have the same name.
    pub fn build(self) -> Result<Engine> {
        self.build_with(attach_store)
    }
}

/// Without the store, no plugin is installed, and settings last as long as the engine.
#[cfg(not(feature = "store"))]
fn attach_store(_: &std::path::Path, _: &crate::types::extensions::Extensions) -> crate::engine::Persistence {
    let settings = Box::new(crate::configuration::InMemory::default());
    crate::engine::Persistence { settings, is_installed_id: Box::new(|_| false) }
}
