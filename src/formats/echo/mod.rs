//! The Echo format: a manifest that declares every contribution, and a backend that serves its methods.

mod contributes;
mod dialect;
mod invocation;
mod manifest;
mod native;
mod pattern;
mod rules;
mod runtime;
pub mod templates;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::packages::files::read_manifest_id;
use crate::packages::{Invocation, Package, PluginFormat, Program};
use crate::protocol::host::{Host, Runner};
use crate::protocol::messages::BootstrapOptions;
use crate::util::error::Result;

#[derive(Debug)]
pub struct Echo;

impl PluginFormat for Echo {
    fn name(&self) -> &'static str {
        "echo"
    }

    fn detect(&self, path: &Path) -> Option<PathBuf> {
        manifest::find_manifest(path)
    }

    fn read_package(&self, path: PathBuf) -> Result<Package> {
        manifest::read_package(path)
    }

    fn read_declared_id(&self, path: &Path) -> Option<String> {
        read_manifest_id(path)
    }

    fn encode_invocation(&self, invocation: Invocation<'_>) -> Value {
        invocation::encode_params(invocation)
    }

    fn start_native_runner(
        &self,
        package: Arc<Package>,
        program: Program,
        options: BootstrapOptions,
        host: Arc<dyn Host>,
    ) -> Result<Box<dyn Runner>> {
        Ok(Box::new(native::start(package, program, options, host)))
    }
}
