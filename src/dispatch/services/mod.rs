//! Calls chat channels and model providers.

mod channels;
mod providers;
mod remote_object;

use super::registry::{Catalog, Entry};
use crate::supervisor::contributions::Service;
use crate::types::services::ServiceSpec;
pub use channels::{Inbound, MessageHandle};
pub use providers::{Completion, CompletionEvent};

impl Catalog<Service> {
    fn list_specs(&self) -> Vec<ServiceSpec> {
        let to_spec = |entry: &Entry<Service>| ServiceSpec {
            name: entry.item.name.clone(),
            plugin: entry.plugin.id().to_string(),
        };
        self.listed().map(to_spec).collect()
    }
}
